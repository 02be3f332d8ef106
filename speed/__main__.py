"""Print each timing beside its baseline. It needs Office-31 in the data folder."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
import torch.nn.functional as F

from benchmark import InputError
from benchmark.options import Options
from benchmark.results.records import Record
from benchmark.results.scoring import score
from benchmark.sweep.feeds import FromImages
from benchmark.sweep.hardware import device_name, local_device, threads
from benchmark.sweep.plan import plan
from benchmark.sweep.prepare import missing_shards
from benchmark.sweep.run import RunJob
from datamodules.task import ROLES, Role
from methods import reject_by_entropy
from speed import plain

T = TypeVar("T")


@dataclass(frozen=True)
class Timing:
    work: str
    unit: str
    ours: float
    baseline: float | None = None
    check: str = ""
    """Evidence that both did the same work."""

    def __str__(self) -> str:
        plain = (
            f"{self.baseline:.2f} | {self.baseline / self.ours:.1f}×" if self.baseline else "– | –"
        )
        return f"| {self.work} | {self.unit} | {self.ours:.2f} | {plain} | {self.check} |"


def timed(work: Callable[[], T], clock: Callable[[], float] = time.perf_counter) -> tuple[float, T]:
    start = clock()
    result = work()
    return clock() - start, result


def ready_jobs(**options: Any) -> list[RunJob]:
    jobs = plan(Options.parse(dataset="office31", method="dance", **options), print)
    for shard in missing_shards(jobs):
        shard(ignore)
    return jobs


def ignore(share: float) -> None:
    pass


def files(job: RunJob, role: Role) -> list[Path]:
    assert isinstance(job.feed, FromImages)
    return [job.feed.folder / job.stores[role].paths[image] for image in job.task[role].images]


def h_score(record: Record) -> float:
    return record.scores.h_score or 0.0


def frozen_dance() -> Iterator[Timing]:
    ours, theirs = [], []
    for job in ready_jobs(setting="universal"):
        record, _ = job(ignore)
        ours.append((record.execution.cpu_seconds, h_score(record)))
        theirs.append(plain_frozen_dance(job))
    (seconds, h), (plain_seconds, plain_h) = (
        map(fmean, zip(*x, strict=True)) for x in (ours, theirs)
    )
    check = f"H-score {h:.1f}, plain {plain_h:.1f}"
    yield Timing("Frozen DANCE, mean of six pairs", "CPU s", seconds, plain_seconds, check)


def plain_frozen_dance(job: RunJob) -> tuple[float, float]:
    source, target = (torch.from_numpy(job.stores[r].read(job.task[r].images)) for r in ROLES)
    labels = torch.tensor(job.task.source.labels)
    torch.manual_seed(0)
    with threads(1):
        seconds, logits = timed(
            lambda: plain.frozen_dance(source, labels, target, 5000), time.process_time
        )
    return seconds, score(reject_by_entropy(logits), job.key).scores.h_score or 0.0


def extraction() -> Iterator[Timing]:
    [job] = ready_jobs(pairs="amazon:webcam")
    assert isinstance(job.feed, FromImages)
    paths = job.stores["target"].shards[0].paths
    images = [job.feed.folder / path for path in paths]
    model = plain.network().to(local_device())
    job.feed.compute(paths[:8]), plain.extract(model, images[:32])  # Load and warm up.
    seconds, ours = timed(lambda: job.feed.compute(paths))
    plain_seconds, theirs = timed(lambda: plain.extract(model, images))
    check = f"least cosine {F.cosine_similarity(torch.from_numpy(ours), theirs).min():.4f}"
    per_image = 1000 / len(paths)
    yield Timing(
        "ResNet-50 features", "ms an image", seconds * per_image, plain_seconds * per_image, check
    )


def finetuning() -> Iterator[Timing]:
    if not torch.cuda.is_available():
        return
    pairs = "amazon:webcam,webcam:amazon,amazon:dslr"
    for job in ready_jobs(track="finetune", steps=300, pairs=pairs):
        record, _ = job(ignore)
        labels = torch.tensor(job.task.source.labels)
        baseline = plain.finetune_dance_ms(files(job, "source"), labels, files(job, "target"))
        work = f"Fine-tuning DANCE, {job.run.source}→{job.run.target}"
        yield Timing(work, "ms a step", record.execution.ms_per_step or 0.0, baseline)


def command_line() -> Iterator[Timing]:
    def seconds(*arguments: str) -> float:
        command = [str(Path(sys.executable).with_name("shiftbench")), *arguments]
        return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]

    yield Timing("`shiftbench --help`", "s", min(seconds("--help") for _ in range(3)))
    with TemporaryDirectory() as out:
        sweep = "bench", "--dataset", "office31", "--method", "source-only,dance", "--out", out
        yield Timing("Twelve runs on cached features", "s", seconds(*sweep))
        yield Timing("The same sweep, with nothing left to do", "s", seconds(*sweep))


def main() -> None:
    cores = torch.get_num_threads()
    print(f"{device_name(local_device())}, {cores} cores, torch {torch.__version__}\n")
    print("| Work | Unit | shiftbench | Plain | Ratio | Check |\n|:--|:--|--:|--:|--:|:--|")
    for measure in (frozen_dance, extraction, finetuning, command_line):
        for timing in measure():
            print(timing, flush=True)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}")
