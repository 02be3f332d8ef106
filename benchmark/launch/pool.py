"""Long-lived processes that take one job at a time, alone or as the ranks of one run."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from shiftbench.benchmark.launch.messages import Done, Failed, J, Job
from shiftbench.benchmark.launch.processes import IDLE, Worker
from shiftbench.benchmark.launch.slots import GroupSlots
from shiftbench.datamodules.errors import InputError


class ProcessGroup:
    """The workers that do one job together. Each gets the job, and the first's result counts."""

    def __init__(self, slots: GroupSlots) -> None:
        self.slots = slots
        self.scratch = TemporaryDirectory(prefix="shiftbench-")
        store_file = slots[0].store_file or Path(self.scratch.name, "ranks")
        self.workers = [Worker(slot.gpus) if slot.gpus else IDLE.take() for slot in slots]
        for worker, slot in zip(self.workers, slots, strict=True):
            worker.set_up(replace(slot, store_file=store_file))
        self.results: dict[Worker, Done] = {}
        self.is_busy = False

    @property
    def can_go_on(self) -> bool:
        """Whether it is a lone, living worker on the CPU. A failure may spoil a GPU or a rank."""
        slot = self.slots[0]
        return slot.world_size == 1 and not slot.gpus and self.workers[0].process.poll() is None

    def send(self, job: Job) -> None:
        self.results = {}
        self.is_busy = True
        for worker in self.workers:
            worker.send(job)

    def receive(self, ready: Sequence[object]) -> float | Done | Failed | None:
        """Return the news from those pipes: progress, the end of the job, or none."""
        messages = {worker: worker.receive() for worker in self.workers if worker.pipe in ready}
        self.results |= {worker: m for worker, m in messages.items() if isinstance(m, Done)}
        for message in messages.values():
            if isinstance(message, InputError):
                raise message
        if failures := [message for message in messages.values() if isinstance(message, Failed)]:
            self.is_busy = False
            # Report the rank that crashed, which has no log. The others' errors follow from it.
            return min(failures, key=lambda failure: bool(failure.log))
        if len(self.results) == len(self.workers):
            self.is_busy = False
            return self.results[self.workers[0]]
        return next((message for message in messages.values() if isinstance(message, float)), None)

    def stop(self, keep: bool = False) -> None:
        """Stop the workers. With `keep`, a lone one that is idle on the CPU awaits another pool."""
        for worker in self.workers:
            if keep and self.can_go_on and not self.is_busy:
                IDLE.put(worker)
            else:
                worker.stop()
        self.scratch.cleanup()


class Pool:
    """Workers start when they are first needed. Without slots, jobs run in this process.

    Args:
        slots: The slots of each process group.
        keep: Whether the jobs leave a worker as they found it, so that another pool may use it.
    """

    def __init__(self, slots: Sequence[GroupSlots], keep: bool = False) -> None:
        self.slots = slots
        self.keep = keep
        self.groups: dict[int, ProcessGroup] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for group in self.groups.values():
            group.stop(self.keep)

    def run(
        self, jobs: Sequence[J], report: Callable[[J, float], None]
    ) -> Iterator[tuple[J, Done | Failed]]:
        """Yield each job as it ends. Bad input stops everything, as it would fail them all."""
        if not self.slots:
            for job in jobs:
                yield job, Done(job(partial(report, job)))
                gc.collect(1)  # The command makes Python collect seldom. A full search is slow.
            return
        waiting = list(reversed(jobs))
        busy: dict[int, J] = {}
        while waiting or busy:
            free = [i for i in range(len(self.slots)) if i not in busy][: len(waiting)]
            # All are started first, as sending a large job waits for its worker's imports.
            for i in free:
                if i not in self.groups:
                    self.groups[i] = ProcessGroup(self.slots[i])
            for i in free:
                busy[i] = waiting.pop()
                self.groups[i].send(busy[i])
                report(busy[i], 0.0)
            ready = wait([worker.pipe for i in busy for worker in self.groups[i].workers])
            for i in list(busy):
                news = self.groups[i].receive(ready)
                if isinstance(news, float):
                    report(busy[i], news)
                elif news:
                    if isinstance(news, Failed) and not self.groups[i].can_go_on:
                        self.groups.pop(i).stop()
                    yield busy.pop(i), news
