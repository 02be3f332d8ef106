"""The program of a worker process. Its arguments are the descriptors of two pipes to the sweep."""

import gc
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from shiftbench.benchmark.launch.messages import Done, Failed, Setup
from shiftbench.datamodules.errors import InputError


def main(descriptor: int, lifeline: int) -> None:
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm sends it to every process of a job.
    for each in (descriptor, lifeline):
        os.set_inheritable(each, False)
    threading.Thread(target=_end_with_the_sweep, args=[lifeline], daemon=True).start()
    _import_libraries()
    pipe = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            _handle_message(pipe)


def _end_with_the_sweep(lifeline: int) -> None:
    """Kill this process and all that it started, once the sweep's end of the pipe is closed."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _import_libraries() -> None:
    """Import all methods now, so that an edit to their source during the sweep changes nothing."""
    gc.disable()  # Collecting takes a third of the time of these imports, and frees nothing.
    import shiftbench.benchmark.run.claimed  # noqa: F401
    from shiftbench.methods.registry import registered

    registered()
    gc.freeze()
    gc.enable()


def _handle_message(pipe: Connection) -> None:
    message = pipe.recv()
    if isinstance(message, Setup):
        _apply(message)
        return
    outcome: Done | Failed | InputError
    try:
        outcome = Done(message(pipe.send))
    except InputError as error:
        outcome = error
    except Exception as error:
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        outcome = Failed(summary, traceback.format_exc())
    sys.stdout.flush()
    pipe.send(outcome)
    gc.collect()  # A Trainer and its module form a cycle, which holds the run's tensors.


def _apply(setup: Setup) -> None:
    """Take the sweep's folder and environment and this worker's devices, and join its ranks."""
    import torch

    slot = setup.slot
    os.chdir(setup.folder)
    os.environ.clear()
    os.environ.update(setup.environment)
    sys.path += [entry for entry in setup.import_path if entry not in sys.path]
    torch.set_num_threads(slot.threads)
    if slot.world_size == 1:
        return
    on_node = slot.world_size // slot.nodes
    node, local_rank = divmod(slot.rank, on_node)
    place = {"RANK": slot.rank, "WORLD_SIZE": slot.world_size, "GROUP_RANK": node}
    place |= {"LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": on_node}
    os.environ.update({name: str(value) for name, value in place.items()})
    if slot.nodes == 1:  # Nothing needs to listen to the network.
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if slot.gpus:
        torch.cuda.set_device(local_rank)
    torch.distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if slot.gpus else "gloo",
        store=torch.distributed.FileStore(str(slot.store_file), slot.world_size),
        rank=slot.rank,
        world_size=slot.world_size,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
