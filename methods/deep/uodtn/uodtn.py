"""UODTN: Unsupervised Open Domain Transfer Network.

It has three stages. `GraphClassifier` has the first two, which train the known classes' classifiers
and then a graph network that writes the new classes'. `Uodtn` adds the joint training.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, FilePath, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from shiftbench.methods.base import Batch, Recipe, Requirements, Stage, entropy
from shiftbench.methods.deep.uodtn import vectors
from shiftbench.methods.deep.uodtn.classifiers import Classifiers, as_rows, regression
from shiftbench.methods.deep.uodtn.gcn import Gcn, Propagation
from shiftbench.methods.deep.uodtn.graph import Graph, imagenet_rows
from shiftbench.methods.deep.uodtn.paired import RECIPE, Paired, agreement, matching_discrepancy
from shiftbench.methods.nn.adversarial import discriminator, ramp, reverse

SOURCE_STEPS = 2000
GRAPH_STEPS = {"frozen": 300, "finetune": 3000}
JOINT_STEPS = 1200
GRAPH_RECIPE = Recipe(lr=1e-3, optimizer="adam", schedule="constant")


class GraphClassifier(Paired):
    """A classifier of known and new classes, whose weights start as a graph network's output."""

    designed_for = ("open-domain",)
    finetune_recipe = frozen_recipe = replace(RECIPE, steps=JOINT_STEPS, batch_size=90, lr=1e-4)
    requirements = Requirements(whole_domains=True, class_graph=True)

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
    head: Classifiers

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
        self.inherited = nn.Buffer(places[: self.known] >= 0, persistent=False)
        self.known_rows = nn.Buffer(rows[places[: self.known]])
        self.auxiliary_rows = nn.Buffer(rows[places[self.known :]])

    def class_graph(self) -> tuple[Graph, Tensor]:
        config = self.config
        if file := config.graph or self.task.graph:
            graph, node_vectors = Graph.read(file, self.task.wnids)
        else:
            graph = Graph.around(self.task.wnids)
            if config.glove:
                node_vectors = vectors.from_glove(config.glove, graph.wnids)
            else:
                node_vectors = vectors.from_text_encoder(config.text_encoder, graph.wnids)
        return graph, torch.from_numpy(node_vectors)

    @abstractmethod
    def joint_stages(self) -> list[Stage]:
        """Return the stages that follow the graph network's, and train on both domains."""

    def stages(self) -> list[Stage]:
        recipe = replace(self.recipe, steps=SOURCE_STEPS, batch_size=64, lr=10 * self.recipe.lr)
        trains = {self.learnt: 10.0} | (self.encoder_rates(5) if self.track == "finetune" else {})
        source = replace(self.stage(self.losses, recipe, trains), domains=("source",))

        recipe = replace(GRAPH_RECIPE, steps=GRAPH_STEPS[self.track])
        graph = self.stage(self.graph_losses, recipe, {self.gcn: 1})
        graph = replace(graph, domains=(), finish=self.adopt_graph_output)

        first = [graph] if self.inherited.all() else [source, graph]
        return [*first, *self.joint_stages()]

    def joint_stage(
        self, losses: Callable[[Batch], dict[str, Tensor]], also_trains: Mapping[nn.Module, float]
    ) -> Stage:
        """Return a stage that trains the classifiers and the encoder on matched pairs."""
        trains = {self.head.known: 5.0, self.head.new: 2.0, **self.encoder_rates(2), **also_trains}
        stage = self.paired_stage(losses, trains)
        return replace(stage, recipe=replace(stage.recipe, steps=JOINT_STEPS))

    def source_rows(self) -> Tensor:
        """[K, D + 1] ImageNet's classifier where a class has one, and otherwise the learnt one."""
        return torch.where(self.inherited[:, None], self.known_rows, as_rows(self.learnt))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        rows = self.source_rows()
        logits = F.linear(self.neck(self.encoder(batch.source)), rows[:, :-1], rows[:, -1])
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


class Uodtn(GraphClassifier):
    """Open domain recognition by semantic discrepancy minimisation (Zhuo et al., CVPR 2019).

    Start from `zgcn`. Then, on matched pairs, align the pairs that seem to share a known class
    (sgmd), hold the share of new classes among the others near w (lb), and keep the classifiers
    close to the graph network's (gcn). This is the paper's row lb+sgmd+gcn.

    The discrepancy is the adversarial one of the released code, and the balance is of a masked
    batch mean, as there. `uodtn-distance` has the paper's discrepancy.

    Departures: those of `zgcn`; no pair is lost from the folds; on frozen features an adapter
    trains; w is the share of new classes, except on I2AwA, which keeps the code's 0.09.

    On animals_od with WordNet's graph, `zgcn` meets the balance constraint already. UODTN then
    gains on the known classes and loses on the new ones; `uodtn-unknown` does the reverse.
    """

    dataset_defaults = {"i2awa": {"share": 0.09}}

    @dataclass(frozen=True)
    class Config(GraphClassifier.Config):
        adapter: bool = True
        balance: NonNegativeFloat = 3.0
        """λ_b"""
        discrepancy: NonNegativeFloat = 0.7
        """λ_d"""
        form: Literal["adversarial", "distance"] = "adversarial"
        gate: float = 0.6
        """τ: in the distance form, a pair counts if its agreement is higher."""
        graph_weight: NonNegativeFloat = 1.5
        """λ_g"""
        share: Annotated[float, Field(gt=0, lt=1)] | None = None
        """w. By default, the share of the classes that are new."""
        whole_batch: bool = False
        """Whether w is a share of the whole batch, or of the images under the mask."""

    config: Config

    def build(self) -> None:
        super().build()
        self.critic = discriminator(self.encoder.width)
        for layer in self.critic:
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def joint_stages(self) -> list[Stage]:
        return [self.joint_stage(self.joint_losses, {self.critic: 5, self.gcn: 5})]

    def joint_losses(self, batch: Batch) -> dict[str, Tensor]:
        config, known = self.config, self.known
        of_source, of_target = self.embed(batch)
        features = torch.cat([of_source, of_target])
        logits = self.head(features)
        source, target = logits.softmax(1).chunk(2)
        agreed, confidence = (
            agreement(source[:, :known], target[:, :known]),
            target[:, :known].amax(1),
        )

        share = config.share or self.task.new_classes / len(self.task.classes)
        doubtful = ~((confidence > 0.5) & (agreed > 0.6))
        kept = doubtful.float().mean().clamp(min=share) if config.whole_batch else 1.0
        losses = {
            "source": F.cross_entropy(logits.chunk(2)[0], batch.source_labels),
            "balance": config.balance
            * limited_balance(target[:, known:].sum(1), doubtful, share / kept),
        }
        if config.discrepancy and config.form == "distance":
            distance = matching_discrepancy(of_source, of_target, agreed > config.gate)
            losses["discrepancy"] = config.discrepancy * distance
        elif config.discrepancy:
            gate, strength = (
                (confidence > 0.4) & (agreed > 0.5),
                ramp(10 * batch.step / self.stage_schedule.stage.recipe.steps),
            )
            verdicts = self.critic(reverse(features, strength))[:, 0]
            doubt = reverse(entropy(logits, 1e-7), strength)
            losses["discrepancy"] = config.discrepancy * adversarial_discrepancy(
                verdicts, doubt, gate
            )
        if config.graph_weight:
            wanted = as_rows(self.head.known), as_rows(self.head.new), self.auxiliary_rows
            terms = map(regression, self.graph_output(), wanted)
            losses["graph"] = config.graph_weight * torch.stack(list(terms)).sum()
        return losses


UodtnLbSgmd = Uodtn.preset(
    "uodtn-lb-sgmd",
    "UODTN's ablation lb+sgmd: the graph network only gives the classifiers their start.",
    graph_weight=0.0,
)
UodtnLb = Uodtn.preset(
    "uodtn-lb",
    "UODTN's ablation lb: the limited balance constraint alone.",
    graph_weight=0.0,
    discrepancy=0.0,
)
UodtnDistance = Uodtn.preset(
    "uodtn-distance",
    "UODTN with the paper's discrepancy, at the weight that the code gives `pmd-bgcn`'s.",
    form="distance",
    discrepancy=0.1,
)
UodtnUnknown = Uodtn.preset(
    "uodtn-unknown",
    """UODTN that favours the new classes at the known ones' cost, by a larger w.

    How much larger is ours: w is divided by the share of the batch that is under the mask, so that
    the prior holds for the whole target and not only for its doubtful part.
    """,
    whole_batch=True,
)


def limited_balance(new_mass: Tensor, mask: Tensor, share: Tensor | float) -> Tensor:
    """R̄ + w²/R̄, where R̄ is the mean of [B] masses under the mask. An empty mask gives 0."""
    mean = ((mask * new_mass).sum() / mask.sum().clamp(min=1)).clamp(min=1e-6)
    return mask.any() * (mean + share**2 / mean)


def adversarial_discrepancy(domain_logits: Tensor, entropies: Tensor, gate: Tensor) -> Tensor:
    """Over B source images and the gated of B target ones: the mean of (1 + e^−H) · BCE."""
    is_source = torch.cat([torch.ones_like(gate), torch.zeros_like(gate)]).to(domain_logits.dtype)
    counted = torch.cat([torch.ones_like(gate), gate])
    errors = F.binary_cross_entropy_with_logits(domain_logits, is_source, reduction="none")
    return (counted * (1 + (-entropies).exp()) * errors).sum() / counted.sum()
