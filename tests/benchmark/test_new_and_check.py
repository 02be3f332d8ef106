import re

import pytest

from shiftbench.benchmark import InputError
from shiftbench.benchmark.commands.check import check
from shiftbench.benchmark.commands.new import new
from shiftbench.benchmark.errors import Regressed

LOSS = '"source": F.cross_entropy'


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("solver", "checks"), [(False, 5), (True, 3)])
def test_a_new_method_keeps_the_contract(solver, checks):
    assert str(new("my-idea", solver)) == "my_idea.py"
    assert [finding.fault for finding in check("my_idea.py:MyIdea")] == [None] * checks


@pytest.mark.parametrize(
    ("name", "file"), [("MyDANCE2", "my_dance2.py"), ("ideas/Two.py", "ideas/Two.py")]
)
def test_names(name, file):
    assert str(new(name, False)) == file
    with pytest.raises(InputError, match="exists"):
        new(name, False)


@pytest.mark.parametrize("name", ["dance", "Batch", "2fast", "a b", "none", ""])
def test_names_that_would_not_work(name, tmp_path):
    with pytest.raises(InputError):
        new(name, False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("statement", "factor", "failing", "explanation"),
    [
        ("pass", "source[:, 0]", "shapes", "finite scalars"),
        ("source @ target", "1", "shapes", r"line \d+, in losses\s+.*source @ target"),
        ("import numpy", "numpy.random.default_rng().random()", "determinism", "differ in"),
        ("import os; os.listdir({folder!r})", "1", "no target labels", "It opened"),
        (
            "import sys; f = sys._getframe()\n        "
            "while 'datamodules' not in f.f_locals: f = f.f_back",
            "abs(f.f_locals['spec'].key.labels[:9].sum())",
            "no target labels",
            "shuffled",
        ),
        ("self._n = getattr(self, '_n', 0) + 1", "self._n", "resuming", "public attributes"),
        (
            "import os; self.head.weight.data += int(os.environ.get('RANK', 0))",
            "1",
            "two ranks",
            "differ in .*head",
        ),
    ],
)
@pytest.mark.system
def test_each_fault_is_found_and_explained(statement, factor, failing, explanation, digits, capsys):
    file = new("faulty", False)
    statement = statement.format(folder=str(digits.origin / "printed"))
    source = file.read_text().replace("        return {", f"        {statement}\n        return {{")
    file.write_text(source.replace(LOSS, LOSS.replace("F.", f"{factor} * F.")))
    with pytest.raises(Regressed, match=failing):
        check("faulty.py:Faulty")
    assert re.search(explanation, capsys.readouterr().out)
