"""A card for each method, from its code and the committed records."""

import ast
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

from shiftbench.benchmark.report.leaderboard.published import Published, problem_of, published
from shiftbench.benchmark.report.tables import METRIC_NAMES, markdown_table
from shiftbench.benchmark.results.boards import Standings
from shiftbench.methods import GradientMethod, Method, Recipe
from shiftbench.methods.registry import registered

ROOT = Path(__file__).parents[1].resolve()
HEADING = """# Method cards

`make leaderboard` writes this page from each method's code and the committed records. Our figures
are means over all pairs. Published ones are in brackets and were not run here; their sources are in
[published.csv](../leaderboards/published.csv). A recipe is for fine-tuning, and lists what differs
from [DANCE's](methods.md#tracks-and-recipes).
"""


def as_page(boards: Sequence[Standings]) -> str:
    cards = [_card(method, boards) for _, method in sorted(registered().items())]
    return "\n\n".join([HEADING.strip(), *cards]) + "\n"


def _card(method: type[Method], boards: Sequence[Standings]) -> str:
    file = Path(inspect.getfile(method)).resolve().relative_to(ROOT).as_posix()
    parts = [f"## {method.name}", inspect.getdoc(method) or ""]
    parts.append(f"Designed for {', '.join(method.designed_for)}. Code: [{file}](../{file}).")
    if issubclass(method, GradientMethod):
        recipe = asdict(method.finetune_recipe).items() - asdict(Recipe()).items()
        own = [
            f"On {name}: {_listed(values.items())}."
            for name, values in method.dataset_defaults.items()
        ]
        parts.append(" ".join([f"Recipe: {_listed(recipe) or 'the same'}.", *own]))
    notes = _notes(method.Config)
    options = [
        [name, str(value), notes.get(name, "")] for name, value in asdict(method.Config()).items()
    ]
    parts.append(markdown_table(["Option", "Default", "Meaning"], options, 0, 1, 2))
    if figures := list(_figures(method, boards)):
        header = ["Board", "Measure", "Ours", "Gain on source-only", "Published"]
        parts.append(markdown_table(header, figures, 0, 1, 4))
    return "\n\n".join(parts)


def _listed(values: Iterable[tuple[str, object]]) -> str:
    return ", ".join(f"`{name}={value}`" for name, value in sorted(values))


def _notes(config: type) -> dict[str, str]:
    """The docstring under each field, which Python itself does not keep."""
    notes = {}
    for base in reversed(config.__mro__[:-1]):
        try:
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        except OSError:  # A preset's Config has no source, and no fields of its own.
            continue
        assert isinstance(definition, ast.ClassDef)
        for field, after in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                notes[ast.unparse(field.target)] = " ".join(ast.literal_eval(after.value).split())
    return notes


def _citation(row: Published, metric: str) -> str:
    oracle = ", best epoch by target labels" * (row.selected == "yes")
    return f"({row.means[metric]:.1f}, {row.track}{oracle})"


def _figures(method: type[Method], boards: Sequence[Standings]) -> Iterator[list[str]]:
    for table in boards:
        board, headline = table.board, table.metrics[0]
        means = {row.name: row.means[headline] for row in table.rows if row.means}
        if board.dataset == "digits" or method.name not in means:
            continue
        ours, control = means[method.name], means.get("source-only")
        cell = problem_of(board.dataset, board.setting, board.split), board.backbone, method.name
        same = [row for row in published() if (row.problem, row.backbone, row.method) == cell]
        theirs = dict.fromkeys(_citation(row, headline) for row in same if headline in row.means)
        yield [
            f"{board.dataset} {board.setting} ({board.split}), {board.track} {board.backbone}",
            METRIC_NAMES[headline],
            str(ours),
            f"{ours.mean - control.mean:+.1f}" if control and control is not ours else "–",
            " ".join(theirs) or "–",
        ]
