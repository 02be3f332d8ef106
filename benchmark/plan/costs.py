"""Estimates of a run's time, memory and disk, which order the runs and size Slurm's jobs."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from statistics import median

from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.results.records import Record, Run
from shiftbench.datamodules.features.backbone_spec import SMALL_CNN
from shiftbench.datamodules.limits import IN_MEMORY_BYTES

WORKER_BYTES = 10**9
"""What a worker takes before it has any data."""
FINETUNING_BYTES = 6 * 10**9
"""A ResNet-50's activations, gradients and momentum, at 72 images a step in float32."""
CHECKPOINT_BYTES = 2 * 10**8
"""A ResNet-50 and its momentum."""


class Timings:
    """Scales the time of the most similar records, by steps or, for a solver, by images."""

    def __init__(self, records: Iterable[Record], on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        rates = defaultdict(list)
        for record in records:
            run, counts = record.run, record.counts
            rate = record.seconds / _work(run, sum(counts.images) + counts.unknown_images)
            for likeness in _likenesses(run):
                rates[likeness].append(rate)
        self.rates = {likeness: median(its) for likeness, its in rates.items()}

    def seconds(self, spec: RunSpec) -> float:
        run = spec.run
        rate = next((self.rates[it] for it in _likenesses(run) if it in self.rates), None)
        return _work(run, len(spec.key.paths)) * (rate or self._guess(run))

    def _guess(self, run: Run) -> float:
        if run.board.track == "frozen":
            return 0.001
        return 0.005 if run.board.backbone == SMALL_CNN else 0.05 if self.on_gpu else 3.4


@cache
def usable_memory() -> int:
    """The bytes that runs may take together: most of the machine's, or of its container's."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdecimal():
        total = min(total, int(text))
    return int(0.8 * total)


def memory(spec: RunSpec) -> int:
    """Of one process, in bytes."""
    sides = spec.task.source, spec.task.target
    inputs = sum(min(IN_MEMORY_BYTES, spec.data.source.row_bytes * len(side)) for side in sides)
    return WORKER_BYTES + max(spec.memory, inputs) + FINETUNING_BYTES * trains_a_backbone(spec)


def disk(spec: RunSpec, checkpoint: bool) -> int:
    """What the run leaves in `--out`, in bytes."""
    predictions = sum(map(len, spec.key.paths)) + 44 * len(spec.key.paths)
    return 12_000 + predictions + CHECKPOINT_BYTES * (checkpoint and trains_a_backbone(spec))


def trains_a_backbone(spec: RunSpec) -> bool:
    return spec.run.board.track == "finetune" and spec.run.board.backbone != SMALL_CNN


def _work(run: Run, images: int) -> int:
    steps = run.config.get("steps")
    return steps if isinstance(steps, int) else images


def _likenesses(run: Run) -> list[tuple[object, ...]]:
    """From the closest to the loosest."""
    board = run.board
    kind = board.track, board.track == "frozen" or board.backbone, "steps" in run.config
    method = (*kind, run.method)
    task = (*method, board.dataset, board.backbone, board.setting)
    return [(*task, run.source, run.target), task, method, kind]
