"""GLC: Global and Local Clustering."""

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.methods.deep.source_free import SourceFree, top_sets

VISDA = {"lr": 0.001, "source_epochs": 10}


class Glc(SourceFree):
    """Upcycling models under domain and category shift (Qu et al., CVPR 2023).

    For each class, cluster the target outside that class's likeliest images. An image that is
    nearer to one of those clusters than to the class is unknown. Neighbours are made to agree.

    It keeps its own recipe on both tracks. Departures: rejection stays on in every setting, where
    the code turns it off if it is told that there are no unknowns; the last epoch is reported, not
    the best; k-means takes at most 20 rounds.

    On frozen ResNet-50 features, where only the bottleneck adapts, its H-score on Office-31's
    universal split is below source-only's: it rejects too little. Its pseudo-labels and losses are
    tested against their formulas, and the threshold has not been tuned.
    """

    dataset_defaults = {"officehome": {"pseudo": 1.5}, "visda": VISDA | {"epochs": 20}}

    def label(self, unit: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        if self.epoch == 0:
            self.count = self.count_classes(unit, (0.25, 0.5, 1, 2, 3))
        top = top_sets(probabilities, self.count)
        closeness, labels = (unit @ F.normalize(top @ unit).T).max(1)
        suppression = 0.75 + 0.25 * (top * probabilities.T).sum(1)
        rivals = F.normalize(k_means(unit, top == 0, self.count), dim=2)
        to_rivals = (unit @ rivals.mT).amax(2).gather(0, labels[None])[0]
        return labels, suppression[labels] * closeness < to_rivals

    def pseudo_losses(self, unit: Tensor, errors: Tensor, rows: Tensor) -> dict[str, Tensor]:
        return {"pseudo": self.config.pseudo * errors.mean()}


def k_means(points: Tensor, members: Tensor, count: int, rounds: int = 20) -> Tensor:
    """[K, count, D] Lloyd's centres for each of K subsets of the points, all at once."""
    count = min(count, int(members.sum(1).min()))
    centres, before = points[torch.multinomial(members.float(), count)], None
    for _ in range(rounds):
        scores = (points @ centres.flatten(0, 1).T).unflatten(1, centres.shape[:2])
        nearest = (scores - centres.square().sum(2) / 2).argmax(2).T
        if before is not None and torch.equal(nearest, before):
            break
        chosen = points.new_zeros(len(members), count, len(points))
        chosen.scatter_(1, nearest[:, None], members[:, None].float())
        sizes, before = chosen.sum(2, keepdim=True), nearest
        centres = torch.where(sizes > 0, chosen @ points / sizes, centres)
    return centres
