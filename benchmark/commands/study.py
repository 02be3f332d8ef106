"""`shiftbench study`: answer one question with a table and a plot."""

from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.study import save
from shiftbench.benchmark.studies.probe import unknown_probe
from shiftbench.benchmark.studies.sweeps import ablation, openness, universal
from shiftbench.datamodules.errors import InputError, choose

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
