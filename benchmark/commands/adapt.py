"""`shiftbench adapt`: label a folder of your own images."""

from pathlib import Path
from typing import Any

import pandas as pd

from shiftbench.benchmark.commands.labelling import deliver, features
from shiftbench.benchmark.commands.outputs import Outputs
from shiftbench.benchmark.plan.methods import find_method, names_a_file
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.results.saved_model import Header, Saved
from shiftbench.benchmark.run.adaptation import learn, task_of, variant_of
from shiftbench.datamodules.datasets.collection import labelled_images, unlabelled_images
from shiftbench.datamodules.errors import InputError, choose
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.backbones import weights_checksum
from shiftbench.datamodules.files import user_path

BACKBONE = "vit_small_patch14_dinov2.lvd142m"


def adapt(
    source: str | Path,
    target: str | Path,
    out: str | Path | None = None,
    *,
    method: str = "shift",
    labels: str | Path | None = None,
    reject: str = "auto",
    save: str | Path | None = None,
    backbone: str | None = None,
    weights: str | Path | None = None,
    set: Any = None,
    seed: int = 0,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Label the images of `target` from the class folders of `source`, as `shiftbench adapt` does.

    Returns the content of `predictions.csv`. Only with `out` are that and the report written.
    """
    options = Options.parse(
        method=[method], backbone=backbone, weights=weights, set=set, seeds=seed, jobs=jobs
    )
    source, target = user_path(source).resolve(), user_path(target).resolve()
    labels, outputs = user_path(labels), Outputs(user_path(out), user_path(save))
    if source.is_relative_to(target) or target.is_relative_to(source):
        raise InputError(f"{source} and {target} overlap. Name two folders that lie apart.")
    outputs.check([source, target], [labels, options.weights])
    if len(options.method) != 1 or len(options.seeds) != 1:
        raise InputError("`adapt` takes one --method and one --seed.")
    if outputs.model and names_a_file(options.method[0]):
        raise InputError("A saved model holds no code, so --save is for the built-in methods.")
    classes, known = labelled_images(source)
    images = unlabelled_images(target, classes, labels)
    spec = BackboneSpec.find(options.backbone or BACKBONE, options.weights)
    header = Header(
        classes=classes,
        backbone=spec.tag,
        weights=spec.weights,
        method=options.method[0],
        method_version=find_method(options.method[0]).spec.version,
        options={key: list(map(str, values)) for key, values in options.set.items()},
        seed=options.seeds[0],
        reject=choose("way to reject", reject, {"auto": "auto", "never": "never"}),
    )
    task = task_of(classes, known.labels, images.labels)
    name = variant_of(header, task, spec.info.width).method.name

    say = terminal.console(stderr=True).print
    say(f"{len(known):,} source images of {len(classes)} classes, {len(images):,} target images.")
    say(f"Extracting features with {spec.tag}, and then fitting {name}.")
    of_source, of_target = features(spec, {source: known, target: images}, options)
    tensors, predictions = learn(header, task, of_source, of_target)
    if outputs.model:
        header = header.model_copy(update={"checksum": weights_checksum(spec)})
    saved = Saved(header, tensors | {"digests": images.digests, "labels": images.labels})
    if outputs.model:
        saved.write(outputs.model)
    return deliver(saved, predictions, target, images, of_target, outputs)
