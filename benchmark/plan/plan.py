"""Expand options into runs. Bad arguments are refused here, before any work starts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from pydantic_core import to_jsonable_python

from shiftbench.benchmark.plan.costs import usable_memory
from shiftbench.benchmark.plan.datasets import open_datasets
from shiftbench.benchmark.plan.fingerprint import Suite
from shiftbench.benchmark.plan.methods import FoundMethod, find_method
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.plan.variants import Variant, check_assignments, recorded_config, variants
from shiftbench.benchmark.results.records import Board, Run
from shiftbench.datamodules.errors import Inapplicable, InputError
from shiftbench.datamodules.hashing import fingerprint
from shiftbench.datamodules.opening import OpenedDataset, Say
from shiftbench.datamodules.protocol import PROTOCOL_VERSION
from shiftbench.datamodules.settings import SETTINGS, AnySetting, find_setting
from shiftbench.datamodules.task import Pair, Task
from shiftbench.methods.index import built_in
from shiftbench.sources import read_sources


def plan(options: Options, say: Say) -> list[RunSpec]:
    """Return every run that was asked for and can be done, and say why others are skipped."""
    names = SETTINGS if "all" in options.setting else options.setting
    by_setting = _methods(list(map(find_setting, names)), options.method)
    methods = {method.reference: method for group in by_setting.values() for method in group}
    check_assignments(options.set, {method.name for method in methods.values()})
    suite = Suite(read_sources())
    code = {method.name: reference.fingerprint(suite) for reference, method in methods.items()}
    if len(code) < len(methods):
        raise InputError("Two of the methods have the same name. Rename one of the classes.")

    datasets = open_datasets(options, say)
    if len({opened.dataset.card.name for opened in datasets}) < len(datasets):
        raise InputError("Two of the datasets have the same name. Rename one of the folders.")
    for pair in options.pairs:
        if not any(opened.find_pair(s, pair) for opened, s in product(datasets, by_setting)):
            known = ", ".join(name for opened in datasets for name in opened.dataset.domains)
            raise InputError(f"There is no pair {':'.join(pair)}. Choose two domains of: {known}.")

    specs: list[RunSpec] = []
    skipped: dict[str, set[str]] = defaultdict(set)

    def skip(what: str, why: str) -> None:
        skipped[why].add(what)

    for opened, setting in product(datasets, by_setting):
        specs += BoardPlan(opened, setting, options, code, skip).runs(by_setting[setting])
    lines = [f"Skipping {', '.join(sorted(what))} {why}" for why, what in skipped.items()]
    if not specs:
        raise InputError("\n  ".join(["Nothing can run.", *lines]))
    for line in lines:
        say(line)
    return specs


@dataclass(frozen=True)
class BoardPlan:
    """Plans the runs of one setting on one dataset."""

    opened: OpenedDataset
    setting: AnySetting
    options: Options
    code: Mapping[str, str]
    """The fingerprint of each method's code, by its name."""
    skip: Callable[[str, str], None]
    """Takes what is skipped, and where and why."""

    def runs(self, methods: Sequence[FoundMethod]) -> Iterator[RunSpec]:
        opened, setting, options = self.opened, self.setting, self.options
        card, backbone = opened.dataset.card, opened.source.backbone
        rows = [variant for method in methods for variant in self._variants(method)]
        configs = [recorded_config(row.values) for row in rows]
        try:
            split = setting.split(card, options.split)
        except Inapplicable as reason:
            self.skip(setting.name, f"on {card.name}: {reason}")
            return
        board = Board(
            setting=setting.name,
            dataset=card.name,
            split=split.name,
            track=options.track,
            backbone=backbone.tag,
            budget=f"{options.steps}-step" if options.steps else options.budget,
        )
        of_data, where = opened.fingerprint(split), f"{card.name} {setting.name}"
        for (source, target), seed in product(self._pairs(), options.seeds):
            try:
                data = opened.data_spec(setting, split, (source, target), seed)
            except Inapplicable as reason:
                self.skip(f"{source}→{target}", f"on {where}: {reason}")
                continue
            assert data.key is not None
            of_paths = fingerprint("\0".join(data.key.paths))
            for row, config in zip(rows, configs, strict=True):
                method = row.method.spec
                memory = method.memory(data.task, opened.source.width, row.values)
                if obstacle := self._obstacle(row, data.task, memory):
                    self.skip(method.name, f"on {where}: {obstacle}.")
                    continue
                run = Run(
                    board=board,
                    method=method.name,
                    variant=row.name,
                    source=source,
                    target=target,
                    seed=seed,
                    config=config,
                    classes=split.counts,
                    method_version=method.version,
                    protocol_version=PROTOCOL_VERSION,
                    weights=backbone.weights,
                    data=of_data,
                    paths=of_paths,
                    code=self.code[method.name],
                )
                yield RunSpec(
                    run=run,
                    method=row.method.reference,
                    is_solver=method.is_solver,
                    options=to_jsonable_python(row.changed) | self._steps(row.method),
                    data=data,
                    budget=options.budget,
                    eager=options.eager,
                    memory=memory,
                )

    def _steps(self, method: FoundMethod) -> dict[str, int]:
        steps = self.options.steps
        return {"steps": steps} if steps and not method.spec.is_solver else {}

    def _variants(self, method: FoundMethod) -> Iterator[Variant]:
        card, options = self.opened.dataset.card, self.options
        scale = self.setting.frozen_scale_on(card)
        defaults = method.spec.defaults(options.track, card.name, scale, options.budget)
        return variants(method, defaults | self._steps(method), options.set)

    def _obstacle(self, row: Variant, task: Task, memory: int) -> str | None:
        source, method = self.opened.source, row.method
        if method.reference.file and method.spec.own_obstacle:
            with method.reference.imported():  # It may import a helper.
                obstacle = method.spec.obstacle(task, source.track)
        else:
            obstacle = method.spec.obstacle(task, source.track)
        requirements = method.spec.requirements
        obstacle = obstacle or requirements.backbone_obstacle(task, source.backbone, source.width)
        return obstacle or self._too_big(row, task, memory)

    def _too_big(self, row: Variant, task: Task, needed: int) -> str | None:
        usable, method = usable_memory(), row.method.spec
        if needed <= usable:
            return None
        obstacle = f"it needs {needed / 1e9:,.0f} GB of memory, and may take {usable / 1e9:,.0f}"
        for most in (4000, 2000, 1000):
            if method.memory(task, self.opened.source.width, {"subsample": most}) <= usable:
                return f"{obstacle}. This variant fits: --set {method.name}.subsample={most}"
        return obstacle

    def _pairs(self) -> list[Pair]:
        card = self.opened.dataset.card
        asked = {self.opened.find_pair(self.setting, pair) for pair in self.options.pairs}
        wanted = asked or set(self.setting.usual_pairs(card))
        return [pair for pair in self.setting.all_pairs(card) if pair in wanted]


def _methods(
    settings: Sequence[AnySetting], asked: Sequence[str]
) -> dict[AnySetting, list[FoundMethod]]:
    """Return the methods that are to run in each setting."""
    every, by_setting = built_in(), {}
    for setting in settings:
        designed = [name for name, spec in every.items() if setting.name in spec.designed_for]
        groups = {"all": list(every), "designed": designed}
        names = [name for text in asked or ["designed"] for name in groups.get(text, [text])]
        found = (find_method(name, every) for name in names)
        by_setting[setting] = list({method.reference: method for method in found}.values())
    return by_setting
