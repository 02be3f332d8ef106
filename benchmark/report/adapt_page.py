"""A page of thumbnails that shows what `adapt` made of a folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import cpu_count
from numpy.typing import NDArray
from sklearn.cluster import MiniBatchKMeans
from sklearn.preprocessing import normalize

from shiftbench.benchmark.report.html import render, thumbnails

MOST_PICTURES = 1500
"""Beyond about this many, each class and group shows an even sample."""
MOST_GROUPS = 50
DOUBTFUL = 10
ABSENT = 0.1
"""A class seems absent if it gets less than this share of a typical class's images."""


def report(
    images: pd.DataFrame,
    features: NDArray[np.float32],
    classes: Sequence[str],
    folder: Path,
    about: str,
) -> str:
    """`images` has a row for each of `features`, with the columns `closest` and `given` too."""
    accepted, unknown = images[~images.rejected], images[images.rejected]
    sizes = accepted.label.value_counts().reindex(list(classes), fill_value=0)
    typical = (sizes**2).sum() / max(1, sizes.sum())  # The size of the average image's class.
    absent = sizes[(sizes == 0) | (sizes < ABSENT * typical)]
    found = dict(iter(accepted.sort_values("unknown_score").groupby("label")))
    groups = _groups(unknown, features, typical)

    most = max(4, MOST_PICTURES // (len(found) + len(groups)))
    accepted, unknown = accepted[~accepted.given], unknown[~unknown.given]
    doubtful = {
        "Least sure of their class": accepted.nsmallest(DOUBTFUL, "confidence"),
        "Nearest to being rejected": accepted.nlargest(DOUBTFUL, "unknown_score"),
        "Nearest to being accepted": unknown.nsmallest(DOUBTFUL, "unknown_score"),
    }
    parts: dict[str, list[tuple[object, int, pd.DataFrame]]] = {
        "doubtful": [(name, len(its), its) for name, its in doubtful.items() if len(its)],
        "groups": [(f"Group {i}", len(its), _sample(its, most)) for i, its in enumerate(groups, 1)],
        "classes": [(name, len(its), _sample(its, most)) for name, its in found.items()],
    }
    shown = [path for part in parts.values() for _, _, its in part for path in its.path]
    return render(
        "report.html",
        folder=folder.name,
        about=about,
        images=len(images),
        unknown=int(images.rejected.sum()),
        absent=absent.to_dict(),
        pictures=thumbnails(folder, shown, cpu_count()),
        **parts,
    )


def _groups(
    unknown: pd.DataFrame, features: NDArray[np.float32], size: float
) -> list[pd.DataFrame]:
    """k-means, supposing that new classes are as large as the known ones. Central images first."""
    if unknown.empty:
        return []
    unit = normalize(features[unknown.index])
    distinct = len(np.unique(unit @ unit[0]))
    count = min(MOST_GROUPS, distinct, max(1, round(len(unit) / max(size, 3))))
    means = MiniBatchKMeans(count, n_init=10, random_state=0).fit(unit)
    placed = unknown.assign(group=means.labels_, distance=means.transform(unit).min(1))
    groups = [its for _, its in placed.sort_values("distance").groupby("group")]
    return sorted(groups, key=len, reverse=True)


def _sample(images: pd.DataFrame, most: int) -> pd.DataFrame:
    return images.iloc[np.linspace(0, len(images) - 1, min(most, len(images))).round().astype(int)]
