"""Made-up records."""

from pathlib import Path

from shiftbench.benchmark.results.records import Record

FORMAT_1 = (Path(__file__).parent / "benchmark" / "record-format-1.json").read_bytes()
"""Written by the first release. Never regenerate it: later releases must still open it."""
BASE = Record.parse(FORMAT_1, "fixture")


def record(method, pair, seed, h_score, **board):
    run = {"method": method, "source": pair[0], "target": pair[1], "seed": seed}
    run["board"] = BASE.run.board.model_copy(update=board)
    scores = BASE.scores.model_copy(update={"h_score": float(h_score)})
    return BASE.model_copy(update={"run": BASE.run.model_copy(update=run), "scores": scores})
