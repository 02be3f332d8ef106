"""The manual's examples run as they are written, and its links lead somewhere."""

import doctest
import re
from pathlib import Path

import pytest
import pytorch_lightning as pl

from shiftbench.datamodules import setting_modules
from shiftbench.datamodules.scoring import h_score

ROOT = Path(__file__).parents[2]


def test_the_page_on_lightning_runs(tmp_path, monkeypatch):
    """Only the length of each fit is cut."""
    monkeypatch.chdir(tmp_path)
    steps, fit = [], pl.Trainer.fit

    def short_fit(trainer, *arguments):
        trainer.fit_loop.epoch_loop.max_steps = 30
        fit(trainer, *arguments)
        steps.append(trainer.global_step)

    monkeypatch.setattr(pl.Trainer, "fit", short_fit)
    names = {}
    for code in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/lightning.md").read_text()):
        exec(code, names)
    assert steps == [30] * 6
    assert names["scores"]["accuracy"] > 20


@pytest.mark.parametrize("module", [h_score, setting_modules])
def test_the_docstrings_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert (failed, attempted > 0) == (0, True)


def test_every_link_to_a_file_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        (page, target)
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text())
    ]
    assert len(links) > 50
    assert not [
        (page.name, target) for page, target in links if not (page.parent / target).exists()
    ]
