"""The built-in dataset: handwritten digits, and digits printed from matplotlib's fonts."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from shiftbench.datamodules.files import cache_folder
from shiftbench.datamodules.hashing import fingerprint

FONTS = (
    "DejaVuSans",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSerif",
    "DejaVuSerif-Italic",
    "STIXGeneral",
    "STIXGeneralItalic",
    "cmr10",
    "cmss10",
    "cmtt10",
)
PRINTS = 12
"""How often each digit is printed from each font."""


def digits_folder() -> Path:
    """The dataset as PNG files in the cache, written on first use."""
    maker = fingerprint(Path(__file__).read_bytes(), version("pillow"), version("matplotlib"))
    folder = cache_folder() / "digits" / maker
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")), TemporaryDirectory(dir=folder.parent) as draft:
            if not folder.exists():
                _write(Path(draft, "digits"))
                Path(draft, "digits").rename(folder)
    return folder


def _write(folder: Path) -> None:
    for domain, samples in (("handwritten", _handwritten()), ("printed", _printed())):
        for number, (digit, pixels) in enumerate(samples):
            file = folder / domain / str(digit) / f"{number:04}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(file)


def _handwritten() -> Iterator[tuple[int, NDArray[np.uint8]]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    yield from zip(digits.target, (digits.images * 255 / 16).astype(np.uint8), strict=True)


def _printed() -> Iterator[tuple[int, NDArray[np.uint8]]]:
    import matplotlib

    rng = np.random.default_rng(0)
    for name in FONTS:
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"{name}.ttf"), 64)
        for digit in list(range(10)) * PRINTS:
            yield digit, _print(digit, font, rng)


def _print(digit: int, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> NDArray[np.uint8]:
    """A digit of random weight, tilt and width that fills 8×8 pixels as the handwritten ones do."""
    page = Image.new("L", (96, 96))
    stroke = int(rng.integers(1, 4))
    ImageDraw.Draw(page).text((48, 48), str(digit), 255, font, anchor="mm", stroke_width=stroke)
    page = page.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
    glyph = page.crop(page.getbbox())
    width = min(32, round(32 * glyph.width / glyph.height * rng.uniform(0.8, 1.1)))
    cell = Image.new("L", (32, 32))
    cell.paste(glyph.resize((width, 32)), ((32 - width) // 2, 0))
    return np.asarray(cell.reduce(4))
