"""Whole commands, through the command line and from Python."""

import io
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from joblib import cpu_count

from shiftbench import benchmark
from shiftbench.benchmark.results import committed
from tools.speed.deep import files
from tools.speed.timing import Timing, pairs, ready_specs, timed

COMMAND = Path(sys.executable).with_name("shiftbench")
EXAMPLE = f"{Path(__file__).parents[1]}/examples/entropy_min.py:EntropyMin"
PLAIN_BOARDS = """
import sys, pathlib, pandas as pd, json
lines = [l for f in pathlib.Path(sys.argv[1]).glob("records/*") for l in f.open()]
runs = pd.json_normalize(map(json.loads, lines))
for _, board in runs.groupby("run.board.dataset"):
    pair = ["run.source", "run.target"]
    cells = board.pivot_table("scores.h_score", "run.method", pair, ["mean", "std"])
    cells.to_csv(), cells.to_html(), cells.to_latex(), cells.to_string()
"""
PLAIN_ADAPT = """
import sys, timm, torch, torchvision, sklearn.linear_model
model = timm.create_model("vit_small_patch14_dinov2.lvd142m", True, img_size=224).eval()
view = timm.data.create_transform(224, crop_pct=1, interpolation="bicubic")
folders = [torchvision.datasets.ImageFolder(name, view) for name in sys.argv[1:]]
loaders = [torch.utils.data.DataLoader(folder, 32) for folder in folders]
with torch.no_grad():
    source, target = (torch.cat([model(x) for x, _ in loader]) for loader in loaders)
sklearn.linear_model.LogisticRegression().fit(source, folders[0].targets).predict(target)
"""


def seconds(*command: object, cache: Path | None = None) -> float:
    environment = os.environ | ({"SHIFTBENCH_CACHE": str(cache)} if cache else {})
    words = list(map(str, command))
    return timed(partial(subprocess.run, words, env=environment, check=True, capture_output=True))[
        0
    ]


def start_up(quick: bool) -> Iterator[Timing]:
    def fastest(*command: object) -> float:
        """The first call may fill a cache, or do the sweep that the others find done."""
        return min(seconds(*command) for _ in range(2 if quick else 3))

    imports = fastest(sys.executable, "-c", "import pytorch_lightning, timm")
    ours = fastest(COMMAND, "--help")
    yield Timing("`--help` against importing Lightning and timm", "s", ours, imports)
    with TemporaryDirectory() as out:
        bench = COMMAND, "bench", "--out", out
        ours = fastest(*bench, "--dataset", "office31", "--method", "osnn", "--pairs", pairs(quick))
        yield Timing("A sweep with nothing left to do, against the same", "s", ours, imports)
        ours = fastest(*bench, "--dataset", "digits", "--dry-run")
        yield Timing("`--dry-run` on digits, against the same", "s", ours, imports)


def sweeps(quick: bool) -> Iterator[Timing]:
    options = {"dataset": "office31", "method": "source-only,dance", "pairs": pairs(quick)}
    options |= {"seeds": "0" if quick else "0,1,2"}
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    runs, cores = len(ready_specs(**options)), cpu_count()
    with TemporaryDirectory() as name:
        folder = Path(name)
        one, every = (
            seconds(COMMAND, "bench", *flags, "--jobs", jobs, "--out", folder / out)
            for jobs, out in ((1, "one"), (cores, "every"))
        )
        scores = [pd.read_csv(folder / out / "results.csv").h_score for out in ("one", "every")]
        check = f"{(scores[0] != scores[1]).sum()} scores differ"
        yield Timing(
            f"{runs} runs with `--jobs {cores}` against `--jobs 1`", "s", every, one, check
        )
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            bench = partial(benchmark.bench, **options, out=folder / "python")
            first, again = timed(bench)[0], timed(bench)[0]
    yield Timing("The same from Python, against the command", "s", first, every)
    yield Timing("From Python with nothing left to do, against the first call", "s", again, first)


def compare(quick: bool) -> Iterator[Timing]:
    with TemporaryDirectory() as out:
        options = "--dataset", "office31", "--pairs", pairs(quick), "--out", out
        ours = seconds(COMMAND, "compare", EXAMPLE, *options)
        [table] = Path(out).glob("compare/*/*.csv")
        rows = pd.read_csv(table)
    runs = rows.seeds * len(pairs(quick).split(","))
    work, check = (
        "`compare` against running its whole board",
        "The baseline is from the records' times",
    )
    yield Timing(work, "s", ours, (rows.seconds * runs).sum() / cpu_count(), check)


def leaderboard(quick: bool) -> Iterator[Timing]:
    count = 1_000 if quick else 10_000
    real = [it for it in committed.read()[0] if it.run.board.setting == "open"]
    real = [it for it in real if it.run.board == real[-1].run.board]
    copies = []
    for i in range(count):
        record = real[i % len(real)]
        board = record.run.board.model_copy(update={"dataset": f"copy{i // len(real)}"})
        copies.append(
            record.model_copy(update={"run": record.run.model_copy(update={"board": board})})
        )
    with TemporaryDirectory() as folder:
        committed.add(Path(folder), copies)
        ours = seconds(COMMAND, "leaderboard", "--folder", folder)
        theirs = seconds(sys.executable, "-c", PLAIN_BOARDS, folder)
    yield Timing(f"`leaderboard` on {count:,} records against pandas' pivots", "s", ours, theirs)


def adapt(quick: bool) -> Iterator[Timing]:
    [spec] = ready_specs("shift", pairs="amazon:webcam")
    with TemporaryDirectory() as name:
        folder, every, count = Path(name), 20 if quick else 4, 0
        for role in ("source", "target"):
            for file in files(spec, role)[::every]:
                (to := folder / role / file.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, to)
                count += 1
        folders = folder / "source", folder / "target"
        command = COMMAND, "adapt", *folders, "--out", folder / "labels.csv"
        cold, warm = (seconds(*command, cache=folder / "cache") for _ in range(2))
        theirs = seconds(sys.executable, "-c", PLAIN_ADAPT, *folders)
    work = f"`adapt` on {count} images against timm and a linear probe"
    yield Timing(work, "s", cold, theirs, "The baseline neither rejects nor reports")
    yield Timing("The same with cached features", "s", warm, theirs)
