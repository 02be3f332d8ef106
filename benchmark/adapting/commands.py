"""`shiftbench adapt` and `shiftbench predict`."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmark import terminal
from benchmark.adapting.learning import Array, apply, features, learn, task_of, variant_of
from benchmark.adapting.outputs import Outputs
from benchmark.adapting.report import report
from benchmark.adapting.saved import Header, Saved
from benchmark.options import Options
from benchmark.results.text import write_csv
from benchmark.running.run import by_image
from datamodules.datasets.collection import labelled_images, unlabelled_images
from datamodules.datasets.dataset import Domain
from datamodules.errors import InputError, choose
from datamodules.files import write_text
from datamodules.task import UNKNOWN, UNLABELLED
from methods import Predictions
from methods.core.registry import Reference, registered
from methods.parts.backbones import BackboneSpec

BACKBONE = "vit_small_patch14_dinov2.lvd142m"


def adapt(
    source: Path, target: Path, labels: Path | None, reject: str, outputs: Outputs, options: Options
) -> pd.DataFrame:
    source, target = source.resolve(), target.resolve()
    if source.is_relative_to(target) or target.is_relative_to(source):
        raise InputError(f"{source} and {target} overlap. Name two folders that lie apart.")
    outputs.check([source, target], [labels, options.weights])
    if len(options.method) != 1 or len(options.seeds) != 1:
        raise InputError("`adapt` takes one --method and one --seed.")
    if outputs.model and Reference.parse(options.method[0]).file:
        raise InputError("A saved model holds no code, so --save is for the built-in methods.")
    classes, known = labelled_images(source)
    images = unlabelled_images(target, classes, labels)
    spec = BackboneSpec.find(options.backbone or BACKBONE, options.weights)
    header = Header(
        classes=classes,
        backbone=spec.tag,
        weights=spec.weights,
        method=options.method[0],
        options={key: list(map(str, values)) for key, values in options.set.items()},
        seed=options.seeds[0],
        reject=choose("way to reject", reject, {"auto": "auto", "never": "never"}),
    )
    task = task_of(classes, known.labels, images.labels)
    name = variant_of(header, task, spec.width).method.name

    say = terminal.console(stderr=True).print
    say(f"{len(known):,} source images of {len(classes)} classes, {len(images):,} target images.")
    say(f"Extracting features with {spec.tag}, and then fitting {name}.")
    of_source, of_target = features(spec, {source: known, target: images}, options)
    tensors, predictions = learn(header, task, of_source, of_target)
    saved = Saved(header, tensors | {"digests": images.digests, "labels": images.labels})
    if outputs.model:
        saved.write(outputs.model)
    return _deliver(saved, predictions, target, images, of_target, outputs)


def predict(model: Path, folder: Path, outputs: Outputs, options: Options) -> pd.DataFrame:
    folder = folder.resolve()
    outputs.check([folder], [model, options.weights])
    saved = Saved.read(model)
    choose(f"method, which {model} names,", saved.header.method.lower(), registered())
    spec = BackboneSpec.find(saved.header.backbone, options.weights)
    if spec.weights != saved.header.weights and saved.header.weights != spec.tag:
        raise InputError(
            f"{model} needs the --weights that it was made with, {saved.header.weights}."
        )
    images = unlabelled_images(folder, saved.header.classes)
    [new] = features(spec, {folder: images}, options)
    try:
        predictions = apply(saved, images, new)
        predictions.check(len(images), len(saved.header.classes))
        return _deliver(saved, predictions, folder, images, new, outputs)
    except (KeyError, IndexError, RuntimeError) as error:
        raise InputError(f"{model} is damaged ({type(error).__name__}: {error}).") from error


def _deliver(
    saved: Saved,
    predictions: Predictions,
    folder: Path,
    images: Domain,
    of_images: Array,
    outputs: Outputs,
) -> pd.DataFrame:
    """An image that was labelled keeps its label."""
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
