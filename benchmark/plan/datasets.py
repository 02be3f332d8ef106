"""Open the datasets that a sweep covers."""

from pathlib import Path

from shiftbench.benchmark.plan.options import Options
from shiftbench.datamodules.datasets.locating import Place, benchmarks_in, locate
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.files import data_folder
from shiftbench.datamodules.opening import OpenedDataset, Say


def open_datasets(options: Options, say: Say) -> list[OpenedDataset]:
    data = data_folder(options.data)
    places = list({p.folder: p for p in (locate(name, data) for name in options.dataset)}.values())
    if options.features:
        if len(places) > 1:
            raise InputError("--features describes one dataset. Name only that one with --dataset.")
        place = places[0] if places else None
        return [
            OpenedDataset.from_features(
                options.features, place, options.track, options.backbone, options.weights, say
            )
        ]
    if options.data and not places and not data.is_dir():
        raise InputError(f"--data {data} is not a folder.")

    def backbone(default: str) -> BackboneSpec:
        return BackboneSpec.find(options.backbone or default, options.weights)

    places = places or benchmarks_in(data) or _digits(data, say)
    return [OpenedDataset.from_images(place, options.track, backbone, say) for place in places]


def _digits(data: Path, say: Say) -> list[Place]:
    say(
        f"No dataset is in {data}, so this runs the built-in digits. "
        "To get Office-31: shiftbench data get office31"
    )
    return [locate("digits", data)]
