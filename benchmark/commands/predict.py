"""`shiftbench predict`: label a folder's images with a saved model."""

from pathlib import Path

import pandas as pd

from shiftbench.benchmark.commands.labelling import deliver, features
from shiftbench.benchmark.commands.outputs import Outputs
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.results.saved_model import Header, Saved
from shiftbench.benchmark.run.adaptation import apply
from shiftbench.datamodules.datasets.collection import unlabelled_images
from shiftbench.datamodules.errors import InputError, choose
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.backbones import weights_checksum
from shiftbench.datamodules.files import user_path
from shiftbench.methods.index import built_in


def predict(
    model: str | Path,
    images: str | Path,
    out: str | Path | None = None,
    *,
    weights: str | Path | None = None,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Label a folder's images with a model that `adapt` saved."""
    options = Options.parse(weights=weights, jobs=jobs)
    model, folder, outputs = user_path(model), user_path(images).resolve(), Outputs(user_path(out))
    outputs.check([folder], [model, options.weights])
    saved = Saved.read(model)
    header = saved.header
    method = choose(f"method, which {model} names,", header.method.lower(), built_in())
    backbone = BackboneSpec.find(header.backbone, options.weights)
    _check_weights(model, header, backbone)
    if saved.is_fitted_again and method.version != header.method_version:
        terminal.console(stderr=True).print(
            f"{model} was made with version {header.method_version} of {method.name}, and is "
            f"fitted again with version {method.version}. Its labels may differ from those that "
            "`adapt` gave. Run `adapt --save` again to make them agree."
        )
    domain = unlabelled_images(folder, header.classes)
    [new] = features(backbone, {folder: domain}, options)
    try:
        predictions = apply(saved, domain, new)
        predictions.check(len(domain), len(header.classes))
        return deliver(saved, predictions, folder, domain, new, outputs)
    except (KeyError, IndexError, RuntimeError) as error:
        raise InputError(f"{model} is damaged ({type(error).__name__}: {error}).") from error


def _check_weights(model: Path, header: Header, backbone: BackboneSpec) -> None:
    """Refuse other weights than the model's. A copy of the tag's own file is not other."""
    if header.weights != header.backbone:
        if backbone.weights != header.weights:
            raise InputError(
                f"{model} needs the --weights that it was made with, {header.weights}."
            )
        return
    if backbone.file is None and header.checksum is None:
        return
    wanted = header.checksum or weights_checksum(BackboneSpec(header.backbone))
    if wanted is None:
        raise InputError(
            f"{model} was made with the published weights of {header.backbone}. Those cannot be "
            f"fetched, to compare {backbone.file} with. Run `adapt --save` again with --weights."
        )
    if weights_checksum(backbone) not in (wanted, None):
        raise InputError(
            f"{model} was made with the weights of {header.backbone} that have the checksum "
            f"{wanted}, and these differ. Give --weights that file, or run `adapt --save` again."
        )
