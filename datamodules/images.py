"""Decode image files into the squares of pixels that a backbone is fed from."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from shiftbench.datamodules.errors import InputError


@dataclass(frozen=True)
class Preprocessing:
    """How a backbone looks at an image: resized to a square, cropped and normalised."""

    size: int
    crop: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bilinear"
    keep_aspect: bool = False
    """Resize the short side and cut the long one, instead of squashing the image."""


class BrokenImages(InputError):
    """Files that cannot be decoded, one line for each."""

    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        heading = "These images cannot be read. Replace them with sound copies:"
        return "\n  ".join([heading, *sorted(self.faults)])


def decode(
    files: Sequence[Path], preprocessing: Preprocessing, threads: int = 1
) -> NDArray[np.uint8]:
    """[N, size, size, 3] RGB pixels, or an error that names every file that is broken."""
    pixels = np.empty((len(files), preprocessing.size, preprocessing.size, 3), np.uint8)
    faults = []

    def fill(row: int) -> None:
        try:
            with Image.open(files[row]) as image:
                pixels[row] = np.asarray(_square(_as_seen(image), preprocessing))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            faults.append(f"{files[row]}: {error}")

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(len(files))))
    if faults:
        raise BrokenImages(faults)
    return pixels


def _as_seen(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, in 8-bit RGB, on white where it is clear."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey where it should scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _square(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    if preprocessing.keep_aspect:
        return ImageOps.fit(image, (preprocessing.size, preprocessing.size), resample)
    return image.resize((preprocessing.size, preprocessing.size), resample)
