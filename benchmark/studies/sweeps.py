"""The studies that are made of ordinary runs, which they share with `bench`."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from shiftbench.benchmark.launch.sweep import execute
from shiftbench.benchmark.plan.datasets import open_datasets
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.study import Findings
from shiftbench.benchmark.report.tables import METRIC_NAMES
from shiftbench.benchmark.results.boards import board_metrics
from shiftbench.benchmark.results.records import Record, Run
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import write_text
from shiftbench.datamodules.settings import OpenSetting, UniversalSetting, find_setting
from shiftbench.methods.index import built_in

FOUR_SETTINGS = ("closed", "partial", "open", "universal")
SHIFT_WITHOUT = (
    ("centring", 0),
    ("centring", 1),
    ("shrinkage", None),
    ("neighbours", 0),
    ("rounds", 0),
    ("decoys", False),
)


def ablation(options: Options) -> Iterator[Findings]:
    """DANCE or `shift` without each of its parts, or in open-domain UODTN's three forms."""
    if options.method not in ((), ("shift",)):
        raise InputError("This study chooses its own methods. Drop --method, or name shift.")
    if options.method:
        changes = [{}, *({f"shift.{name}": [value]} for name, value in SHIFT_WITHOUT)]
        records = [it for change in changes for it in _run(options, set=options.set | change)]

        def row(record: Record) -> str:
            return record.run.row
    elif one_setting(options) == "open-domain":
        records = _run(options, method=("zgcn", "uodtn-lb", "uodtn-lb-sgmd", "uodtn"))
        names = {"uodtn-lb": "lb", "uodtn-lb-sgmd": "lb+sgmd", "uodtn": "lb+sgmd+gcn"}

        def row(record: Record) -> str:
            return names.get(record.run.method, record.run.method)
    else:
        grid: dict[str, list[Any]] = {"dance.clustering": [0.05, 0], "dance.separation": [0.05, 0]}
        if options.track == "frozen":  # Clustering is inert unless the features can move.
            grid["dance.adapter"] = [True]
        records = _run(options, method=("dance",), set=grid | options.set)

        def row(record: Record) -> str:
            off = [loss for loss in ("clustering", "separation") if not record.run.config[loss]]
            others = [
                o
                for o in record.run.variant.split(",")
                if f"dance.{o.partition('=')[0]}" in options.set
            ]
            return " ".join(["dance", *([f"without {' or '.join(off)}"] if off else []), *others])

    lines = [
        _line(record, row(record), METRIC_NAMES[metric], metric)
        for record in records
        for metric in board_metrics(record.run.board)
    ]
    yield from findings("Ablation", "Scores", lines, "setting", "split")


def openness(options: Options) -> Iterator[Findings]:
    """The split's known classes, with ever more of the dataset's other classes as unknown."""
    setting = find_setting(one_setting(options))
    if not issubclass(setting, OpenSetting | UniversalSetting):
        raise InputError("Openness is studied in the open or the universal setting.")
    datasets = open_datasets(options, lambda line: None)
    if len(datasets) > 1:
        raise InputError("This study takes one --dataset.")
    dataset = datasets[0].dataset
    split, lines = setting.split(dataset.card, options.split), []
    others = sorted(set(dataset.card.classes) - set(split.in_source + split.target_private))
    unknown = [*split.target_private, *others]
    for count in np.unique(np.linspace(1, len(unknown), 5).round().astype(int)).tolist():
        parts = {part: getattr(split, part) for part in split.PARTS}
        parts |= {"target_private": unknown[:count], "target_labels": split.target_labels}
        file = options.out / "studies" / "openness" / f"{split.name}-{count}-unknown.toml"
        parts |= {f"source_images.{json.dumps(d)}": n for d, n in split.source_images.items()}
        write_text(
            file, "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in parts.items())
        )
        methods = options.method or ("source-only", "dance", "ovanet")
        records = _run(options, split=str(file), method=methods)
        lines += [_line(r, r.run.row, count, "h_score") | {"split": split.name} for r in records]
    yield from findings("Openness", "H-score", lines, "setting", "split", along="Unknown classes")


def universal(options: Options) -> Iterator[Findings]:
    """DANCE's universal comparison: each method in all four settings, with the same options."""
    deep = [
        name
        for name, method in built_in().items()
        if not method.is_solver and set(method.designed_for) & set(FOUR_SETTINGS)
    ]
    records = _run(
        options, setting=FOUR_SETTINGS, method=("source-only", *(options.method or deep))
    )
    lines = [
        _line(r, r.run.row, r.run.board.setting, board_metrics(r.run.board)[0]) for r in records
    ]
    measure = "Accuracy in closed and partial, H-score in open and universal"
    yield from findings("Universal comparison", measure, lines, baseline="source-only")


def one_setting(options: Options) -> str:
    if len(options.setting) > 1 or "all" in options.setting:
        raise InputError("This study takes one --setting.")
    return find_setting(options.setting[0]).name


def findings(
    title: str, measure: str, lines: list[dict[str, Any]], *fixed: str, **form: str
) -> Iterator[Findings]:
    """One for each dataset, and for each value of the other `fixed` parts of a board."""
    keys = ["dataset", *fixed, "track", "backbone", "budget"]
    for name, values in pd.DataFrame(lines).groupby(keys):
        parts = tuple(map(str, name))
        yield Findings(f"{title}: {', '.join(parts)}", measure, values, parts, **form)


def _run(options: Options, **changes: Any) -> list[Record]:
    options = options.model_copy(update=changes)
    return execute(plan(options, terminal.console(stderr=True).print), options).complete()


def _line(record: Record, row: str, column: object, metric: str) -> dict[str, Any]:
    return line(record.run, row, column, getattr(record.scores, metric))


def line(run: Run, row: str, column: object, value: float) -> dict[str, Any]:
    cell = {"source": run.source, "target": run.target, "seed": run.seed}
    return dict(run.board) | cell | {"row": row, "column": column, "value": value}
