"""Start and stop worker processes, and keep idle ones for the next pool.

They are not `multiprocessing`'s, which would run the user's script again in each.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path

from shiftbench.benchmark.launch.messages import Done, Failed, Setup
from shiftbench.benchmark.launch.slots import DeviceSlot
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import cache_folder
from shiftbench.datamodules.subprocesses import PYTHON, environment
from shiftbench.sources import read_sources

ENVIRONMENT = {
    # A worker raises its own threads to those of its slot.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc hands a step's tensors back to the kernel, and the next step faults them in.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
IDLE_SECONDS = 60
"""How long an idle worker is kept. Starting another takes seconds of imports."""


class Worker:
    """A process that does jobs. It ends when it is stopped, or when this process ends."""

    def __init__(self, gpus: str = "") -> None:
        self.sources = read_sources()
        self.pipe, far_end = Pipe()
        watched, self.lifeline = Pipe(duplex=False)
        with far_end, watched:
            descriptors = far_end.fileno(), watched.fileno()
            self.process = subprocess.Popen(
                [*PYTHON, "-m", f"{__package__}.worker", *map(str, descriptors)],
                env=_environment(gpus),
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the sweep, which then stops its workers.
            )

    def set_up(self, slot: DeviceSlot) -> None:
        self.send(Setup(slot, Path.cwd(), _environment(slot.gpus), list(sys.path)))

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` reports a worker that died.
            self.pipe.send(message)

    def receive(self) -> float | Done | Failed | InputError:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)  # It may be closing its files on its way out.
            status = self.stop()
            hint = ", perhaps for lack of memory; try fewer --jobs"
            return Failed(
                f"The worker died with status {status}{hint if status == -signal.SIGKILL else ''}."
            )

    def stop(self) -> int:
        """Kill it and all that it started, and return its exit status."""
        if not self.pipe.closed:
            with self.pipe, self.lifeline, suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()


class IdleWorkers:
    """Workers on the CPU that have no job. Each is stopped unless it is taken soon."""

    def __init__(self) -> None:
        self._timers: dict[Worker, threading.Timer] = {}
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=self._timers.clear)

    def put(self, worker: Worker) -> None:
        timer = self._timers[worker] = threading.Timer(IDLE_SECONDS, self._expire, [worker])
        timer.daemon = True
        timer.start()

    def take(self) -> Worker:
        """Return one that is alive and has the present source, or else a new one."""
        for worker in list(self._timers):
            if self._remove(worker):
                if worker.process.poll() is None and worker.sources == read_sources():
                    return worker
                worker.stop()
        return Worker()

    def start_one(self) -> None:
        """Have a worker import its libraries while this process is busy importing its own."""
        self.put(self.take())

    def stop(self) -> None:
        for worker in list(self._timers):
            self._expire(worker)

    def _expire(self, worker: Worker) -> None:
        if self._remove(worker):
            worker.stop()

    def _remove(self, worker: Worker) -> bool:
        """Return whether this call got the worker. A timer's thread may be after it too."""
        timer = self._timers.pop(worker, None)
        if timer:
            timer.cancel()
        return timer is not None


IDLE = IdleWorkers()


def _environment(gpus: str) -> dict[str, str]:
    compiler = {"TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "compiler")}
    return compiler | environment() | ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": gpus}
