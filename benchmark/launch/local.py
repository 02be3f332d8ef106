"""Do a sweep's work on this machine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console

from shiftbench.benchmark.launch.cache_jobs import copy_given_features, fill_in_pool
from shiftbench.benchmark.launch.messages import Done, Failed
from shiftbench.benchmark.launch.pool import Pool
from shiftbench.benchmark.launch.progress import watch
from shiftbench.benchmark.launch.run_job import RunJob, run_all
from shiftbench.benchmark.launch.slots import GroupSlots, slots, visible_gpus
from shiftbench.benchmark.plan import costs
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.filling import MissingShard


@dataclass(frozen=True)
class Local:
    options: Options
    console: Console

    def __post_init__(self) -> None:
        if self.options.devices > 1 and 0 < len(visible_gpus()) < self.options.devices:
            raise InputError(
                f"--devices {self.options.devices}: only {len(visible_gpus())} GPUs are visible."
            )

    @property
    def on_gpu(self) -> bool:
        return bool(visible_gpus())

    def slots(self, specs: Sequence[RunSpec]) -> list[GroupSlots]:
        """Return as many as fit the machine. Solvers take a core each, and no GPU or ranks."""
        options, solvers = self.options, all(spec.is_solver for spec in specs)
        gpus, devices = ([], 1) if solvers else (visible_gpus(), options.devices)
        most = min(len(specs), costs.usable_memory() // (devices * max(map(costs.memory, specs))))
        alone = not gpus and any(map(costs.trains_a_backbone, specs))  # It takes gigabytes.
        return slots(options.jobs or (1 if alone else None), most, gpus, devices)

    def width(self, specs: Sequence[RunSpec]) -> int:
        """Return how many runs go at once."""
        return 1 if self.options.debug else len(self.slots(specs))

    def pool(self, specs: Sequence[RunSpec]) -> Pool:
        """A user's code and W&B leave state behind in a worker, which no later sweep may find."""
        keep = not self.options.wandb and not any(spec.method.file for spec in specs)
        return Pool([] if self.options.debug else self.slots(specs), keep)

    def fill_cache(self, shards: Sequence[MissingShard]) -> None:
        if not (shards := copy_given_features(shards)):
            return
        most = min(len(shards), costs.usable_memory() // (2 * costs.WORKER_BYTES))
        groups = [] if self.options.debug else slots(self.options.jobs, most, visible_gpus())
        with Pool(groups, keep=True) as pool:
            fill_in_pool(shards, pool, self.console)

    def run(self, jobs: Sequence[RunJob]) -> Iterator[tuple[RunJob, str]]:
        """Each that failed, with its line for the summary."""
        apart = self.on_gpu or self.options.devices > 1

        def each(report: Callable[[RunJob, float], None]) -> Iterator[tuple[RunJob, Done | Failed]]:
            for solvers in (False, True):
                if group := [job for job in jobs if (apart and job.spec.is_solver) == solvers]:
                    with self.pool([job.spec for job in group]) as pool:
                        yield from run_all(group, pool, report)

        for job, outcome in watch(each, len(jobs), "Runs", self.console, self.options.debug):
            if isinstance(outcome, Failed):
                yield job, job.failure(outcome)
