"""UODTN: Unsupervised Open Domain Transfer Network."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from methods import Batch, entropy
from methods.open_domain.bgcn import Bgcn
from methods.open_domain.paired import agreement, matching_discrepancy
from methods.open_domain.zgcn import as_rows, regression
from methods.parts.adversarial import discriminator, ramp, reverse

Form = Literal["adversarial", "distance"]


class Uodtn(Bgcn):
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
    class Config(Bgcn.Config):
        adapter: bool = True
        balance: NonNegativeFloat = 3.0
        discrepancy: NonNegativeFloat = 0.7
        form: Form = "adversarial"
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

    def joint_rates(self) -> dict[nn.Module, float]:
        return super().joint_rates() | {self.critic: 5, self.gcn: 5}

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
                ramp(10 * batch.step / self.recipe.steps),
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


class UodtnLbSgmd(Uodtn):
    """UODTN's ablation lb+sgmd: the graph network only gives the classifiers their start."""

    @dataclass(frozen=True)
    class Config(Uodtn.Config):
        graph_weight: NonNegativeFloat = 0.0


class UodtnLb(Uodtn):
    """UODTN's ablation lb: the limited balance constraint alone."""

    @dataclass(frozen=True)
    class Config(UodtnLbSgmd.Config):
        discrepancy: NonNegativeFloat = 0.0


class UodtnDistance(Uodtn):
    """UODTN with the paper's discrepancy, at the weight that the code gives `pmd-bgcn`'s."""

    @dataclass(frozen=True)
    class Config(Uodtn.Config):
        form: Form = "distance"
        discrepancy: NonNegativeFloat = 0.1


class UodtnUnknown(Uodtn):
    """UODTN that favours the new classes at the known ones' cost, by a larger w.

    How much larger is ours: w is divided by the share of the batch that is under the mask, so that
    the prior holds for the whole target and not only for its doubtful part.
    """

    @dataclass(frozen=True)
    class Config(Uodtn.Config):
        whole_batch: bool = True


def limited_balance(new_mass: Tensor, mask: Tensor, share: Tensor | float) -> Tensor:
    """R̄ + w²/R̄, where R̄ is the mean of [B] masses under the mask. An empty mask gives 0."""
    mean = ((mask * new_mass).sum() / mask.sum().clamp(min=1)).clamp(min=1e-6)
    return mask.any() * (mean + share**2 / mean)


def adversarial_discrepancy(verdicts: Tensor, entropies: Tensor, gate: Tensor) -> Tensor:
    """Over B source images and the gated of B target ones: the mean of (1 + e^−H) · BCE."""
    is_source = torch.cat([torch.ones_like(gate), torch.zeros_like(gate)]).to(verdicts.dtype)
    counted = torch.cat([torch.ones_like(gate), gate])
    errors = F.binary_cross_entropy_with_logits(verdicts, is_source, reduction="none")
    return (counted * (1 + (-entropies).exp()) * errors).sum() / counted.sum()
