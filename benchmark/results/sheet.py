"""A page of pictures: the images that a run most confidently gives to each new class."""

import base64
import io
from html import escape
from pathlib import Path

import pandas as pd
from PIL import Image

from datamodules.images import View, decode
from datamodules.task import AnswerKey

THUMBNAIL = View(size=112, crop=112, mean=(0,), std=(1,), keep_aspect=True)
PER_CLASS = 8
MOST_PICTURES = 4000
"""With very many new classes each gets fewer pictures, down to one."""
STYLE = """
body { font: 15px system-ui, sans-serif; margin: 2rem; }
h2 { margin: 1.2rem 0 .4rem; font-size: 1.05rem; }
figure { display: inline-block; vertical-align: top; width: 118px; margin: 0 6px 6px 0; }
figcaption { font-size: 12px; overflow-wrap: anywhere; }
img { border: 3px solid #2a7; display: block; }
.wrong img { border: 3px dashed #d33; }
"""


def picture_sheet(title: str, predictions: pd.DataFrame, key: AnswerKey, folder: Path) -> str:
    """One HTML file with the pictures inside it."""
    truth = {path: key.classes[label] for path, label in zip(key.paths, key.labels, strict=True)}
    count = max(1, min(PER_CLASS, MOST_PICTURES // key.new_classes))
    given = dict(iter(predictions.sort_values("confidence", ascending=False).groupby("label")))
    sections = []
    for name in key.classes[-key.new_classes :]:
        images = given.get(name, predictions[:0])
        sections.append(f"<h2>{escape(name)} ({len(images)} images)</h2>")
        for path, confidence in zip(images.path[:count], images.confidence, strict=False):
            wrong, where = truth[path] != name, escape(path)
            caption = escape(f"{confidence:.0%}" + f", is {truth[path]}" * wrong)
            sections.append(
                f'<figure class="{"wrong" * wrong}"><img alt="{where}" title="{where}" '
                f'src="{_inline(folder / path)}"><figcaption>{caption}</figcaption></figure>'
            )
    head = (
        f'<!doctype html><meta charset="utf-8"><title>{escape(title)}</title><style>{STYLE}</style>'
    )
    note = "<p>The most confident images of each new class. A dashed frame marks a wrong one.</p>"
    return "\n".join([head, f"<h1>{escape(title)}</h1>", note, *sections, ""])


def _inline(file: Path) -> str:
    content = io.BytesIO()
    Image.fromarray(decode([file], THUMBNAIL)[0]).save(content, "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
