"""Long-lived processes that take one job at a time, alone or as the ranks of one run."""

import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, Self, TypeVar

from benchmark.sweep.hardware import Seat, Slot
from benchmark.sweep.nursery import ENVIRONMENT, nursery
from datamodules.errors import InputError
from datamodules.files import cache_folder


class Job(Protocol):
    def __call__(self, report: Callable[[float], None]) -> Any:
        """Do the work, now and then reporting the share that is done."""


J = TypeVar("J", bound=Job)


@dataclass(frozen=True)
class Done:
    result: Any


@dataclass(frozen=True)
class Failed:
    summary: str
    log: str = ""


class Worker:
    def __init__(self, seat: Seat) -> None:
        self.pipe, far_end = Pipe()
        with far_end:
            self.lifeline = nursery().fork(far_end.fileno())
        compiler = {"TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "compiler")}
        self.give((seat, Path.cwd(), os.environ | ENVIRONMENT | compiler))

    def give(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` reports a worker that died.
            self.pipe.send(message)

    def receive(self) -> float | Done | Failed | InputError:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            status = self.stop()
            hint = ", perhaps for lack of memory; try fewer --jobs" * (status == -signal.SIGKILL)
            return Failed(f"The worker died with status {status}{hint}.")

    def stop(self) -> int | None:
        """Its exit status, unless the nursery has not yet got round to starting it."""
        with self.pipe, self.lifeline, suppress(OSError, ValueError):
            self.lifeline.shutdown(socket.SHUT_WR)
            self.lifeline.settimeout(1)
            return int(self.lifeline.recv(16))
        return None


class Crew:
    """A slot's workers. Each gets every job, and the first one's result counts."""

    def __init__(self, slot: Slot) -> None:
        self.scratch = TemporaryDirectory(prefix="shiftbench-")
        meeting = slot[0].meeting or Path(self.scratch.name, "ranks")
        self.workers = [Worker(replace(seat, meeting=meeting)) for seat in slot]
        self.results: dict[Worker, Done] = {}

    def give(self, job: Job) -> None:
        self.results = {}
        for worker in self.workers:
            worker.give(job)

    def receive(self, ready: Sequence[object]) -> float | Done | Failed | None:
        """The news from those pipes: progress, the end of the job, or none."""
        heard = {worker: worker.receive() for worker in self.workers if worker.pipe in ready}
        self.results |= {worker: it for worker, it in heard.items() if isinstance(it, Done)}
        for message in heard.values():
            if isinstance(message, InputError):
                raise message
        if failures := [message for message in heard.values() if isinstance(message, Failed)]:
            return min(failures, key=lambda it: bool(it.log))  # A death is the others' cause.
        if len(self.results) == len(self.workers):
            return self.results[self.workers[0]]
        return next((message for message in heard.values() if isinstance(message, float)), None)

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()
        self.scratch.cleanup()


class Pool:
    """Workers start when they are first needed. Without slots, jobs run in this process."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = slots
        self.crews: dict[int, Crew] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for crew in self.crews.values():
            crew.stop()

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
            for i, slot in enumerate(self.slots):
                if waiting and i not in busy:
                    if i not in self.crews:
                        self.crews[i] = Crew(slot)
                    busy[i] = waiting.pop()
                    self.crews[i].give(busy[i])
                    report(busy[i], 0.0)
            ready = wait([worker.pipe for i in busy for worker in self.crews[i].workers])
            for i in list(busy):
                news = self.crews[i].receive(ready)
                if isinstance(news, float):
                    report(busy[i], news)
                elif news:
                    if isinstance(news, Failed):  # It may have spoilt a GPU, or stranded a rank.
                        self.crews.pop(i).stop()
                    yield busy.pop(i), news


def work(descriptor: int) -> None:
    """A worker's life."""
    pipe = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        seat, folder, environment = pipe.recv()
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        seat.take()
        while True:
            job = pipe.recv()
            outcome: Done | Failed | InputError
            try:
                outcome = Done(job(pipe.send))
            except InputError as error:
                outcome = error
            except Exception as error:
                summary = f"{type(error).__name__}: {error}".splitlines()[0]
                outcome = Failed(summary, traceback.format_exc())
            sys.stdout.flush()
            pipe.send(outcome)
            gc.collect()  # A Trainer and its module form a cycle, which holds the run's tensors.
