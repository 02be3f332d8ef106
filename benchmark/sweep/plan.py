"""Expand options into runs. Bad arguments are refused here, before any work starts."""

from collections.abc import Callable, Iterator
from itertools import permutations, product

from benchmark.options import Options
from benchmark.results.records import PROTOCOL_VERSION, Board, Run
from benchmark.sweep.code import code_fingerprint
from benchmark.sweep.datasets import open_datasets
from benchmark.sweep.feeds import Feed
from benchmark.sweep.run import RunJob
from benchmark.sweep.variants import Variant, budget_name, variants
from datamodules.dataset import Dataset
from datamodules.errors import InputError
from datamodules.hashing import fingerprint
from datamodules.settings import SETTINGS, Setting, find_setting
from datamodules.task import ROLES
from methods.core.registry import Reference, registered


def plan(options: Options, say: Callable[[str], None]) -> list[RunJob]:
    """Every run that was asked for and that its method can do."""
    names = SETTINGS if "all" in options.setting else options.setting
    rows = {setting: _rows(setting, options) for setting in map(find_setting, names)}
    methods = {variant.method for its in rows.values() for variant in its}
    _check_assignments(options, {method.name for method in methods})
    code = {method.name: code_fingerprint(method) for method in methods}
    if len(code) < len(methods):
        raise InputError("Two of the methods have the same name. Rename one of the classes.")

    datasets = list(open_datasets(options, say))
    for source, target in options.pairs:
        if not any((source, target) in _all_pairs(dataset) for dataset, _ in datasets):
            known = ", ".join(name for dataset, _ in datasets for name in dataset.domains)
            raise InputError(f"There is no pair {source}:{target}. Choose two domains of: {known}.")

    jobs, skipped = [], {}
    for (dataset, feed), setting in product(datasets, rows):
        for job in _board_jobs(dataset, feed, setting, rows[setting], code, options):
            if reason := job.variant.method.obstacle(job.task, options.track):
                where = f"{dataset.card.name} {setting.name}"
                skipped[f"Skipping {job.run.method} on {where}: {reason}."] = True
            else:
                jobs.append(job)
    for line in skipped:
        say(line)
    if not jobs:
        raise InputError("None of the methods can run. Choose others with --method.")
    return jobs


def _rows(setting: type[Setting], options: Options) -> list[Variant]:
    designed = [name for name, m in registered().items() if setting.name in m.designed_for]
    asked = [r for m in options.method for r in (registered() if m == "all" else [m])]
    references = dict.fromkeys(map(Reference.parse, asked or designed))
    return [variant for r in references for variant in variants(r, setting, options)]


def _check_assignments(options: Options, methods: set[str]) -> None:
    for key, values in options.set.items():
        if key.rpartition(".")[0] not in methods or not values:
            raise InputError(
                f"--set {key}: write method.option=value, for a method of this sweep "
                f"({', '.join(sorted(methods))})."
            )


def _all_pairs(dataset: Dataset) -> list[tuple[str, str]]:
    return list(permutations(dataset.domains, 2))


def _board_jobs(
    dataset: Dataset,
    feed: Feed,
    setting: type[Setting],
    rows: list[Variant],
    code: dict[str, str],
    options: Options,
) -> Iterator[RunJob]:
    split = setting.split(dataset.card, options.split)
    board = Board(
        setting=setting.name,
        dataset=dataset.card.name,
        split=split.name,
        track=options.track,
        backbone=feed.backbone,
        budget=budget_name(options),
    )
    data = fingerprint(dataset.fingerprint(), repr(split), feed.weights, feed.recipe)
    stores = {name: feed.store(domain) for name, domain in dataset.domains.items()}
    for source, target in _all_pairs(dataset):
        if options.pairs and (source, target) not in options.pairs:
            continue
        task, key = setting.pose(dataset, split, source, target)
        paths = fingerprint("\0".join(key.paths))
        its_stores = {role: stores[task[role].domain] for role in ROLES}
        for variant, seed in product(rows, options.seeds):
            method = variant.method
            run = Run(
                board=board,
                method=method.name,
                variant=variant.name,
                source=source,
                target=target,
                seed=seed,
                config=variant.resolved(),
                classes=split.counts,
                method_version=method.version,
                protocol_version=PROTOCOL_VERSION,
                weights=feed.weights,
                data=data,
                paths=paths,
                code=code[method.name],
            )
            yield RunJob(run, variant, setting, task, key, feed, its_stores, options.eager)
