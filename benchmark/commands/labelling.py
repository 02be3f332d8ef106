"""What `adapt` and `predict` share: extracting a folder's features, and delivering its labels."""

from pathlib import Path

import numpy as np
import pandas as pd

from shiftbench.benchmark.commands.outputs import Outputs
from shiftbench.benchmark.launch.local import Local
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.adapt_page import report
from shiftbench.benchmark.results.saved_model import Saved
from shiftbench.benchmark.results.text import write_csv
from shiftbench.benchmark.run.adaptation import Array
from shiftbench.benchmark.run.run import by_image
from shiftbench.datamodules.datasets.dataset import Domain
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.filling import MissingShard
from shiftbench.datamodules.features.sources import ExtractedFeatures
from shiftbench.datamodules.files import write_text
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import UNKNOWN, UNLABELLED


def features(backbone: BackboneSpec, images: dict[Path, Domain], options: Options) -> list[Array]:
    """Return the [N, D] features of each folder's images. The cache keeps them."""
    stores, shards = [], []
    for folder, domain in images.items():
        source = ExtractedFeatures.of(backbone, folder)
        stores.append(source.store(domain))
        shards += [MissingShard(source, folder.name, shard) for shard in stores[-1].missing()]
    Local(options, terminal.console(stderr=True)).fill_cache(shards)
    return [store.read(np.arange(len(store.paths))) for store in stores]


def deliver(
    saved: Saved,
    predictions: Predictions,
    folder: Path,
    images: Domain,
    of_images: Array,
    outputs: Outputs,
) -> pd.DataFrame:
    """Return the table, and write it and the report. An image that was labelled keeps its label."""
    header, classes = saved.header, np.array(saved.header.classes)
    labelled = saved.tensors["labels"] != UNLABELLED
    by_content = dict(
        zip(*(saved.tensors[key][labelled].tolist() for key in ("digests", "labels")), strict=True)
    )
    labels = np.array([by_content.get(digest, UNLABELLED) for digest in images.digests.tolist()])
    given, scores = labels != UNLABELLED, predictions.unknown_score.numpy()
    low, high = np.quantile(scores[~given], [0, 1]) if not given.all() else (0, 0)
    final = Predictions.of(
        np.where(labels >= 0, labels, predictions.labels),
        np.where(given, 1, predictions.confidence),
        np.where(given, np.where(labels == UNKNOWN, high, low), scores),
        np.where(
            given, labels == UNKNOWN, predictions.rejected.numpy() & (header.reject == "auto")
        ),
    )
    table = by_image(final, images.paths, header.classes)
    shown = table.sort_index().assign(given=given, closest=classes[final.labels.numpy()])
    table = table.drop(columns="closest").reset_index(drop=True)
    unknown = table.rejected.sum()
    summary = f"{len(table) - unknown:,} images have a class, and {unknown:,} are unknown."
    if outputs.table and outputs.report:
        write_csv(outputs.table, table)
        about = f"By {Path(header.method).name} on {header.backbone}, from {len(classes)} classes."
        write_text(outputs.report, report(shown, of_images, header.classes, folder, about))
        summary += f" See {outputs.table} and {outputs.report}."
    terminal.console(stderr=True).print(summary)
    return table
