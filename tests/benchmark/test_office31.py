"""Real data against outside references."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from shiftbench.benchmark import bench
from shiftbench.benchmark.plan.datasets import open_datasets
from shiftbench.benchmark.plan.options import Options
from shiftbench.datamodules.datasets.feature_file import FeatureFile


@pytest.mark.parametrize(
    ("features", "source_only", "dance"),
    [("dinov2-large", 89.6, 91.9), ("resnet50", 81.1, 88.9)],
)
@pytest.mark.system
def test_universal_h_scores_match_the_references(real, tmp_path, features, source_only, dance):
    file = real(f"features/office31-{features}.npz")
    results = bench("universal", method="source-only,dance", features=file, out=tmp_path)
    assert len(results) == 12
    means = results.groupby("method").h_score.mean().to_dict()
    assert means == pytest.approx({"source-only": source_only, "dance": dance}, abs=1.5)


def test_extracted_features_match_the_reference_ones(real):
    reference = FeatureFile.read(real("features/office31-resnet50.npz"))
    options = Options.parse(dataset="office31", data=real("office31").parent)
    [opened] = open_datasets(options, print)
    paths = tuple(np.concatenate([domain.paths[:4] for domain in opened.dataset.domains.values()]))
    ours, theirs = (
        torch.from_numpy(opened.source.compute(paths)),
        torch.from_numpy(reference.select(paths)),
    )
    assert F.cosine_similarity(ours, theirs).min() > 0.999
