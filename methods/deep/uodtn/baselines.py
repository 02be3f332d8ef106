"""UODTN's baselines: the graph network alone, and joint training with a plain balance reward."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from shiftbench.methods.base import Batch, Stage
from shiftbench.methods.deep.uodtn.paired import matching_discrepancy
from shiftbench.methods.deep.uodtn.uodtn import GraphClassifier


class Zgcn(GraphClassifier):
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

    def joint_stages(self) -> list[Stage]:
        return []


Dgcn = Zgcn.preset(
    "dgcn",
    """`zgcn` on the dense graph of Kampffmeyer et al. (CVPR 2019).

    As in UODTN's code, the network's outputs have unit length and its targets do not.
    """,
    propagation="dense",
)
Adgcn = Zgcn.preset(
    "adgcn", "`dgcn` with a learnt weight for each distance in the graph.", propagation="weighted"
)


class Bgcn(GraphClassifier):
    """`zgcn`, then trained on both domains with a reward for giving the target to new classes.

    A baseline of Zhuo et al. (CVPR 2019). As in their code, the reward has no logarithm.

    Departure: it trains on the whole target. The released script reads a list from which the images
    of new classes were removed by their labels.
    """

    @dataclass(frozen=True)
    class Config(GraphClassifier.Config):
        balance: NonNegativeFloat = 0.4
        """λ_b"""
        discrepancy: NonNegativeFloat = 0.0
        """λ_d"""

    config: Config

    def joint_stages(self) -> list[Stage]:
        return [self.joint_stage(self.joint_losses, {})]

    def joint_losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        new_mass = self.head(target).softmax(1)[:, self.known :].sum(1)
        distance = matching_discrepancy(source, target, torch.ones_like(new_mass))
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "balance": -self.config.balance * new_mass.mean(),
            "discrepancy": self.config.discrepancy * distance,
        }


PmdBgcn = Bgcn.preset(
    "pmd-bgcn",
    "`bgcn` that also draws every matched pair together. On frozen features an adapter trains.",
    adapter=True,
    discrepancy=0.1,
)
