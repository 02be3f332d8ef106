"""A page of pictures: the images that a run most confidently gives to each new class."""

from pathlib import Path

import pandas as pd

from shiftbench.benchmark.report.html import render, thumbnails
from shiftbench.datamodules.scoring.answer_key import AnswerKey

PER_CLASS = 8
MOST_PICTURES = 4000
"""With very many new classes each gets fewer pictures, down to one."""


def picture_sheet(title: str, predictions: pd.DataFrame, key: AnswerKey, folder: Path) -> str:
    truth = {path: key.classes[label] for path, label in zip(key.paths, key.labels, strict=True)}
    count = max(1, min(PER_CLASS, MOST_PICTURES // key.new_classes))
    given = dict(iter(predictions.sort_values("confidence", ascending=False).groupby("label")))
    classes = {name: given.get(name, predictions[:0]) for name in key.classes[-key.new_classes :]}
    pictures = thumbnails(folder, [p for images in classes.values() for p in images.path[:count]])
    return render(
        "new-classes.html",
        title=title,
        classes=classes,
        count=count,
        truth=truth,
        pictures=pictures,
    )
