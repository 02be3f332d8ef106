"""Experiments that answer one question each, with a table and a plot."""

from benchmark import terminal
from benchmark.options import Options
from benchmark.studies.probe import unknown_probe
from benchmark.studies.report import save
from benchmark.studies.sweeps import ablation, openness, universal
from datamodules.errors import InputError, choose

STUDIES = {
    "ablation": ablation,
    "openness": openness,
    "unknown-probe": unknown_probe,
    "universal": universal,
}


def study(name: str, options: Options) -> None:
    if options.dry_run:
        raise InputError("A study has no --dry-run.")
    for findings in choose("study", name, STUDIES)(options):
        files = save(findings, options.out / "studies" / name)
        terminal.console(stderr=True).print(f"\nThe table and the plot are {files}.*")
