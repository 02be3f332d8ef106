"""A process that imports the libraries once, and forks a worker whenever it is asked to.

It is not `multiprocessing`'s fork server, which would run the user's script again and put its
folder first on the import path. This file imports little, so that a sweep can start the nursery
before its own imports, and both proceed at once.
"""

import atexit
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

ENVIRONMENT = {
    # A fork must find neither a thread pool nor a CUDA context.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    # Otherwise glibc hands a step's tensors back to the kernel, and the next step faults them in.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


class Nursery:
    def __init__(self) -> None:
        self.requests, far_end = socket.socketpair()
        path = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        with far_end:
            program = f"import {__name__} as nursery; nursery.serve({far_end.fileno()})"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                env=os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the sweep, which then stops its workers.
            )
        atexit.register(self.close)

    def fork(self, pipe: int) -> socket.socket:
        """Start a worker on a pipe, and return its lifeline.

        The worker is killed as soon as that is shut, if only by the death of this process. Its exit
        status comes back along it.
        """
        lifeline, far_end = socket.socketpair()
        with far_end:
            socket.send_fds(self.requests, [b"+"], [pipe, far_end.fileno()])
        return lifeline

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.requests.close()


def nursery() -> Nursery:
    """This process's own. It lives as long as this does, so a second sweep need not wait for it."""
    if _nursery().process.poll() is not None:
        _nursery.cache_clear()
    return _nursery()


_nursery = cache(Nursery)


def serve(descriptor: int) -> None:
    # Slurm signals every process of a job. These end with the one above, once workers are dead.
    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    gc.disable()  # Collecting takes a third of the time of these imports, and frees nothing.
    import benchmark.running.errand  # noqa: F401
    import methods.parts.backbones  # noqa: F401
    from methods.core.registry import registered

    registered()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=descriptor)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        if os.fork() == 0:
            try:
                requests.close()
                _keep_worker(*descriptors)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        for each in descriptors:
            os.close(each)
    os._exit(0)


def _keep_worker(pipe: int, lifeline: int) -> None:
    """A process apart watches the lifeline, as a worker may be deep in a library's code."""
    from benchmark.sweep.workers import work

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (worker := os.fork()) == 0:
        os.close(lifeline)
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work(pipe)
        return
    os.close(pipe)
    os.setpgid(worker, worker)

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)

    def watch() -> None:
        with suppress(ConnectionError):
            os.read(lifeline, 1)
        kill()

    threading.Thread(target=watch, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    kill()  # Whatever it started.
    with suppress(ConnectionError):
        os.write(lifeline, b"%d" % status)
