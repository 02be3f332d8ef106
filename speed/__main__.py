"""Print each timing beside its baseline. It runs on Office-31."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmark import InputError
from benchmark.sweep.hardware import device_name, local_device
from datamodules.errors import choose
from speed import deep, solvers
from speed.timing import Timing, timed


def command_line() -> Iterator[Timing]:
    def seconds(*arguments: str) -> float:
        command = [str(Path(sys.executable).with_name("shiftbench")), *arguments]
        return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]

    yield Timing("`shiftbench --help`", "s", min(seconds("--help") for _ in range(3)))
    with TemporaryDirectory() as out:
        sweep = "bench", "--dataset", "office31", "--method", "source-only,dance", "--out", out
        yield Timing("Twelve runs on cached features", "s", seconds(*sweep))
        yield Timing("The same sweep, with nothing left to do", "s", seconds(*sweep))


def main(names: list[str]) -> None:
    """Take the named measurements, or all."""
    every = [deep.frozen_dance, deep.extraction, deep.finetuning]
    every += [solvers.daod, solvers.ati, solvers.shallow, deep.methods, command_line]
    chosen = [choose("measurement", name, {m.__name__: m for m in every}) for name in names]
    cores = torch.get_num_threads()
    print(f"{device_name(local_device())}, {cores} cores, torch {torch.__version__}\n")
    print("| Work | Unit | shiftbench | Baseline | Ratio | Check |\n|:--|:--|--:|--:|--:|:--|")
    for measure in chosen or every:
        for timing in measure():
            print(timing, flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except InputError as error:
        sys.exit(f"Error: {error}")
