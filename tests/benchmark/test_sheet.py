import re

import numpy as np
import pandas as pd

from shiftbench.benchmark.report.new_classes import picture_sheet
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from tests.toys import picture


def test_the_sheet_ranks_by_confidence_marks_errors_and_escapes_names(tmp_path):
    paths = tuple(f'{i}".png' for i in range(12))
    for i, path in enumerate(paths):
        picture(tmp_path / path, i)
    key = AnswerKey(("known", "<script>", "never"), paths, np.array([1] * 10 + [0] * 2), 2)
    labels = ["<script>"] * 11 + ["known"]
    frame = pd.DataFrame({"path": paths, "label": labels, "confidence": np.arange(12) / 12})
    sheet = picture_sheet("a <b> run", frame, key, tmp_path)
    shown = re.findall(r'class="(\w*)"><img alt="(\d+)&#34;', sheet)
    assert shown == [("wrong", "10"), *(("", str(i)) for i in range(9, 2, -1))]
    assert "<h2>never (0 images)" in sheet
    assert "<script>" not in sheet
    assert "<b>" not in sheet
