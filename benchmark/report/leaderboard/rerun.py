"""The command that gives a row or a cell again."""

import re
import shlex
from collections.abc import Sequence

from shiftbench.benchmark.report.leaderboard.published import Problem
from shiftbench.benchmark.results.records import Record, variant_options
from shiftbench.datamodules.datasets.catalogue import INCOMPLETE, cards
from shiftbench.datamodules.features.backbone_spec import GIVEN_FEATURES


def command(records: Sequence[Record]) -> str:
    """For the records of one row. `--pairs` narrows it to a cell."""
    run, details = records[0].run, records[0].details
    board = run.board
    flags = _flags((board.dataset, board.setting, board.split))
    flags += [("method", details.get("class", run.method))]
    flags += [("set", f"{run.method}.{k}={v}") for k, v in variant_options(run.variant).items()]
    if run.weights == GIVEN_FEATURES and "." not in board.backbone:  # timm cannot extract them.
        flags += [("features", f"{board.backbone}.npz")]
    else:
        flags += [("track", board.track), ("backbone", board.backbone)]
        flags += [("weights", "WEIGHTS.safetensors")] * run.weights.startswith("sha256:")
    steps = board.budget.removesuffix("-step")
    flags += [("steps" if steps.isdecimal() else "budget", steps)] * (board.budget != "paper")
    flags += [("seeds", ",".join(map(str, sorted({record.run.seed for record in records}))))]
    return _join(flags)


def filling(problem: Problem) -> str:
    """The command that makes a board where we have none."""
    dataset, setting, split = problem
    steps = [f"shiftbench data get {dataset}"] * (not cards()[dataset].fetch)
    return " && ".join([*steps, _join([*_flags((dataset, setting, split)), ("seeds", "0,1,2")])])


def _flags(problem: Problem) -> list[tuple[str, str]]:
    dataset, setting, split = problem
    if counts := re.fullmatch(r"(?:alphabetical|random)-(\d+)-(\d+)-(\d+)", split):
        split = "/".join(counts.groups())
    elif split.startswith("file-"):
        split = f"{split.removeprefix('file-')}.toml"
    return [("setting", setting), ("dataset", dataset.removesuffix(INCOMPLETE)), ("split", split)]


def _join(flags: Sequence[tuple[str, str]]) -> str:
    words = (word for name, value in flags for word in (f"--{name}", value))
    return shlex.join(["shiftbench", "bench", *words])
