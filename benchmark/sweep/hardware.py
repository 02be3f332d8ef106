"""The devices and cores that a sweep may use."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Slot:
    """One worker's share of the machine."""

    gpu: str | None
    """An entry of CUDA_VISIBLE_DEVICES."""
    threads: int


def slots(jobs: int | None, finetune: bool, most: int) -> list[Slot]:
    """One for each GPU or else each core. Fine-tuning on a CPU takes gigabytes, so it gets one."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [str(i) for i in range(count)]
    cores = cpu_count()  # It honours affinity and container limits.
    jobs = max(1, min(most, jobs or len(gpus) or (1 if finetune else cores)))
    return [Slot(gpus[i % len(gpus)] if gpus else None, max(1, cores // jobs)) for i in range(jobs)]


@cache
def usable_memory() -> int:
    """The bytes that runs may take together: most of the machine's, or of its container's."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdecimal():
        total = min(total, int(text))
    return int(0.8 * total)


def local_device() -> torch.device:
    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
