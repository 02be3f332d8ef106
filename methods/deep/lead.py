"""LEAD: LEArning Decomposition."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn

from shiftbench.methods.base import Requirements
from shiftbench.methods.deep.glc import VISDA
from shiftbench.methods.deep.source_free import SourceFree, top_sets
from shiftbench.methods.nn.necks import WIDTH

ALPHA = 1e-4


class Lead(SourceFree):
    """Learning decomposition for source-free universal domain adaptation (Qu et al., CVPR 2024).

    Split each feature into the part within the span of the classifiers and the rest. An image whose
    rest is long, for its class, is unknown. Neighbours are made to agree.

    It keeps its own recipe on both tracks. Departures: rejection stays on in every setting; the
    last epoch is reported, not the best.

    On frozen ResNet-50 features, where only the bottleneck adapts, its H-score on Office-31's
    universal split is below source-only's: it rejects too little. Its pseudo-labels and losses are
    tested against their formulas, and the threshold has not been tuned.
    """

    requirements = Requirements(whole_domains=True, max_classes=WIDTH - 1)
    dataset_defaults = {
        "officehome": {"pseudo": 2.0},
        "visda": VISDA | {"epochs": 30, "pseudo": 1.0},
    }

    @dataclass(frozen=True)
    class Config(SourceFree.Config):
        decomposition: float = 1.0

    config: Config

    def build(self) -> None:
        super().build()
        self.basis = nn.Buffer(torch.eye(WIDTH))
        self.certainty = nn.Buffer(torch.ones(len(self.task.target)))
        self.unknown = nn.Buffer(torch.zeros(len(self.task.target), dtype=torch.int64))

    def lengths(self, unit: Tensor) -> Tensor:
        """[B, 2] a and b: of the part within the classifiers' span, and of the rest."""
        parts = (unit @ self.basis.T).tensor_split([len(self.task.classes)], 1)
        return torch.stack([part.norm(dim=1) for part in parts], 1)

    def label(self, unit: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        classifiers = F.normalize(torch.as_tensor(self.head.weight))
        if self.epoch == 0:
            self.basis.copy_(torch.linalg.svd(classifiers).Vh)
        if self.epoch % 10 == 0:
            self.count = self.count_classes(unit, (0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3))
        rest, top = self.lengths(unit)[:, 1], top_sets(probabilities, self.count)
        high = (
            GaussianMixture(2, random_state=self.seed).fit(rest[:, None].cpu().numpy()).means_.max()
        )

        to_target, to_source = (
            (unit @ F.normalize(top @ unit).T).relu(),
            (unit @ classifiers.T).relu(),
        )
        commonness, labels = ((1 - (-to_target).exp()) * (to_source - 1).exp()).sqrt().max(1)
        low = (top @ rest)[labels]
        beyond = rest - (low + commonness * (float(high) - low).relu())
        self.certainty.copy_(1 - (1 + beyond.square() / ALPHA) ** (-(ALPHA + 1) / 2))
        self.unknown.copy_(beyond >= 0)
        return labels, beyond >= 0

    def pseudo_losses(self, unit: Tensor, errors: Tensor, rows: Tensor) -> dict[str, Tensor]:
        certainty, unknown = (
            self.certainty.index_select(0, rows),
            self.unknown.index_select(0, rows),
        )
        misplaced = F.cross_entropy(self.lengths(unit), unknown, reduction="none")
        return {
            "pseudo": self.config.pseudo * (certainty * errors).mean(),
            "decomposition": self.config.decomposition * (certainty * misplaced).mean(),
        }
