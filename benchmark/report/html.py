"""HTML pages from `templates/`. Each is one file, with its styles, script and pictures inside."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from shiftbench.datamodules.images import Preprocessing, decode

THUMBNAIL = Preprocessing(size=112, crop=112, mean=(0,), std=(1,), keep_aspect=True)


def render(template: str, **values: Any) -> str:
    """Every value is escaped."""
    templates = Environment(
        loader=PackageLoader("shiftbench.benchmark.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template(template).render(values)


def thumbnails(folder: Path, paths: Sequence[str], threads: int = 1) -> dict[str, str]:
    """A data address for each image."""
    addresses, paths = {}, list(dict.fromkeys(paths))
    for path, pixels in zip(
        paths, decode([folder / p for p in paths], THUMBNAIL, threads), strict=True
    ):
        content = io.BytesIO()
        Image.fromarray(pixels).save(content, "JPEG")
        addresses[path] = f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
    return addresses
