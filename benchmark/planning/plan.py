"""Expand options into runs. Bad arguments are refused here, before any work starts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, permutations, product

from benchmark.options import Options
from benchmark.planning.code import code_fingerprint
from benchmark.planning.datasets import open_datasets
from benchmark.planning.feeds import Feed
from benchmark.planning.variants import Variant, budget_name, variants
from benchmark.results.records import PROTOCOL_VERSION, Board, Run
from benchmark.running.run import RunJob
from benchmark.sweep.hardware import usable_memory
from datamodules.datasets.dataset import Dataset
from datamodules.errors import Inapplicable, InputError
from datamodules.hashing import fingerprint
from datamodules.names import Names
from datamodules.settings import SETTINGS, AnySetting, find_setting
from datamodules.task import Task
from methods.core.registry import Reference, registered


def plan(options: Options, say: Callable[[str], None]) -> list[RunJob]:
    """Every run that was asked for and can be done. Each reason to skip some takes one line."""
    names = SETTINGS if "all" in options.setting else options.setting
    references = {setting: _references(setting, options) for setting in map(find_setting, names)}
    methods = {reference.load() for its in references.values() for reference in its}
    check_assignments(options, {method.name for method in methods})
    code = {method.name: code_fingerprint(method) for method in methods}
    if len(code) < len(methods):
        raise InputError("Two of the methods have the same name. Rename one of the classes.")

    datasets = list(open_datasets(options, say))
    if len({dataset.card.name for dataset, _ in datasets}) < len(datasets):
        raise InputError("Two of the datasets have the same name. Rename one of the folders.")
    for pair in options.pairs:
        if not any(_respell(dataset, pair) for dataset, _ in datasets):
            known = ", ".join(name for dataset, _ in datasets for name in dataset.domains)
            raise InputError(f"There is no pair {':'.join(pair)}. Choose two domains of: {known}.")

    jobs: list[RunJob] = []
    skipped: dict[str, set[str]] = defaultdict(set)

    def skip(what: str, why: str) -> None:
        skipped[why].add(what)

    for (dataset, feed), setting in product(datasets, references):
        scale = setting.frozen_scale * dataset.card.frozen_scale
        rows = [
            row
            for each in references[setting]
            for row in variants(each, dataset.card, scale, options)
        ]
        jobs += BoardPlan(dataset, feed, setting, options, code, skip).jobs(rows)
    lines = [f"Skipping {', '.join(sorted(what))} {why}" for why, what in skipped.items()]
    if not jobs:
        raise InputError("\n  ".join(["Nothing can run.", *lines]))
    for line in lines:
        say(line)
    return jobs


@dataclass(frozen=True)
class BoardPlan:
    dataset: Dataset
    feed: Feed
    setting: AnySetting
    options: Options
    code: Mapping[str, str]
    skip: Callable[[str, str], None]
    """Takes what is skipped, and where and why."""

    def jobs(self, rows: list[Variant]) -> Iterator[RunJob]:
        dataset, setting, options = self.dataset, self.setting, self.options
        where = f"{dataset.card.name} {setting.name}"
        try:
            split = setting.split(dataset.card, options.split)
        except Inapplicable as reason:
            self.skip(setting.name, f"on {dataset.card.name}: {reason}")
            return
        board = Board(
            setting=setting.name,
            dataset=dataset.card.name,
            split=split.name,
            track=options.track,
            backbone=self.feed.spec.tag,
            budget=budget_name(options),
        )
        data = fingerprint(
            dataset.fingerprint(), repr(split), self.feed.spec.weights, self.feed.recipe
        )
        stores = {name: self.feed.store(domain) for name, domain in dataset.domains.items()}
        for (source, target), seed in product(self._pairs(), options.seeds):
            try:
                task, key = setting.pose(dataset, split, source, target, seed)
            except Inapplicable as reason:
                self.skip(f"{source}→{target}", f"on {where}: {reason}")
                continue
            its_stores = {name: stores[name] for name in (source, target)}
            paths = fingerprint("\0".join(key.paths))
            for row in rows:
                memory = row.memory(task, self.feed.width)
                if obstacle := self._obstacle(row, task, memory):
                    self.skip(row.method.name, f"on {where}: {obstacle}.")
                    continue
                run = Run(
                    board=board,
                    method=row.method.name,
                    variant=row.name,
                    source=source,
                    target=target,
                    seed=seed,
                    config=row.resolved(),
                    classes=split.counts,
                    method_version=row.method.version,
                    protocol_version=PROTOCOL_VERSION,
                    weights=self.feed.spec.weights,
                    data=data,
                    paths=paths,
                    code=self.code[row.method.name],
                )
                yield RunJob(
                    run, row, setting, task, key, self.feed, its_stores, options.eager, memory
                )

    def _obstacle(self, row: Variant, task: Task, memory: int) -> str | None:
        if obstacle := row.method.obstacle(task, self.options.track):
            return obstacle
        if row.method.needs_imagenet_head(task) and not self.feed.spec.has_imagenet_head:
            return f"they learn from a backbone's ImageNet head, and {self.feed.spec.tag} has none"
        if row.method.needs_imagenet_head(task) and self.feed.width != self.feed.spec.width:
            return f"they need the {self.feed.spec.width} features that its ImageNet head reads"
        return self._too_big(row, task, memory)

    def _too_big(self, row: Variant, task: Task, needed: int) -> str | None:
        usable = usable_memory()
        if needed <= usable:
            return None
        obstacle = f"it needs {needed / 1e9:,.0f} GB of memory, and may take {usable / 1e9:,.0f}"
        for most in (4000, 2000, 1000) if "subsample" in row.config else ():
            smaller = replace(row, config=row.config | {"subsample": most})
            if smaller.memory(task, self.feed.width) <= usable:
                return f"{obstacle}. This variant fits: --set {row.method.name}.subsample={most}"
        return obstacle

    def _pairs(self) -> list[tuple[str, str]]:
        every = combinations if self.setting.symmetric else permutations
        pairs = list(every(self.dataset.domains, 2))
        asked = {_respell(self.dataset, pair) for pair in self.options.pairs}
        wanted = asked or set(self.dataset.card.pairs or pairs)
        return [p for p in pairs if p in wanted or (self.setting.symmetric and p[::-1] in wanted)]


def _references(setting: AnySetting, options: Options) -> list[Reference]:
    designed = [name for name, m in registered().items() if setting.name in m.designed_for]
    groups = {"all": list(registered()), "designed": designed}
    asked = [name for method in options.method for name in groups.get(method, [method])]
    return list(dict.fromkeys(map(Reference.parse, asked or designed)))


def check_assignments(options: Options, methods: set[str]) -> None:
    for key, values in options.set.items():
        if key.rpartition(".")[0] not in methods or not values:
            raise InputError(
                f"--set {key}: write method.option=value, for a method of this sweep "
                f"({', '.join(sorted(methods))})."
            )


def _respell(dataset: Dataset, pair: tuple[str, str]) -> tuple[str, str] | None:
    source, target = map(Names(dataset.domains).find, pair)
    return (source, target) if source and target and source != target else None
