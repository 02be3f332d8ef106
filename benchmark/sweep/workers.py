"""Long-lived processes that take one job at a time.

They are not `multiprocessing`'s, which would run the user's script again and put its folder first
on the import path.
"""

import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from benchmark.sweep.hardware import Slot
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
    log: str


class Worker:
    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.pipe, far_end = Pipe()
        ours = str(Path(__file__).parents[2])
        settings = {
            "PYTHONPATH": os.pathsep.join(filter(None, [ours, os.environ.get("PYTHONPATH")])),
            "CUDA_VISIBLE_DEVICES": slot.gpu or "",
            "OMP_NUM_THREADS": str(slot.threads),
            "MKL_NUM_THREADS": str(slot.threads),
            "TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "compiler"),
        }
        with far_end:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    f"import {__name__} as w; w.serve({far_end.fileno()})",
                ],
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the sweep, which then stops its workers.
            )

    def give(self, job: Job) -> None:
        with suppress(ConnectionError):  # `receive` reports a worker that died.
            self.pipe.send(job)

    def receive(self) -> float | Done | Failed | InputError:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            hint = ", perhaps for lack of memory; try fewer --jobs" if status == -9 else ""
            summary = f"The worker died with status {status}{hint}."
            return Failed(summary, summary)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()


class Pool:
    """Workers start when they are first needed. Without slots, jobs run in this process."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = slots
        self.workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self.workers:
            worker.stop()

    def run(
        self, jobs: Sequence[J], report: Callable[[J, float], None]
    ) -> Iterator[tuple[J, Done | Failed]]:
        """Yield each job as it ends. Bad input stops everything, as it would fail them all."""
        if not self.slots:
            for job in jobs:
                yield job, Done(job(partial(report, job)))
            return
        self.workers += [Worker(slot) for slot in self.slots[len(self.workers) : len(jobs)]]
        waiting = list(reversed(jobs))
        busy: dict[int, J] = {}
        while waiting or busy:
            for i, worker in enumerate(self.workers):
                if waiting and i not in busy:
                    busy[i] = waiting.pop()
                    worker.give(busy[i])
                    report(busy[i], 0.0)
            ready = wait([self.workers[i].pipe for i in busy])
            for i in [i for i in busy if self.workers[i].pipe in ready]:
                message = self.workers[i].receive()
                if isinstance(message, InputError):
                    raise message
                if isinstance(message, float):
                    report(busy[i], message)
                    continue
                # A dead worker, or one whose GPU an error may have left unusable.
                if isinstance(message, Failed) and waiting and self._spoilt(self.workers[i]):
                    self.workers[i].stop()
                    self.workers[i] = Worker(self.slots[i])
                yield busy.pop(i), message

    @staticmethod
    def _spoilt(worker: Worker) -> bool:
        return worker.slot.gpu is not None or worker.process.poll() is not None


def serve(descriptor: int) -> None:
    """A worker's life. It ends with the pipe, so that none outlives a sweep that was killed."""
    pipe = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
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
