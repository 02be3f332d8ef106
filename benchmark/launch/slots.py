"""Divide a machine's GPUs and cores among the workers of a sweep."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from joblib import cpu_count

from shiftbench.datamodules.subprocesses import call_with_torch

GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
"""The device files of NVIDIA's driver, of the same under WSL, and of ROCm."""


@dataclass(frozen=True)
class DeviceSlot:
    """One process's share of the machine, and its place among the processes of a run."""

    gpus: str
    """The value of CUDA_VISIBLE_DEVICES: the GPUs that its run has on this node."""
    threads: int
    rank: int = 0
    world_size: int = 1
    nodes: int = 1
    store_file: Path | None = None
    """A file through which the ranks find each other. On one machine, the pool makes one."""


GroupSlots = tuple[DeviceSlot, ...]
"""The slots of the processes that do one job together."""


def visible_gpus() -> list[str]:
    """Return the names of the GPUs that torch can use, as CUDA_VISIBLE_DEVICES takes them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = 0 if visible == "" else _gpu_count(visible)
    return visible.split(",")[:count] if visible else [str(i) for i in range(count)]


@cache
def _gpu_count(visible: str | None) -> int:
    """Ask torch only if there is a driver, as importing it takes seconds."""
    if not any(Path(file).exists() for file in GPU_DRIVERS):
        return 0
    return call_with_torch("torch.cuda", "device_count")


def slots(jobs: int | None, most: int, gpus: Sequence[str], devices: int = 1) -> list[GroupSlots]:
    """Return the slots of `jobs` groups; by default as many as there are GPUs for, or cores."""
    cores = cpu_count()  # It honours affinity and container limits.
    shares = [",".join(gpus[i - devices : i]) for i in range(devices, len(gpus) + 1, devices)]
    jobs = max(1, min(most, jobs or len(shares) or cores // devices))
    threads = max(1, cores // (jobs * devices))
    return [
        tuple(DeviceSlot(share, threads, rank, devices) for rank in range(devices))
        for share in islice(cycle(shares or [""]), jobs)
    ]
