"""Print each timing beside its baseline. It runs on Office-31."""

import sys
from typing import Annotated

import torch
import typer

from shiftbench.benchmark import InputError
from shiftbench.benchmark.run.hardware import device_name
from shiftbench.datamodules.errors import choose
from shiftbench.datamodules.features.devices import local_device
from tools.speed import commands, data, deep, solvers

EVERY = [
    *(commands.start_up, data.listing, data.decoding, deep.extraction, data.scoring),
    *(deep.frozen_dance, deep.trainer, deep.finetuning),
    *(solvers.daod, solvers.ati, solvers.shallow),
    *(commands.sweeps, commands.compare, commands.leaderboard, commands.adapt, deep.methods),
]
MEASUREMENTS = {measure.__name__: measure for measure in EVERY}


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(MEASUREMENTS))] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One pair, and small inputs.")] = False,
) -> None:
    """Take the named measurements, or all."""
    chosen = [choose("measurement", name, MEASUREMENTS) for name in names or MEASUREMENTS]
    cores = torch.get_num_threads()
    print(f"{device_name(local_device())}, {cores} cores, torch {torch.__version__}\n")
    print("| Work | Unit | shiftbench | Baseline | Ratio | Check |\n|:--|:--|--:|--:|--:|:--|")
    for measure in chosen:
        for timing in measure(quick):
            print(timing, flush=True)


if __name__ == "__main__":
    try:
        typer.run(main)
    except InputError as error:
        sys.exit(f"Error: {error}")
