"""OSBP: Open Set domain adaptation by BackPropagation."""

from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, GradientMethod, Predictions, Role
from shiftbench.methods.catalogue.recipe import TLLIB
from shiftbench.methods.nn.adversarial import reverse
from shiftbench.methods.nn.necks import WIDTH, bottleneck


class Osbp(GradientMethod):
    """Open set domain adaptation by backpropagation (Saito et al., ECCV 2018).

    The head gives each target image an even chance of being unknown, and the features push it to
    one side or the other. It rejects some images even where none is unknown.

    Departure: this is TLlib's form, which fine-tunes the backbone and has 256-wide layers.
    """

    designed_for = ("open",)
    finetune_recipe = replace(TLLIB, lr=0.001)
    dataset_defaults = {
        "officehome": {"steps": 15_000},
        "visda": {"steps": 30_000, "crop": "centre"},
    }
    capturable = True

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        boundary: float = 1.0
        """The weight of the adversarial loss."""

    config: Config

    def build(self) -> None:
        widths = self.encoder.width, WIDTH
        self.neck = nn.Sequential(
            *(bottleneck(w, norm=True, relu=True, dropout=True) for w in widths)
        )
        self.head = nn.Linear(WIDTH, len(self.task.classes) + 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        unknown = self.head(reverse(target)).softmax(1)[:, -1]
        boundary = -((unknown + 1e-6).log() + (1 - unknown + 1e-6).log()).mean() / 2
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "boundary": self.config.boundary * boundary,
        }

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of the known classes, without the output for unknown images."""
        return super().forward(inputs)[:, :-1]

    def decide(self, features: Tensor, role: Role) -> Predictions:
        logits = self.head(features)
        return Predictions.from_scores(logits[:, :-1], unknown=logits[:, -1])
