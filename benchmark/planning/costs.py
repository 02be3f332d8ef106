"""Estimates of a run's time, memory and disk, which order the runs and size Slurm's jobs."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from benchmark.results.records import Record, Run
from benchmark.running.run import RunJob
from datamodules.rows import RESIDENT_BYTES
from methods.parts.backbones import SMALL_CNN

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

    def seconds(self, job: RunJob) -> float:
        run = job.run
        rate = next((self.rates[it] for it in _likenesses(run) if it in self.rates), None)
        return _work(run, len(job.key.paths)) * (rate or self._guess(run))

    def _guess(self, run: Run) -> float:
        if run.board.track == "frozen":
            return 0.001
        return 0.005 if run.board.backbone == SMALL_CNN else 0.05 if self.on_gpu else 3.4


def memory(job: RunJob) -> int:
    """Of one process, in bytes."""
    sides = job.task.source, job.task.target
    inputs = sum(min(RESIDENT_BYTES, job.feed.row_bytes * len(side)) for side in sides)
    return WORKER_BYTES + max(job.memory, inputs) + FINETUNING_BYTES * trains_a_backbone(job)


def disk(job: RunJob, checkpoint: bool) -> int:
    """What the run leaves in `--out`, in bytes."""
    predictions = sum(map(len, job.key.paths)) + 44 * len(job.key.paths)
    return 12_000 + predictions + CHECKPOINT_BYTES * (checkpoint and trains_a_backbone(job))


def trains_a_backbone(job: RunJob) -> bool:
    return job.run.board.track == "finetune" and job.run.board.backbone != SMALL_CNN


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
