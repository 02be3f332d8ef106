"""Our figures beside the comparable ones of others."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shiftbench.benchmark.report.leaderboard.published import Published, problem_of, published
from shiftbench.benchmark.report.tables import METRIC_NAMES, markdown_table
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import Figure, Standings

HEADING = """# Reproduction

`make leaderboard` writes this page. It has each figure of ours for which there is another on the
same split, track and backbone. A difference is beyond seed noise if it exceeds both our 95%
interval and half a point; those have a numbered cause.

Published fine-tuning figures are not here, as we have none to set beside them. They are on the
[leaderboards](../leaderboards/README.md), with all sources.
"""
LEAST_NOISE = 0.5


@dataclass(frozen=True)
class Match:
    table: Standings
    theirs: Published
    pairs: str
    ours: Figure
    value: float

    @property
    def beyond_noise(self) -> bool:
        return abs(self.ours.mean - self.value) > max(LEAST_NOISE, self.ours.interval or 0)


def as_page(boards: Sequence[Standings]) -> str:
    facts = tomllib.loads((committed.FOLDER / "reproduction.toml").read_text("utf-8"))
    rows, causes = [], facts["causes"]
    for match in _matches(boards, [*published(), *map(_of_official_code, facts["official"])]):
        board, method = match.table.board, match.theirs.method
        network = board.backbone.partition(".")[0]
        names = {method, *dict(board).values()}
        fitting = (
            str(i) for i, it in enumerate(causes, 1) if any(names >= set(k) for k in it["of"])
        )
        rows.append(
            [
                f"{board.dataset} {board.setting} ({board.split}), {network}",
                method,
                f"{METRIC_NAMES[match.table.metrics[0]]}, {match.pairs}",
                str(match.ours),
                f"{match.value:.1f}",
                f"{match.ours.mean - match.value:+z.1f}",
                re.split("[@:]", match.theirs.source)[0],
                next(fitting, "unexplained") if match.beyond_noise else "–",
            ]
        )
    header = ["Board", "Method", "Measure", "Ours", "Theirs", "Difference", "Source", "Cause"]
    notes = "\n".join(f"{i}. {it['text'].strip()}" for i, it in enumerate(causes, 1))
    parts = markdown_table(header, rows, 0, 1, 2, 6), f"## Causes\n\n{notes}", facts["closing"]
    return "\n\n".join([HEADING.strip(), *parts])


def _of_official_code(facts: dict[str, Any]) -> Published:
    problem = problem_of("office31", facts["setting"], "dance")
    row = Published(problem, "frozen", "resnet50.tv_in1k", facts["method"], "no", facts["source"])
    row.means.update({"h_score": facts["mean"]} if "mean" in facts else {})
    row.cells["h_score"] = {(s, t): value for s, t, value in facts.get("pairs", ())}
    return row


def _matches(boards: Sequence[Standings], others: Sequence[Published]) -> Iterator[Match]:
    """The mean over pairs, or the pairs themselves where a source has only some."""
    for table in boards:
        board, metric = table.board, table.metrics[0]
        place = problem_of(board.dataset, board.setting, board.split), board.track, board.backbone
        rows = {row.name: row for row in table.rows if row.rank and board.budget == "paper"}
        for theirs in others:
            if (theirs.problem, theirs.track, theirs.backbone) == place and theirs.method in rows:
                row = rows[theirs.method]
                if metric in theirs.means:
                    yield Match(table, theirs, "mean", row.means[metric], theirs.means[metric])
                    continue
                for pair, value in theirs.cells.get(metric, {}).items():
                    yield Match(table, theirs, "→".join(pair), row.cells[pair], value)
