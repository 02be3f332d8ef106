import shutil

import numpy as np
import pytest

from shiftbench.benchmark import InputError
from shiftbench.benchmark.commands.tune import agreement, tune
from shiftbench.benchmark.plan.options import Options


def test_ensv_equals_its_direct_statement():
    rng, classes = np.random.default_rng(0), 5
    labels, confidence = rng.integers(classes, size=(4, 200)), rng.uniform(0.25, 1, (4, 200))
    rejected = rng.random((4, 200)) < 0.4
    hits = np.zeros(4)
    for image in range(200):
        mean = np.zeros(classes)
        for label, p in zip(labels[:, image], confidence[:, image], strict=True):
            mean += [p if c == label else (1 - p) / (classes - 1) for c in range(classes)]
        answer = -1 if rejected[:, image].sum() > 2 else mean.argmax()
        hits += np.where(rejected[:, image], -1, labels[:, image]) == answer
    np.testing.assert_allclose(agreement(labels, confidence, rejected, classes), hits / 2)


def run(select, out, **options):
    grid = {"method": "source-only", "set": "source-only.lr=0.00001,0.003,0.01,0.03"}
    brief = {"pairs": "handwritten:printed", "steps": 40, "out": out, "debug": True}
    return tune(select, Options.parse(**grid | brief | options))[0]


@pytest.mark.parametrize("select", ["ensv", "source"])
def test_the_choice_is_sensible_and_blind_to_target_labels(select, digits, tmp_path):
    honest = run(select, tmp_path)
    assert min(honest.merits, key=honest.merits.get) == "source-only (lr=1e-05)"
    assert len(honest.standings.rows) == 4
    assert honest.gap >= 0
    assert "Oracle" in next(tmp_path.glob("tune/*/source-only.md")).read_text()

    copy = shutil.copytree(digits.origin, tmp_path / "digits")
    for a, b in ("0", "x"), ("9", "0"), ("x", "9"):
        (copy / "printed" / a).rename(copy / "printed" / b)
    relabelled = run(select, tmp_path / "relabelled", dataset=copy)
    assert relabelled.merits == honest.merits
    assert relabelled.standings.rows[0].means != honest.standings.rows[0].means


@pytest.mark.parametrize(
    ("select", "options", "message"),
    [
        ("ensv", {"set": "source-only.lr=0.1,0.2"}, "3 or more"),
        ("ensv", {"method": "dance,source-only"}, "one method"),
        ("source", {"method": "lsvm", "set": "lsvm.subsample=50,100"}, "gradient methods"),
        ("oracle", {}, "Choose from: ensv, source"),
    ],
)
def test_what_cannot_be_tuned(tmp_path, select, options, message):
    with pytest.raises(InputError, match=message):
        run(select, tmp_path, **options)
