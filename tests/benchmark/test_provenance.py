"""A record says truly which code, files and budget made it."""

import importlib
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent, indent

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from torch.optim.optimizer import register_optimizer_step_post_hook

from shiftbench import InputError, RunsFailed, bench
from shiftbench.benchmark.commands.leaderboard import update
from shiftbench.benchmark.plan.fingerprint import Suite
from shiftbench.benchmark.plan.methods import find_method
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.runs_folder import RunsFolder
from shiftbench.benchmark.run.run import ChangedSincePlanning, execute
from shiftbench.methods import GradientMethod
from shiftbench.methods.index import built_in
from shiftbench.sources import ROOT, read_sources
from tests.records import record
from tests.toys import run_here

TASK = {"setting": "closed", "features": "f.npz", "pairs": "shop:home"}
SOLVER = """\
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from shiftbench.methods import Solver, reject_by_entropy

HERE = Path(__file__).parent
{top}

class {name}(Solver):
    def solve(self, source, target):
{body}
        members = np.arange(len(self.task.classes))[:, None] == source.labels
        means = F.normalize(torch.from_numpy(members @ source.features))
        cosines = F.normalize(torch.from_numpy(target.features)) @ means.T
        return reject_by_entropy(({sign}) * cosines / 0.05)
"""
GRADIENT = """\
import os
from dataclasses import replace
from pathlib import Path

import torch.nn.functional as F

from shiftbench.methods import GradientMethod, Recipe

HERE = Path(__file__).parent


class Mine(GradientMethod):
    frozen_recipe = Recipe(steps=60, batch_size=8, lr=0.1)

    def losses(self, batch):
{body}
        return {{"source": ({sign}) * F.cross_entropy(self(batch.source), batch.source_labels)}}

{members}
"""
READ_SIGN = 'int((HERE / "sign.txt").read_text())'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working folder with features of classes so far apart that a sound method scores 100."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    rng = np.random.default_rng(0)
    means = dict(zip("abcd", rng.normal(size=(4, 16)), strict=True))
    rows = {
        f"{domain}/{name}/{i}.jpg": mean + rng.normal(0, 0.2, 16)
        for domain in ("shop", "home")
        for name, mean in means.items()
        for i in range(10)
    }
    np.savez("f.npz", features=np.float32([*rows.values()]), paths=[*rows], backbone="mine")


def write(file, text):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(text)


def write_solver(sign="1", top="", body="", file="m.py", name="Mine"):
    """Write a nearest-mean solver, which scores 100 if `sign` is 1, and 0 if it is -1."""
    body = indent(dedent(body), 8 * " ")
    write(file, SOLVER.format(sign=sign, top=dedent(top), body=body, name=name))


def write_gradient_method(sign="1", body="", members=""):
    body, members = indent(dedent(body), 8 * " "), indent(dedent(members), 4 * " ")
    write("m.py", GRADIENT.format(sign=sign, body=body, members=members))


def records(out="runs"):
    found, faults = RunsFolder(Path(out)).read()
    assert not faults
    return list(found.values())


@pytest.fixture
def sweep(capsys):
    """Runs a sweep, and returns each run's accuracy and the number that were already done."""

    def run(method="m.py:Mine", debug=True, **options):
        capsys.readouterr()
        table = bench(**TASK | {"method": method, "debug": debug, "jobs": 1} | options)
        done = capsys.readouterr().err.partition("asked for, ")[2].split()[0]
        return table.accuracy.tolist(), int(done)

    return run


# The code that is fingerprinted is the code that runs


def test_an_edited_helper_is_imported_again(sweep):
    write_solver("helper.SIGN", "import helper")
    write("helper.py", "SIGN = 1")
    assert sweep() == ([100], 0)
    write("helper.py", "SIGN = -1")
    assert sweep() == ([0], 0)
    assert sweep() == ([0], 1)


@pytest.mark.parametrize("file", ["m.py", "helper.py"])
def test_an_edit_that_keeps_the_length_and_the_time_counts(sweep, monkeypatch, file):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write_solver("helper.SIGN * SIGN", "import helper\nSIGN = +1")
    write("helper.py", "SIGN = +1")
    assert sweep() == ([100], 0)
    before = Path(file).stat()
    write(file, Path(file).read_text().replace("SIGN = +1", "SIGN = -1"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sweep() == ([0], 0)


def test_a_helper_that_the_caller_imported_is_neither_used_nor_replaced(sweep, monkeypatch):
    write_solver("callers_helper.SIGN", "import callers_helper")
    write("callers_helper.py", "SIGN = 1")
    monkeypatch.syspath_prepend(Path.cwd())
    helper = importlib.import_module("callers_helper")
    try:
        write("callers_helper.py", "SIGN = -1")
        assert sweep() == ([0], 0)
        assert sys.modules["callers_helper"] is helper
        assert helper.SIGN == 1
    finally:
        del sys.modules["callers_helper"]


@pytest.mark.parametrize("debug", [True, False], ids=["here", "in one worker"])
def test_helpers_of_one_name_serve_their_own_methods(sweep, debug):
    for folder, sign in [("va", 1), ("vb", -1)]:
        sign_of, file = "early.SIGN + late.SIGN", f"{folder}/m.py"
        write_solver(sign_of, "import early", "import late", file, folder.title())
        for helper in ("early", "late"):
            write(f"{folder}/{helper}.py", f"SIGN = {sign}")
    assert sweep("va/m.py:Va,vb/m.py:Vb", debug, seeds="0,1") == ([100, 100, 0, 0], 0)
    assert sweep("vb/m.py:Vb") == ([0], 1)


# What a run really imported and opened

OPTIONAL_IMPORT = """
try:
    from extra import SIGN
except ImportError:
    SIGN = 1
"""
OPTIONAL_FILE = f"""
try:
    SIGN = {READ_SIGN}
except FileNotFoundError:
    SIGN = 1
"""
ON_THE_PATH = """
sys.path.append(str(HERE / "lib"))
from mylib import losses
"""
EDITS = {
    "settings read at import": ({"sign": "SIGN", "top": f"SIGN = {READ_SIGN}"}, "sign.txt", "{}"),
    "settings read in solve": ({"sign": READ_SIGN}, "sign.txt", "{}"),
    "settings read by a library": ({"sign": "float(np.loadtxt('sign.txt'))"}, "sign.txt", "{}"),
    "a late import": ({"sign": "late.SIGN", "body": "import late"}, "late.py", "SIGN = {}"),
    "a package that it puts on the path": (
        {"sign": "losses.SIGN", "top": ON_THE_PATH},
        "lib/mylib/losses.py",
        "SIGN = {}",
    ),
}
APPEARANCES = {
    "opened": ({"sign": "SIGN", "body": OPTIONAL_FILE}, "sign.txt", "-1"),
    "looked for": (
        {"sign": f'{READ_SIGN} if (HERE / "sign.txt").exists() else 1'},
        "sign.txt",
        "-1",
    ),
    "a flag": ({"sign": "-1 if os.path.isfile('flag') else 1", "top": "import os"}, "flag", ""),
    "imported at the top": ({"sign": "SIGN", "top": OPTIONAL_IMPORT}, "extra.py", "SIGN = -1"),
    "imported late": ({"sign": "SIGN", "body": OPTIONAL_IMPORT}, "extra.py", "SIGN = -1"),
}


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_is_run_again_and_undoing_it_brings_the_result_back(sweep, case):
    method, file, content = EDITS[case]
    write_solver(**method)
    write(file, content.format(1))
    assert sweep() == ([100], 0)
    first = records()
    write(file, content.format(-1))
    assert sweep() == ([0], 0)
    write(file, content.format(1))
    assert sweep() == ([100], 1)
    assert records() == first


@pytest.mark.parametrize("case", APPEARANCES)
def test_a_missing_file_that_appears_is_an_edit(sweep, case):
    method, file, content = APPEARANCES[case]
    write_solver(**method)
    assert sweep() == ([100], 0)
    assert sweep() == ([100], 1)
    write(file, content)
    assert sweep() == ([0], 0)
    Path(file).unlink()
    assert sweep() == ([100], 1)


def test_a_package_elsewhere_on_the_path_counts(sweep, tmp_path, monkeypatch):
    write_solver("losses.SIGN", "from mylib import losses")
    write(tmp_path / "elsewhere/mylib/__init__.py", "")
    write(tmp_path / "elsewhere/mylib/losses.py", "from .signs import SIGN")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    for sign, accuracy in [(1, 100), (-1, 0)]:
        write(tmp_path / "elsewhere/mylib/signs.py", f"SIGN = {sign}")
        assert sweep() == ([accuracy], 0)


def test_settings_read_in_losses_count(sweep):
    write_gradient_method(READ_SIGN)
    write("sign.txt", "1")
    assert sweep() == ([100], 0)
    assert sweep() == ([100], 1)
    write("sign.txt", "-1")
    [accuracy], done = sweep()
    assert accuracy < 50
    assert done == 0


def test_weights_that_compiled_code_reads_count(sweep):
    write_solver(
        'load_file(HERE / "w.safetensors")["sign"]', "from safetensors.torch import load_file"
    )
    for sign, accuracy in [(1, 100), (-1, 0)]:
        save_file({"sign": torch.tensor(sign)}, "w.safetensors")
        assert sweep() == ([accuracy], 0)


def test_default_settings_that_the_method_writes_and_then_reads_count(sweep):
    write_solver(
        READ_SIGN, body='if not Path("sign.txt").exists(): Path("sign.txt").write_text("1")'
    )
    assert sweep(seeds="0,1") == ([100, 100], 0)
    write("sign.txt", "-1")
    assert sweep(seeds="0,1") == ([0, 0], 0)


def test_a_relative_path_is_another_file_from_another_working_folder(sweep, monkeypatch):
    write_solver('int(Path("sign.txt").read_text())')
    write("sign.txt", "1")
    write("other/sign.txt", "-1")
    assert sweep() == ([100], 0)
    monkeypatch.chdir("other")
    assert sweep("../m.py:Mine", features="../f.npz", out="../runs") == ([0], 0)


@pytest.mark.parametrize(
    "body",
    [
        'with open("notes", "a") as log: print(self.seed, file=log)',
        'Path("notes").write_text(str(self.seed)); Path("notes").read_text()',
        'torch.save(self.seed, "notes"); torch.load("notes")',
        'Path("n").write_text(str(self.seed)); Path("n").replace("notes").read_text()',
    ],
)
def test_a_file_that_the_method_writes_changes_nothing(sweep, body):
    write_solver(body=body)
    assert sweep(seeds="0,1") == ([100, 100], 0)
    assert [record.execution.files for record in records()] == [{}, {}]
    write("notes", "Something else.")
    assert sweep(seeds="0,1") == ([100, 100], 2)


def test_moving_the_project_changes_nothing(sweep, tmp_path, monkeypatch):
    sign = f'losses.SIGN * late.SIGN * {READ_SIGN} * int(Path("sign.txt").read_text())'
    write_solver(sign, ON_THE_PATH, "import late", "code/m.py")
    for file in ("code/late.py", "code/lib/mylib/losses.py"):
        write(file, "SIGN = 1")
    for file in ("sign.txt", "code/sign.txt"):
        write(file, "1")
    assert sweep("code/m.py:Mine") == ([100], 0)
    assert list(records()[0].execution.files) == ["./sign.txt", "late.py", "sign.txt"]
    (tmp_path / "deeper").mkdir()
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "deeper/moved"))
    assert sweep("code/m.py:Mine") == ([100], 1)
    write("code/sign.txt", "-1")
    assert sweep("code/m.py:Mine") == ([0], 0)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_checkpoint_is_resumed_only_if_what_was_read_is_unchanged(monkeypatch, capsys, is_edited):
    stop = 'if batch.step >= 250 and "STOP" in os.environ: raise TimeoutError'
    write_gradient_method(READ_SIGN, stop)
    write("sign.txt", "1")
    options = TASK | {"method": "m.py:Mine", "steps": 260, "checkpoint_every": 0, "debug": True}
    monkeypatch.setenv("STOP", "1")
    with pytest.raises(TimeoutError):
        bench(**options)
    monkeypatch.delenv("STOP")
    write("sign.txt", "-1" if is_edited else "1")
    [accuracy] = bench(**options).accuracy
    assert ("Resumed after step 250" in capsys.readouterr().out) != is_edited
    assert (accuracy < 50) if is_edited else (accuracy == 100)
    [losses] = Path("runs").glob("*/mine/*/losses.csv")
    assert ((pd.read_csv(losses)["loss/source"] < 0) == is_edited).all()


# An edit during a sweep


def edit_by_another_process(file, text, when):
    """Return a statement by which a method has a file edited, as an editor would."""
    command = ["sh", "-c", f"echo '{text}' > {file}"]
    return f"if {when}: __import__('subprocess').run({command}, check=True)"


def test_a_sweep_runs_the_code_that_it_planned(sweep):
    write_solver(
        "helper.SIGN", "import helper", edit_by_another_process("helper.py", "SIGN = -1", True)
    )
    write("helper.py", "SIGN = 1")
    assert sweep(seeds="0,1") == ([100, 100], 0)
    assert sweep(seeds="0,1") == ([0, 0], 0)


@pytest.mark.parametrize(
    "case", ["settings read at import", "settings read in solve", "a late import"]
)
def test_an_edit_between_two_runs_never_gives_a_mixed_row(sweep, case):
    method, file, content = EDITS[case]
    edit = edit_by_another_process(file, content.format(-1), True)
    body = f"{method.get('body', '')}\nsign = {method['sign']}\n{edit}"
    write_solver("sign", method.get("top", ""), body)
    write(file, content.format(1))
    with pytest.raises(RunsFailed, match="changed meanwhile"):
        sweep(seeds="0,1")
    assert pd.read_csv("runs/results.csv").accuracy.nunique() == 1
    assert sweep(seeds="0,1") == ([0, 0], 1)


def test_a_run_that_read_two_contents_of_a_file_counts_for_neither(sweep, monkeypatch):
    when = 'batch.step == 30 and "EDIT" in os.environ'
    write_gradient_method(READ_SIGN, edit_by_another_process("sign.txt", "-1", when))
    write("sign.txt", "1")
    monkeypatch.setenv("EDIT", "1")
    with pytest.raises(RunsFailed, match="changed meanwhile"):
        sweep()
    assert not records()
    monkeypatch.delenv("EDIT")
    write("sign.txt", "1")
    assert sweep() == ([100], 0)


def test_a_default_that_changes_after_planning_stops_the_run():
    write_gradient_method(members=f"frozen_recipe = Recipe(steps={READ_SIGN})")
    write("sign.txt", "1")
    [spec] = plan(Options.parse(**TASK, method="m.py:Mine"), print)
    write("sign.txt", "2")
    with pytest.raises(ChangedSincePlanning, match="options"):
        execute(spec)


# Docstrings, and shiftbench's own source


def test_a_users_docstrings_comments_and_layout_change_nothing(sweep):
    write_solver("early.sign() * late.SIGN", "import early", "import late")
    write("early.py", "def sign(): return 1")
    write("late.py", "SIGN = 1")
    assert sweep() == ([100], 0)
    write_solver("early.sign()*late.SIGN", "import early  # A helper.", '"""Solve."""\nimport late')
    write("early.py", '"""Signs."""\n\n\ndef sign():\n    """Return it."""\n    return 1\n')
    write("late.py", 'SIGN = 1\n"""It is positive."""\n')
    assert sweep() == ([100], 1)


def stale_after(edit):
    """Return the methods whose fingerprints change if `edit` rewrites shiftbench's source."""
    write_solver()
    write("heir.py", "from shiftbench.methods import Lsvm\nclass Heir(Lsvm): pass")
    methods = built_in()
    found = [find_method(name, methods) for name in [*methods, "m.py:Mine", "heir.py:Heir"]]
    sources = read_sources()
    edited = {path: edit(path, source) for path, source in sources.items()}
    assert edited != sources
    before, after = Suite(sources), Suite(edited)
    return {
        m.name for m in found if m.reference.fingerprint(before) != m.reference.fingerprint(after)
    }


def test_our_own_docstrings_and_comments_change_nothing():
    def edit(path, source):
        return b"# A comment.\n" + source.replace(b'"""Return ', b'"""Give ') + b'\n"""More."""\n'

    assert stale_after(edit) == set()


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("methods/deep/dance.py", {"dance"}),
        ("methods/deep/source_free.py", {"glc", "lead"}),
        ("methods/solvers/lsvm.py", {"lsvm", "heir"}),
        ("benchmark/commands/listing.py", set()),
        ("methods/base/method.py", {*built_in(), "mine", "heir"}),
        ("datamodules/scoring/metrics.py", {*built_in(), "mine", "heir"}),
    ],
)
def test_an_edit_to_our_source_makes_stale_only_what_runs_it(file, stale):
    assert stale_after(lambda path, source: source + b"\nX = 1\n" * (path == file)) == stale


EDITING_SCRIPT = """
import shiftbench
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.run.run import ChangedSincePlanning, execute

def planned():
    options = Options.parse(setting="closed", features="f.npz", pairs="shop:home", method="dance")
    return plan(options, print)[0]

before = planned()
file = shiftbench.sources.ROOT / "methods/deep/dance.py"
file.write_text(file.read_text() + "\\nDance.dataset_defaults = {'f': {'margin': 0.123}}\\n")
after = planned()
assert before.run.config["margin"] != after.run.config["margin"] == 0.123
assert before.run.code != after.run.code
try:
    execute(after)
except ChangedSincePlanning:
    print("This process has the old code, and refuses the new run.")
"""


@pytest.mark.system
def test_an_edited_default_is_planned_although_the_committed_index_is_stale(tmp_path):
    copy = tmp_path / "copy/shiftbench"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("leaderboards"))
    environment = os.environ | {"PYTHONPATH": str(copy.parent)}
    script = f"import shiftbench; assert shiftbench.__path__ == [{str(copy)!r}]{EDITING_SCRIPT}"
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert "refuses the new run" in process.stdout, process.stderr


# Leaderboards


@pytest.mark.parametrize("file", ["helper.py", "sign.txt"])
def test_a_row_of_a_leaderboard_has_one_version_of_a_users_code(sweep, file):
    def add():
        update(Path("boards"), Path("runs"), quiet=True)
        return [record.scores.accuracy for record in committed.read(Path("boards"))[0]]

    write_solver(f"helper.SIGN * {READ_SIGN}", "import helper")
    write("helper.py", "SIGN = 1")
    write("sign.txt", "1")
    sweep(seeds="0,1")
    assert add() == [100, 100]
    write(file, Path(file).read_text().replace("1", "-1"))
    sweep(seeds="0")
    with pytest.raises(InputError, match="would mix two versions"):
        add()
    assert [record.scores.accuracy for record in committed.read(Path("boards"))[0]] == [100, 100]
    sweep(seeds="0,1")
    assert add() == [0, 0]


def test_a_built_in_method_goes_by_its_version():
    def san(seed, version, code):
        made = record("san", ("handwritten", "printed"), seed, 50)
        run = made.run.model_copy(update={"method_version": version, "code": code})
        return made.model_copy(update={"run": run})

    now, folder = built_in()["san"].version, Path("boards")
    current = [san(0, now, "one"), san(1, now, "another")]
    committed.add(folder, [san(0, now - 1, "old"), san(2, now - 1, "old")])
    committed.add(folder, current)
    assert committed.read(folder) == (current, [])
    committed.add(folder, [san(0, now - 1, "old")])
    assert committed.read(folder) == (current, [])


# Budgets

TWO_STAGES = """
def stages(self):
    return [self.stage(self.losses, replace(self.recipe, steps=steps)) for steps in (150, 50)]
"""


@pytest.mark.parametrize(
    ("budget", "lengths"),
    [({}, [150, 50]), ({"steps": 8}, [6, 2]), ({"budget": "quick"}, [15, 5])],
)
def test_a_budget_binds_stages_whose_lengths_are_hard_coded(sweep, budget, lengths):
    write_gradient_method(
        body='with open("steps", "a") as log: print(int(batch.step), file=log)', members=TWO_STAGES
    )
    sweep(**budget)
    assert np.loadtxt("steps").tolist() == [step for length in lengths for step in range(length)]
    assert records()[0].execution.steps == sum(lengths)


@pytest.fixture
def optimiser_steps():
    """A list that gets the optimiser of each step that is taken. Each stage has its own."""
    steps = []
    hook = register_optimizer_step_post_hook(lambda optimizer, *_: steps.append(optimizer))
    yield steps
    hook.remove()


STAGED = {
    "glc": TASK,
    "lead": TASK,
    "sta": TASK,
    "uodtn": {"setting": "open-domain", "dataset": "digits", "pairs": "handwritten:printed"},
}


@pytest.mark.parametrize("method", STAGED)
def test_steps_bind_all_stages_together(sweep, optimiser_steps, method):
    sweep(method, **{"features": None} | STAGED[method], steps=12)
    [done] = records()
    assert done.run.board.budget == "12-step"
    assert done.execution.steps == len(optimiser_steps) == 12
    assert len(set(optimiser_steps)) > 1


@pytest.mark.parametrize("method", STAGED)
def test_a_quick_budget_is_a_tenth_of_all_stages(optimiser_steps, monkeypatch, method):
    paper = []
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):

        def note_stages_and_stop(self):
            paper.extend(stage.recipe.steps for stage in self.stage_schedule.stages)
            raise TimeoutError

        patch.setattr(GradientMethod, "on_train_start", note_stages_and_stop)
        run_here(**STAGED[method], method=method)
    [(done, _)] = run_here(**STAGED[method], method=method, budget="quick")
    assert done.execution.steps == len(optimiser_steps) == math.ceil(sum(paper) / 10)
    assert len(set(optimiser_steps)) == len(paper) > 1


def test_a_solver_takes_no_steps(sweep):
    sweep("lsvm", steps=12)
    assert records()[0].execution.steps is None
