"""Do a sweep's work as Slurm job arrays.

Each job saves its own results, so nothing is lost if the process that submitted them ends. A job
that is requeued passes over its finished runs, and resumes the other from its checkpoint.
"""

import getpass
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from joblib import cpu_count
from rich.console import Console

from shiftbench.benchmark.launch.cache_jobs import copy_given_features
from shiftbench.benchmark.launch.local import Local
from shiftbench.benchmark.launch.messages import Failed
from shiftbench.benchmark.launch.pool import Pool
from shiftbench.benchmark.launch.run_job import RunJob, run_all
from shiftbench.benchmark.launch.slots import DeviceSlot, visible_gpus
from shiftbench.benchmark.plan import costs
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.results.runs_folder import RunsFolder
from shiftbench.datamodules.errors import InputError, extra
from shiftbench.datamodules.features.filling import MissingShard

PACKED_SECONDS = 600
"""Short runs share a job up to about this, as a job costs a queue and seconds of imports."""
LARGEST_ARRAY = 1000
"""Slurm's default MaxArraySize allows no more."""
AT_ONCE = 256
TIMEOUTS = 50
"""How often a job may reach its time limit and be requeued."""


@dataclass(frozen=True)
class Slurm:
    options: Options
    console: Console
    folder: RunsFolder
    seconds: Callable[[RunSpec], float]

    def __post_init__(self) -> None:
        extra("submitit", "slurm")
        if not shutil.which("sbatch"):
            raise InputError("--launcher slurm needs sbatch. Start the sweep on a login node.")

    def width(self, specs: Sequence[RunSpec]) -> int:
        return min(self.options.jobs or AT_ONCE, len(self._shares(specs, self.options.devices)))

    def fill_cache(self, shards: Sequence[MissingShard]) -> None:
        if not (shards := copy_given_features(shards)):
            return
        gpu = self.options.wants_gpus and shards[0].source.kind == "features"
        alone = self.options.model_copy(update={"devices": 1, "jobs": None})
        [job] = self._submit([partial(_fill_cache, shards, alone)], gpu, 1, 2 * costs.WORKER_BYTES)
        self._wait([job], lambda: "Filling the cache")
        if any(not shard.shard.file.exists() for shard in shards):
            raise InputError(_refusal(job) or f"Cannot fill the cache. See {job.paths.stdout}.")

    def run(self, run_jobs: Sequence[RunJob]) -> Iterator[tuple[RunJob, str]]:
        """Each that failed, with its line for the summary."""
        jobs: list[tuple[Any, list[RunJob]]] = []
        for run_job in run_jobs:
            self.folder.failure_log(run_job.spec.run).unlink(missing_ok=True)
        for solvers in (False, True):
            if group := [run_job for run_job in run_jobs if run_job.spec.is_solver == solvers]:
                devices = 1 if solvers else self.options.devices
                shares = [
                    [group[i] for i in share]
                    for share in self._shares([run_job.spec for run_job in group], devices)
                ]
                gpu = self.options.wants_gpus and not solvers
                memory = max(costs.memory(run_job.spec) for run_job in group)
                submitted = self._submit(
                    [partial(_run, share) for share in shares], gpu, devices, memory
                )
                jobs += zip(submitted, shares, strict=True)

        left = list(run_jobs)

        def state() -> str:
            left[:] = [run_job for run_job in left if not self.folder.has(run_job.spec.run)]
            return f"Runs: {len(run_jobs) - len(left)} of {len(run_jobs)} done"

        self._wait([job for job, _ in jobs], state)
        for job, share in jobs:
            if refusal := _refusal(job):
                raise InputError(refusal)
            for run_job in share:
                if not self.folder.has(run_job.spec.run):
                    yield run_job, self._failure(run_job, job)

    def _shares(self, specs: Sequence[RunSpec], devices: int) -> list[list[int]]:
        """The runs of each job. They come longest first, and each goes to the least busy."""
        times = list(map(self.seconds, specs))
        wanted = max(self.options.jobs or 1, math.ceil(sum(times) / PACKED_SECONDS))
        count = len(specs) if devices > 1 else min(len(specs), wanted, LARGEST_ARRAY)
        shares: list[list[int]] = [[] for _ in range(count)]
        loads = [0.0] * count
        for i, seconds in enumerate(times):
            least = loads.index(min(loads))
            shares[least].append(i)
            loads[least] += seconds
        return shares

    def _submit(
        self, works: Sequence[Callable[[], None]], gpu: bool, devices: int, memory: int
    ) -> list[Any]:
        options, submitit = self.options, extra("submitit", "slurm")
        nodes = options.nodes if devices > 1 else 1
        on_node, kind = devices // nodes, "" if options.gpu in (None, "any") else f"{options.gpu}:"
        flags: dict[str, Any] = {"requeue": True, "cpus-per-task": 4 if gpu else 1}
        if gpu:
            flags["gres"] = f"gpu:{kind}{on_node}"
        if not any(name.startswith("mem") for name in options.sbatch):
            flags["mem"] = f"{on_node * math.ceil(max(8e9, 2 * memory) / 2**30)}G"
        executor = submitit.SlurmExecutor(
            self.folder.root.absolute() / "slurm",
            max_num_timeout=TIMEOUTS,
            python=f"{shlex.quote(sys.executable)} -P",
        )
        executor.update_parameters(
            job_name="shiftbench",
            partition=options.partition,
            time=options.time,
            nodes=nodes,
            ntasks_per_node=on_node,
            array_parallelism=options.jobs or AT_ONCE,
            stderr_to_stdout=True,
            wckey=None,
            srun_args=[
                "--kill-on-bad-exit",
                f"--cpus-per-task={(flags | options.sbatch)['cpus-per-task']}",
            ],
            additional_parameters=flags | options.sbatch,
        )
        jobs = []
        try:
            for start in range(0, len(works), LARGEST_ARRAY):
                batch = works[start : start + LARGEST_ARRAY]
                jobs += executor.submit_array(list(map(Requeueable, batch)))
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the job. {error}") from None
        self.console.print(f"Slurm: {len(jobs)} jobs in {', '.join(_arrays(jobs))}.")
        return jobs

    def _wait(self, jobs: Sequence[Any], state: Callable[[], str]) -> None:
        """It asks squeue, as submitit's own way needs an accounting database."""
        query = ["squeue", "--noheader", "--format=%F", f"--user={getpass.getuser()}"]
        arrays, start, shown = _arrays(jobs), time.monotonic(), ""
        try:
            while True:
                queue = subprocess.run(query, capture_output=True, text=True, check=False)
                if shown != (shown := state()):
                    self.console.print(shown)
                if queue.returncode == 0 and not set(arrays) & set(queue.stdout.split()):
                    return
                time.sleep(min(30, 1 + (time.monotonic() - start) / 100))
        except KeyboardInterrupt:
            subprocess.run(["scancel", *arrays], check=False)
            raise

    def _failure(self, run_job: RunJob, job: Any) -> str:
        if (log := self.folder.failure_log(run_job.spec.run)).exists():
            return f"{run_job}: {log.read_text('utf-8').splitlines()[0]} (see {log})"
        return run_job.failure(Failed(f"Slurm's job {job.job_id} ended early.", job.stdout() or ""))


@dataclass(frozen=True)
class Requeueable:
    work: Callable[[], None]

    def __call__(self) -> str | None:
        """The message of an error that the user can fix."""
        # submitit ignores SIGTERM, and the next runs would be begun only to be killed.
        signal.signal(signal.SIGTERM, _end_soon)
        try:
            self.work()
        except InputError as error:
            return str(error)
        return None

    def checkpoint(self) -> Any:
        """What submitit is to run after a time limit or a pre-emption: the same again."""
        return extra("submitit", "slurm").helpers.DelayedSubmission(self)


def _end_soon(*signal_and_frame: object) -> None:
    time.sleep(2)  # The signal on which submitit requeues may be on its way.
    sys.exit(1)


def _fill_cache(shards: Sequence[MissingShard], options: Options) -> None:
    Local(options, terminal.console()).fill_cache(shards)


def _run(run_jobs: Sequence[RunJob]) -> None:
    """One of a job's tasks. With --devices, each is a rank of the job's only run."""
    job = extra("submitit", "slurm").JobEnvironment()
    attempt = f"{job.job_id}-{os.environ.get('SLURM_RESTART_COUNT', 0)}.ranks"
    threads = int(os.environ.get("SLURM_CPUS_PER_TASK") or cpu_count())
    gpus = ",".join(visible_gpus()) * run_jobs[0].options.wants_gpus
    place = job.global_rank, job.num_tasks, job.num_nodes, job.paths.folder / attempt
    with Pool([(DeviceSlot(gpus, threads, *place),)]) as pool:
        for run_job, outcome in run_all(run_jobs, pool, lambda run_job, share: None):
            if isinstance(outcome, Failed):
                if job.num_tasks == 1:
                    print(run_job.failure(outcome))
                    continue
                # The rank that fails first has the cause.
                if not run_job.folder.failure_log(run_job.spec.run).exists():
                    run_job.failure(outcome)
                sys.exit(1)  # srun then ends the ranks that wait for this one.


def _arrays(jobs: Sequence[Any]) -> list[str]:
    return sorted({job.job_id.partition("_")[0] for job in jobs})


def _refusal(job: Any) -> str | None:
    """What `Requeueable` returned."""
    task = job.task(0)
    if not task.paths.result_pickle.exists():
        return None
    outcome, value = extra("submitit", "slurm").core.utils.pickle_load(task.paths.result_pickle)
    return value if outcome == "success" else None
