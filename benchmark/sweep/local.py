"""Do a sweep's work on this machine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console

from benchmark.options import Options
from benchmark.planning import costs
from benchmark.running.errand import Errand, carry_out
from benchmark.running.run import RunJob
from benchmark.sweep.hardware import Slot, slots, usable_memory, visible_gpus
from benchmark.sweep.prepare import ShardJob, prepare
from benchmark.sweep.progress import watch
from benchmark.sweep.workers import Done, Failed, Pool
from datamodules.errors import InputError


@dataclass(frozen=True)
class Local:
    options: Options
    console: Console

    def __post_init__(self) -> None:
        if 0 < len(visible_gpus()) < self.options.devices:
            raise InputError(
                f"--devices {self.options.devices}: only {len(visible_gpus())} GPUs are visible."
            )

    @property
    def on_gpu(self) -> bool:
        return bool(visible_gpus())

    def slots(self, jobs: Sequence[RunJob]) -> list[Slot]:
        """As many as fit the machine. Solvers take a core each, and neither a GPU nor ranks."""
        options, solvers = self.options, all(job.is_solver for job in jobs)
        gpus, devices = ([], 1) if solvers else (visible_gpus(), options.devices)
        most = min(len(jobs), usable_memory() // (devices * max(map(costs.memory, jobs))))
        alone = not gpus and any(map(costs.trains_a_backbone, jobs))  # It takes gigabytes.
        return slots(options.jobs or (1 if alone else None), most, gpus, devices)

    def width(self, jobs: Sequence[RunJob]) -> int:
        """How many go at once."""
        return 1 if self.options.debug else len(self.slots(jobs))

    def pool(self, jobs: Sequence[RunJob]) -> Pool:
        return Pool([] if self.options.debug else self.slots(jobs))

    def fill_cache(self, shards: Sequence[ShardJob]) -> None:
        most = min(len(shards), usable_memory() // (2 * costs.WORKER_BYTES))
        gpus = visible_gpus()
        with Pool([] if self.options.debug else slots(self.options.jobs, most, gpus)) as pool:
            prepare(shards, pool, self.console)

    def run(self, errands: Sequence[Errand]) -> Iterator[tuple[Errand, str]]:
        """Each that failed, with its line for the summary."""
        apart = self.on_gpu or self.options.devices > 1

        def each(report: Callable[[Errand, float], None]) -> Iterator[tuple[Errand, Done | Failed]]:
            for solvers in (False, True):
                if group := [it for it in errands if (apart and it.job.is_solver) == solvers]:
                    with self.pool([errand.job for errand in group]) as pool:
                        yield from carry_out(group, pool, report)

        for errand, outcome in watch(each, len(errands), "Runs", self.console, self.options.debug):
            if isinstance(outcome, Failed):
                yield errand, errand.failure(outcome)
