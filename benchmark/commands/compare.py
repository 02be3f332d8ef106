"""`shiftbench compare`: put a newcomer on a board, and say whether it is better."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftbench.benchmark.launch.sweep import begin, execute
from shiftbench.benchmark.plan.methods import find_method
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.latex import PREAMBLE, as_latex
from shiftbench.benchmark.report.tables import METRIC_NAMES, as_frame, as_markdown, show
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import Row, Standings, standings
from shiftbench.benchmark.results.difference import Difference, refuse_other_boards
from shiftbench.benchmark.results.records import Board, Record, of_other_code
from shiftbench.benchmark.results.runs_folder import RECORD, RunsFolder, board_name
from shiftbench.benchmark.results.text import file_name, markdown, write_csv
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import write_text

SEEDS = (0, 1, 2)
"""For a board that has fewer."""


@dataclass(frozen=True)
class Comparison:
    standings: Standings
    row: Row
    against: Row
    difference: Difference

    @property
    def verdict(self) -> str:
        """better, worse or not distinguishable"""
        return self.difference.verdict

    def __str__(self) -> str:
        it, row, metric = self.difference, self.row, self.standings.metrics[0]
        if it.interval is None:
            interval = "; a single seed gives no interval"
        else:
            ends = f"{it.mean - it.interval:+.2f} to {it.mean + it.interval:+.2f}"
            interval = f", with a 95% t interval over seeds of {ends}"
            interval += " (neither depends on the seed)" * (it.interval == 0)
        link = "from" if self.verdict == "not distinguishable" else "than"
        return (
            f"{row.name} ranks {row.rank} of {len(self.standings.rows)}. "
            f"Its {METRIC_NAMES[metric]} differs from that of {self.against.name} "
            f"by {it.mean:+.2f}{interval}.\n"
            f"By pair: wins {it.wins}, ties {it.ties}, losses {it.losses}.\n"
            f"Verdict: {self.verdict} {link} {self.against.name}."
        )


def compare(
    newcomer: str | Path, against: str | Path | None = None, **options: Any
) -> list[Comparison]:
    """Do as `shiftbench compare` does, with any option of `bench`.

    Returns a comparison, with its `verdict`, for each board and each variant that `set` gives.
    """
    newcomer = str(newcomer)
    parsed = begin(also=[newcomer], **options)
    return _compare(newcomer, None if against is None else str(against), parsed)


def _compare(newcomer: str, against: str | None, options: Options) -> list[Comparison]:
    say = terminal.console(stderr=True).print
    RunsFolder(options.out).check()
    external = None
    if newcomer.lower().endswith(".csv"):
        from shiftbench.benchmark.run.external import External  # Scoring imports torch.

        external = External.read(Path(newcomer))
    name = external.name if external else find_method(newcomer).name
    saved = _saved(Path(against)) if against and "/" in against and ":" not in against else []
    rival = find_method(against).name if against and not saved else None
    if rival == name and not any(key.startswith(f"{name}.") for key in options.set):
        raise InputError(f"That compares {name} with itself. Change an option with --set.")

    ours = ["source-only" if external else newcomer]
    seeds = external.seeds if external else (0,)
    boards = _by_board(plan(_with(options, method=ours, seeds=seeds, set={}), say))
    if len(boards) > 1 and (external or saved):
        raise InputError("Saved results are for one board. Name one --setting and one --dataset.")
    comparisons = []
    for board, its in boards.items():
        scored = external.records(its) if external else []
        for record in saved:
            refuse_other_boards(its[0].run, record.run)
        pairs = {(it.run.source, it.run.target) for it in scored or its}
        methods = [newcomer] * (not external) + ([against] if against and rival else [])
        records = _board(board, its[0].run.data, pairs, name, methods, options)
        if options.dry_run:
            continue
        records += scored + [r for r in saved if (r.run.source, r.run.target) in pairs]
        [ranked] = standings(records)
        comparisons += _report(ranked, name, saved[0].run.method if saved else rival, options.out)
    return comparisons


def _board(
    board: Board,
    data: str,
    pairs: set[tuple[str, str]],
    name: str,
    methods: Sequence[str],
    options: Options,
) -> list[Record]:
    """The committed records of the cells that are wanted, and new ones for the others."""
    say = terminal.console(stderr=True).print
    kept, faults = committed.read(board=board)
    for fault in faults:
        say(f"Left out: {fault}")
    seeds = options.seeds if "seeds" in options.model_fields_set else _seeds(kept)
    baselines = options.method or ("designed",)
    if kept and kept[0].run.data != data:
        leaders = [row.records[0].run.method for row in standings(kept)[0].rows[:3]]
        baselines, kept = options.method or (*leaders, "source-only"), []
        say(
            "The committed board is from other images, features or weights, so these are run "
            f"again: {', '.join(dict.fromkeys(baselines))}."
        )
    wanted = _with(options, setting=[board.setting], method=[*methods, *baselines], seeds=seeds)
    planned = plan(wanted, lambda line: None)
    if wanted.set and len(methods) > 1:  # A variant may be set against the method's defaults.
        planned += plan(_with(wanted, method=methods[1:], set={}), lambda line: None)
    specs = [
        spec
        for spec in {(spec.run.board, spec.run.cell): spec for spec in planned}.values()
        if spec.run.board == board and (spec.run.source, spec.run.target) in pairs
    ]
    asked = {spec.run.method for spec in specs}
    cells = {
        run.cell: record
        for record in kept
        if ((run := record.run).source, run.target) in pairs and run.seed in seeds
        if run.method != name and (run.method in asked or not options.method)
    }
    lacking = [spec for spec in specs if spec.run.cell not in cells]
    say(f"Seeds {', '.join(map(str, seeds))}; {len(cells)} runs come from the committed board.")
    outcome = execute(lacking, options)
    needed = {find_method(method).name for method in methods}
    done = {record.run.cell for record in outcome.records}
    if any(spec.run.method in needed and spec.run.cell not in done for spec in lacking):
        outcome.complete()
    for failure in outcome.failures:  # A bystander that diverges need not hold up the verdict.
        say(f"Left out: {failure}")
    return [*cells.values(), *outcome.records]


def _report(ranked: Standings, name: str, rival: str | None, out: Path) -> list[Comparison]:
    ours = [row for row in ranked.rows if row.records[0].run.method == name]
    others = [row for row in ranked.rows if row not in ours and row.rank]
    if rival:
        others = [row for row in ranked.rows if row.records[0].run.method == rival]
        others = [row for row in others if row.name == rival] or others
    if not others:
        raise InputError(
            f"{rival or 'No other method'} {'cannot' if rival else 'can'} run on this board."
        )
    against, metric = others[0], ranked.metrics[0]
    found = [
        Comparison(ranked, row, against, Difference.between(row, against, metric))
        for row in ours
        if row is not against
    ]
    stem = out / "compare" / board_name(ranked.board) / file_name(name.partition(" (")[0])
    verdicts = [markdown(str(comparison)) + "\n" for comparison in found]
    write_text(Path(f"{stem}.md"), "\n".join([as_markdown(ranked), *verdicts]))
    write_text(Path(f"{stem}.tex"), PREAMBLE + as_latex(ranked))
    write_csv(Path(f"{stem}.csv"), as_frame(ranked))

    screen = terminal.console()
    screen.print(f"\n{PREAMBLE}{as_latex(ranked)}", end="")
    show(ranked, screen)
    screen.print("\n" + "\n\n".join(map(str, found)))
    terminal.console(stderr=True).print(f"\nThe table is in {stem}.tex, .md and .csv.")
    return found


def _saved(folder: Path) -> list[Record]:
    """The records of one row, as a row of its own."""
    records = [Record.parse(file.read_bytes(), file) for file in sorted(folder.rglob(RECORD))]
    if len({(it.run.board, it.run.row) for it in records}) != 1 or of_other_code(records):
        raise InputError(f"--against {folder} must hold one method's runs: <out>/<board>/<method>.")
    renamed = {"method": f"{records[0].run.row} (saved)", "variant": ""}
    return [it.model_copy(update={"run": it.run.model_copy(update=renamed)}) for it in records]


def _seeds(records: Sequence[Record]) -> tuple[int, ...]:
    """Those that most of the board's rows have."""
    rows = defaultdict(set)
    for record in records:
        rows[record.run.row].add(record.run.seed)
    usual = Counter(tuple(sorted(seeds)) for seeds in rows.values() if len(seeds) >= len(SEEDS))
    return usual.most_common(1)[0][0] if usual else SEEDS


def _by_board(specs: Sequence[RunSpec]) -> dict[Board, list[RunSpec]]:
    boards = defaultdict(list)
    for spec in specs:
        boards[spec.run.board].append(spec)
    return boards


def _with(options: Options, **changes: object) -> Options:
    return options.model_copy(update=changes)
