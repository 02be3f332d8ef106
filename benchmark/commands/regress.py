"""`shiftbench regress`: run pinned cells again, and fail if one has got worse."""

import math
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from shiftbench.benchmark.commands.leaderboard import update
from shiftbench.benchmark.errors import Regressed
from shiftbench.benchmark.launch.sweep import execute
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.tables import METRIC_NAMES, markdown_table
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import Figure, board_metrics
from shiftbench.benchmark.results.records import Record, Run
from shiftbench.benchmark.results.text import markdown
from shiftbench.datamodules.datasets.catalogue import cards
from shiftbench.datamodules.datasets.locating import locate
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import data_folder, write_text
from shiftbench.datamodules.tables import read_text

DEVIATIONS = 3
LEAST_TOLERANCE = 1.0
"""Points. A solver has no seed spread, yet another CPU's rounding moves a few of its images."""


@dataclass(frozen=True)
class Gate:
    """One method on one pair of one board, over its seeds."""

    run: Run
    accepted: Figure | None
    now: Figure | None
    other_data: bool = False

    @property
    def name(self) -> str:
        board, run = self.run.board, self.run
        return f"{run.row}, {board.dataset} {board.setting} {board.track} {run.source}→{run.target}"

    @property
    def tolerance(self) -> float:
        """On other hardware a seed is as good as a new draw, so both means are uncertain."""
        if self.accepted is None or self.accepted.deviation is None:
            return LEAST_TOLERANCE
        error = self.accepted.deviation * math.sqrt(2 / self.accepted.count)
        return max(LEAST_TOLERANCE, DEVIATIONS * error)

    @property
    def fault(self) -> str | None:
        if self.now is None:
            return "no result"
        if self.accepted is None:
            return "no accepted figure; see --accept"
        drop = self.accepted.mean - self.now.mean
        if drop <= self.tolerance:  # NaN fails.
            return None
        return f"fell by {drop:.1f}" + ", on other images or features" * self.other_data

    def cells(self) -> list[str]:
        metric = METRIC_NAMES[board_metrics(self.run.board)[0]]
        figures = [str(self.accepted or "–"), str(self.now or "–"), f"{self.tolerance:.1f}"]
        return [self.name, metric, *figures, f"FAILED: {self.fault}" if self.fault else "ok"]


def regress(file: Path | None, accept: bool, options: Options) -> list[Gate]:
    """The accepted records are in `records/` beside the file."""
    file = file or committed.FOLDER / "regress.toml"
    specs, skipped = _pinned(file, options)
    options.out.mkdir(parents=True, exist_ok=True)
    fresh = Path(mkdtemp(prefix="runs-", dir=options.out))  # So that no result is reused.
    outcome = execute(specs, options.model_copy(update={"out": fresh}))
    if not outcome.failures:
        shutil.rmtree(fresh)
        if accept:
            committed.add(file.parent, outcome.records)
            if (file.parent / "leaderboard.csv").exists():
                update(file.parent, quiet=True)
    accepted, faults = committed.read(file.parent)
    gates = list(_gates([spec.run for spec in specs], accepted, outcome.records))
    _report(gates, [*skipped, *faults], options.out)
    if failed := [f"{gate.name}: {gate.fault}" for gate in gates if gate.fault]:
        raise Regressed("\n  ".join(["These cells failed:", *failed, *outcome.failures]))
    return gates


def _pinned(file: Path, options: Options) -> tuple[list[RunSpec], list[str]]:
    try:
        sweeps = tomllib.loads(read_text(file)).get("cells")
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not TOML: {error}.") from None
    if not (isinstance(sweeps, list) and all(isinstance(it, dict) for it in sweeps)):
        raise InputError(f"{file} needs a [[cells]] table with bench's options for each sweep.")
    specs: dict[object, RunSpec] = {}
    skipped = []
    for fields in sweeps:
        optional = fields.pop("optional", False) is True
        its = _beside(file, Options.parse(**{"seeds": (0, 1, 2), "data": options.data} | fields))
        if not its.dataset and not its.features:
            raise InputError(f"{file}: each [[cells]] must name its dataset.")
        if optional and (absent := _absent(its)):
            skipped.append(f"Skipped, as {absent} is not in the data folder.")
        else:
            specs |= {(j.run.board, j.run.cell): j for j in plan(its, terminal.console(True).print)}
    if not specs:
        raise InputError(f"None of the cells of {file} can run. Point --data at their datasets.")
    return list(specs.values()), list(dict.fromkeys(skipped))


def _beside(file: Path, options: Options) -> Options:
    """The paths in a file are relative to it."""

    def placed(name: str) -> str:
        ours = any(card.answers_to(name) for card in cards().values())
        return name if ours or not (file.parent / name).exists() else str(file.parent / name)

    paths = {name: getattr(options, name) for name in ("features", "weights")}
    changes: dict[str, Any] = {name: file.parent / path for name, path in paths.items() if path}
    changes["method"] = [str(file.parent / it) if ":" in it else it for it in options.method]
    changes["dataset"] = list(map(placed, options.dataset))
    changes["split"] = options.split and placed(options.split)
    return options.model_copy(update=changes)


def _absent(options: Options) -> str | None:
    for name in options.dataset:
        try:
            if not locate(name, data_folder(options.data)).present:
                return name
        except InputError:
            return name
    return options.features.name if options.features and not options.features.exists() else None


def _gates(
    runs: Sequence[Run], accepted: Sequence[Record], now: Sequence[Record]
) -> Iterator[Gate]:
    cells = defaultdict(list)
    for run in runs:
        cells[run.board, run.row, run.source, run.target].append(run)
    before, after = ({(r.run.board, r.run.cell): r for r in its} for its in (accepted, now))

    def figure(records: dict[Any, Record], its: Sequence[Run]) -> Figure | None:
        found = [records.get((run.board, run.cell)) for run in its]
        metric = board_metrics(its[0].board)[0]
        values = [getattr(record.scores, metric) for record in found if record]
        return Figure.of(values) if len(values) == len(its) else None

    for its in cells.values():
        old = before.get((its[0].board, its[0].cell))
        other_data = old is not None and old.run.data != its[0].data
        yield Gate(its[0], figure(before, its), figure(after, its), other_data)


def _report(gates: Sequence[Gate], remarks: Sequence[str], out: Path) -> None:
    header = ["Cell", "Metric", "Accepted", "Now", "Tolerance", "Result"]
    rows, failures = [gate.cells() for gate in gates], sum(bool(gate.fault) for gate in gates)
    total = f"{failures} of {len(gates)} cells failed."
    parts = ["# Accuracy regression", total, markdown_table(header, rows, 0, 1, 5)]
    write_text(out / "summary.md", "\n\n".join([*parts, *map(markdown, remarks)]) + "\n")

    counts = {"tests": str(len(gates)), "failures": str(failures), "errors": "0"}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", counts, name="shiftbench regress")
    for gate, row in zip(gates, rows, strict=True):
        case = SubElement(suite, "testcase", classname=gate.run.board.dataset, name=gate.name)
        if gate.fault:
            figures = "; ".join(map(": ".join, zip(header[1:5], row[1:5], strict=True)))
            SubElement(case, "failure", message=gate.fault).text = figures
    indent(root)
    write_text(out / "junit.xml", tostring(root, "unicode") + "\n")

    screen = terminal.console()
    terminal.print_table(screen, header, rows, text_columns=(0, 1, 5))
    screen.print("", *remarks, f"{total} See {out / 'summary.md'} and junit.xml.", sep="\n")
