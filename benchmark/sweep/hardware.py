"""The devices and cores that a sweep may use."""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Seat:
    """One process's share of the machine, and its place among the processes of a run."""

    gpus: str
    """CUDA_VISIBLE_DEVICES: those that its run has on this node."""
    threads: int
    rank: int = 0
    ranks: int = 1
    nodes: int = 1
    meeting: Path | None = None
    """A file through which the ranks find each other. On one machine, the pool makes one."""

    def take(self) -> None:
        """Called once, in a new worker, before it touches a GPU."""
        on_node = self.ranks // self.nodes
        node, local_rank = divmod(self.rank, on_node)
        os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus
        torch.set_num_threads(self.threads)
        if self.ranks == 1:
            return
        assert self.meeting is not None
        place = {"RANK": self.rank, "WORLD_SIZE": self.ranks, "GROUP_RANK": node}
        place |= {"LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": on_node}
        os.environ.update({name: str(value) for name, value in place.items()})
        if self.nodes == 1:  # Nothing needs to listen to the network.
            os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        if self.gpus:
            torch.cuda.set_device(local_rank)
        torch.distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if self.gpus else "gloo",
            store=torch.distributed.FileStore(str(self.meeting), self.ranks),
            rank=self.rank,
            world_size=self.ranks,
        )


Slot = tuple[Seat, ...]
"""The processes that do one job together."""


def visible_gpus() -> list[str]:
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(i) for i in range(count)]


def slots(jobs: int | None, most: int, gpus: Sequence[str], devices: int = 1) -> list[Slot]:
    """`jobs` of them; by default as many as there are GPUs for, or else cores."""
    cores = cpu_count()  # It honours affinity and container limits.
    teams = [",".join(gpus[i - devices : i]) for i in range(devices, len(gpus) + 1, devices)]
    jobs = max(1, min(most, jobs or len(teams) or cores // devices))
    threads = max(1, cores // (jobs * devices))
    return [
        tuple(Seat(team, threads, rank, devices) for rank in range(devices))
        for team in islice(cycle(teams or [""]), jobs)
    ]


@cache
def usable_memory() -> int:
    """The bytes that runs may take together: most of the machine's, or of its container's."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdecimal():
        total = min(total, int(text))
    return int(0.8 * total)


def local_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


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
