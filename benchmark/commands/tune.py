"""`shiftbench tune`: choose among a method's options without target labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftbench.benchmark.launch.sweep import execute
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.tables import METRIC_NAMES, markdown_table, title
from shiftbench.benchmark.results.boards import Standings, standings
from shiftbench.benchmark.results.records import Board
from shiftbench.benchmark.results.runs_folder import RunsFolder, board_name
from shiftbench.benchmark.results.text import file_name, markdown
from shiftbench.datamodules.errors import InputError, choose
from shiftbench.datamodules.files import write_text
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.settings.base import generator
from shiftbench.datamodules.task import UNLABELLED, Ints

SELECTORS = {"ensv": "Agreement (EnsV)", "source": "Source validation"}
HELD_OUT = 0.2
WITHOUT_REJECTION = ("closed", "partial", "open-domain")


@dataclass(frozen=True)
class Choice:
    standings: Standings
    merits: dict[str, float]
    """By row, in per cent. No target label has a part in them."""

    @property
    def chosen(self) -> str:
        return max(self.merits, key=self.merits.__getitem__)

    @property
    def oracle(self) -> str:
        """The row that target labels would choose."""
        return self.standings.rows[0].name

    @property
    def gap(self) -> float:
        scores = {
            row.name: row.means[self.standings.metrics[0]].mean for row in self.standings.rows
        }
        return scores[self.oracle] - scores[self.chosen]


def tune(select: str, options: Options) -> list[Choice]:
    """One choice for each board, by the mean over its pairs and seeds."""
    heading = choose("way to select", select, SELECTORS)
    if len(options.method) != 1:
        raise InputError("Name the one method to tune with --method.")
    specs = plan(options, terminal.console(stderr=True).print)
    least = 3 if select == "ensv" else 2
    if len({spec.run.variant for spec in specs}) < least or len({j.run.method for j in specs}) > 1:
        example = f"--set {specs[0].run.method}.OPTION=1,2,3"
        raise InputError(f"--select {select} needs {least} or more variants, as in {example}.")
    validations = list(map(_on_held_out_source, specs)) if select == "source" else []
    records = execute(specs, options).complete()
    if validations:
        apart = options.model_copy(update={"out": options.out / "tune" / "source-validation"})
        merits = [record.scores.accuracy for record in execute(validations, apart).complete()]
    if options.dry_run:
        return []
    if not validations:
        merits = _agreements(specs, RunsFolder(options.out))

    by_row: dict[Board, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for spec, merit in zip(specs, merits, strict=True):
        by_row[spec.run.board][spec.run.row].append(merit)
    choices = [
        Choice(its, {row: fmean(values) for row, values in by_row[its.board].items()})
        for its in standings(records)
    ]
    for choice in choices:
        _report(choice, heading, options)
    return choices


def agreement(
    labels: Ints, confidence: NDArray[np.float64], rejected: NDArray[np.bool_], classes: int
) -> NDArray[np.float64]:
    """EnsV (Hu et al., NeurIPS 2024): how often each of C candidates agrees with their ensemble.

    The inputs are [C, N]. The paper averages whole distributions. A method gives only its class and
    its confidence, so the rest is spread evenly; an image that most candidates reject is unknown.
    """
    lead = confidence - (1 - confidence) / (classes - 1)
    support = np.stack([((labels == its) * lead).sum(0) for its in labels])
    ensemble = np.take_along_axis(labels, support.argmax(0)[None], 0)
    unknown = rejected.mean(0) > 0.5
    return 100 * np.where(unknown, rejected, ~rejected & (labels == ensemble)).mean(1)


def _agreements(specs: Sequence[RunSpec], folder: RunsFolder) -> list[float]:
    rivals = defaultdict(list)
    for spec in specs:
        rivals[spec.run.board, spec.run.source, spec.run.target, spec.run.seed].append(spec)
    merits: dict[int, float] = {}
    for (board, *_), its in rivals.items():
        frames = [pd.read_csv(folder.of(spec.run) / "predictions.csv") for spec in its]
        found = agreement(
            np.stack([np.load(folder.of(spec.run) / "closest.npy") for spec in its]),
            np.stack([frame.confidence for frame in frames]),
            np.stack([frame.rejected for frame in frames])
            & (board.setting not in WITHOUT_REJECTION),
            len(its[0].task.classes),
        )
        merits |= dict(zip(map(id, its), found.tolist(), strict=True))
    return [merits[id(spec)] for spec in specs]


def _on_held_out_source(spec: RunSpec) -> RunSpec:
    """The same run without a fifth of each class's source labels, and scored on those."""
    if spec.is_solver or spec.task.scored != ("target",):
        raise InputError("Source validation is for gradient methods, and not for weak. Use ensv.")
    run, source = spec.run, spec.task.source
    rng, labels = generator(run.seed, "validation"), source.labels.copy()
    for label in np.unique(labels[labels >= 0]):
        rows = rng.permutation(np.flatnonzero(labels == label))
        labels[rows[: min(len(rows) - 1, int(np.ceil(HELD_OUT * len(rows))))]] = UNLABELLED
    task = replace(spec.task, source=replace(source, labels=labels), scored=("source",))
    held = task.source.unlabelled
    paths = tuple(spec.data.stores[source.domain].paths[image] for image in source.images[held])
    board = {"setting": "closed", "split": f"{run.board.setting}-{run.board.split}"}
    run = run.model_copy(update={"board": run.board.model_copy(update=board)})
    key = AnswerKey(task.classes, paths, source.labels[held])
    return replace(spec, run=run, data=replace(spec.data, task=task, key=key))


def _report(choice: Choice, heading: str, options: Options) -> None:
    board, metric = choice.standings, choice.standings.metrics[0]
    scores = {row.name: str(row.means[metric]) for row in board.rows}
    header = ["Variant", heading, f"{METRIC_NAMES[metric]} (not used)"]
    merits = sorted(choice.merits.items(), key=lambda item: -item[1])
    rows = [[name, f"{merit:.2f}", scores[name]] for name, merit in merits]
    lines = [
        f"Chosen without target labels: {choice.chosen}, which scores {scores[choice.chosen]}.",
        f"Oracle, by target labels and not a result: {choice.oracle}. The gap is {choice.gap:.1f}.",
    ]
    method = board.rows[0].records[0].run.method
    parts = [f"## {markdown(title(board))}", markdown_table(header, rows, 0), *map(markdown, lines)]
    file = options.out / "tune" / board_name(board.board) / f"{file_name(method)}.md"
    write_text(file, "\n\n".join(parts) + "\n")
    screen = terminal.console()
    screen.print(f"\n{title(board)}", style="bold")
    terminal.print_table(screen, header, rows)
    screen.print("", *lines, sep="\n")
