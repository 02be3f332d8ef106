"""Zero-shot baselines: a graph network writes the classifiers of the new classes."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from pydantic import FilePath, PositiveInt
from torch import Tensor, nn

from datamodules.errors import some
from methods import Batch, Recipe, Stage, Task
from methods.core.method import Track
from methods.graphs import vectors
from methods.graphs.gcn import Gcn, Propagation
from methods.graphs.graph import Graph, imagenet_rows
from methods.graphs.wordnet import synsets
from methods.open_domain.paired import RECIPE, Paired
from methods.parts.encoders import Backbone

JOINT_STEPS = 1200
"""A budget shortens the other stages as it does this one."""
GRAPH_RECIPE = Recipe(rate=1e-3, optimizer="adam", schedule="constant")


class Zgcn(Paired):
    """Zero-shot recognition via semantic embeddings and knowledge graphs (Wang et al., CVPR 2018).

    Train the known classes' classifiers on the source. Fit a graph network, from the names of the
    classes to those classifiers and to the ImageNet ones of related classes. Classify with its
    output. This is the two-layer form in UODTN's code, and it does not look at the target.

    A backbone without an ImageNet head, such as DINOv2, is refused: on WordNet's graph the known
    classes alone teach the network too little to name any new one.

    Departures: names are embedded by a sentence encoder unless `glove` or `graph` is set; auxiliary
    classes are chosen in one pass, where the code's choice depends on their order; the network has
    a tenth of its 3,000 steps on frozen features; test images are never normalised by batch.
    """

    designed_for = ("open-domain",)
    finetune_recipe = frozen_recipe = replace(RECIPE, steps=JOINT_STEPS, batch_size=90, rate=1e-4)

    @dataclass(frozen=True)
    class Config(Paired.Config):
        propagation: Propagation = "neighbours"
        hidden: PositiveInt | None = None
        """The graph network's width. By default, that of the features."""
        text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
        """A model on the Hugging Face hub, or its folder."""
        glove: FilePath | None = None
        """Word vectors in GloVe's text format, in place of the text encoder."""
        graph: FilePath | None = None
        """A graph with its vectors in UODTN's JSON format, in place of WordNet's."""

    config: Config
    head: "Classifiers"

    @classmethod
    def obstacle(cls, task: Task, track: Track) -> str | None:
        if not task.new_classes:
            return "they are for naming new classes"
        foreign = set() if task.graph else set(task.wnids) - synsets().keys()
        return f"WordNet 3.0 has no noun {some(foreign, 3)}" if foreign else None

    @classmethod
    def needs_imagenet_head(cls, task: Task) -> bool:
        return task.graph is None

    def build(self) -> None:
        wnids, width = self.task.wnids, self.encoder.width
        self.known = len(wnids) - self.task.new_classes
        self.head = Classifiers(self.known, self.task.new_classes, width)
        self.learnt = nn.Linear(width, self.known)

        graph, node_vectors = self.class_graph()
        pretrained = self.encoder.imagenet_head()
        if pretrained is not None and pretrained.shape[1] != width + 1:
            pretrained = None  # Features of another layer, which a dataset's own graph allows.
        has_row = imagenet_rows() if pretrained is not None else {}
        auxiliary = [wnid for wnid in graph.wnids if wnid in has_row and wnid not in wnids]
        self.details["auxiliary classes"] = str(len(auxiliary))
        node = {wnid: i for i, wnid in enumerate(graph.wnids)}
        wanted = [node[wnid] for wnid in (*wnids, *auxiliary)]
        hidden = self.config.hidden or width
        self.gcn = Gcn(graph, node_vectors, wanted, width + 1, self.config.propagation, hidden)

        # The row of zeros at the end stands in for the classes that ImageNet lacks.
        rows = F.pad(torch.empty(0, width + 1) if pretrained is None else pretrained, (0, 0, 0, 1))
        places = torch.tensor(
            [has_row.get(wnid, -1) for wnid in (*wnids[: self.known], *auxiliary)]
        )
        self.inherited = nn.Buffer(places[: self.known] >= 0)
        self.known_rows = nn.Buffer(rows[places[: self.known]])
        self.auxiliary_rows = nn.Buffer(rows[places[self.known :]])

    def class_graph(self) -> tuple[Graph, Tensor]:
        config = self.config
        if file := config.graph or self.task.graph:
            graph, found = Graph.read(file, self.task.wnids)
        else:
            graph = Graph.around(self.task.wnids)
            if config.glove:
                found = vectors.from_glove(config.glove, graph.wnids)
            else:
                found = vectors.from_text_encoder(config.text_encoder, graph.wnids)
        return graph, torch.from_numpy(found)

    def stages(self) -> list[Stage]:
        def steps(count: int) -> int:
            return -(-count * self.recipe.steps // JOINT_STEPS)

        finetune = isinstance(self.encoder, Backbone)
        recipe = replace(self.recipe, steps=steps(2000), batch_size=64, rate=10 * self.recipe.rate)
        trains = {self.learnt: 10.0} | (self.encoder_rates(5) if finetune else {})
        source = replace(self.stage(self.losses, recipe, trains), domains=("source",))

        recipe = replace(GRAPH_RECIPE, steps=steps(3000 if finetune else 300))
        graph = self.stage(self.graph_losses, recipe, {self.gcn: 1})
        graph = replace(graph, domains=(), finish=self.adopt_graph_output)
        return [graph] if self.inherited.all() else [source, graph]

    def source_rows(self) -> Tensor:
        """[K, D + 1] ImageNet's classifier where a class has one, and otherwise the learnt one."""
        return torch.where(self.inherited[:, None], self.known_rows, as_rows(self.learnt))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        rows = self.source_rows()
        logits = F.linear(self.encoder(batch.source), rows[:, :-1], rows[:, -1])
        return {"source": F.cross_entropy(logits, batch.source_labels)}

    def graph_losses(self, batch: Batch) -> dict[str, Tensor]:
        known, _, auxiliary = self.graph_output()
        wanted = torch.cat([self.source_rows(), self.auxiliary_rows])
        return {"graph": regression(torch.cat([known, auxiliary]), wanted)}

    def graph_output(self) -> tuple[Tensor, ...]:
        """The rows of the known, the new and the auxiliary classes."""
        return self.gcn().tensor_split([self.known, len(self.task.classes)])

    def adopt_graph_output(self) -> None:
        for layer, rows in zip(self.head.children(), self.graph_output(), strict=False):
            layer.load_state_dict({"weight": rows[:, :-1], "bias": rows[:, -1]})


class Dgcn(Zgcn):
    """`zgcn` on the dense graph of Kampffmeyer et al. (CVPR 2019).

    As in UODTN's code, the network's outputs have unit length and its targets do not.
    """

    @dataclass(frozen=True)
    class Config(Zgcn.Config):
        propagation: Propagation = "dense"


class Adgcn(Zgcn):
    """`dgcn` with a learnt weight for each distance in the graph."""

    @dataclass(frozen=True)
    class Config(Zgcn.Config):
        propagation: Propagation = "weighted"


class Classifiers(nn.Module):
    """A linear head in two parts, as the known and the new classes learn at different rates."""

    def __init__(self, known: int, new: int, width: int) -> None:
        super().__init__()
        self.known, self.new = nn.Linear(width, known), nn.Linear(width, new)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.known(features), self.new(features)], 1)


def as_rows(layer: nn.Linear) -> Tensor:
    """[outputs, D + 1] Each output's weights and then its bias."""
    return torch.cat([layer.weight, layer.bias[:, None]], 1)


def regression(rows: Tensor, wanted: Tensor) -> Tensor:
    """ℓ: half the mean squared distance between rows, and 0 if there are none."""
    return (rows - wanted).square().sum() / (2 * max(1, len(rows)))
