"""What `--dry-run` prints."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta

from rich.filesize import decimal

from benchmark import terminal
from benchmark.options import Options
from benchmark.planning import costs
from benchmark.results.runs_folder import RunsFolder
from benchmark.running.journal import CHECKPOINTS
from benchmark.running.run import RunJob
from benchmark.sweep.prepare import missing_shards


def preview(
    jobs: Sequence[RunJob],
    options: Options,
    seconds: Callable[[RunJob], float],
    width: Callable[[Sequence[RunJob]], int],
) -> None:
    folder, out = RunsFolder(options.out), terminal.console()
    states = [_state(job, folder) for job in jobs]
    rows = [
        [str(job), state]
        + (["–"] * 2 if state == "done" else [_time(seconds(job)), decimal(costs.memory(job))])
        for job, state in zip(jobs, states, strict=True)
    ]
    terminal.print_table(out, ["Run", "State", "Time", "Memory"], rows, text_columns=(0, 1))
    out.print(f"\nRuns: {', '.join(f'{n} {state}' for state, n in Counter(states).items())}.")
    if not (to_do := [job for job, state in zip(jobs, states, strict=True) if state != "done"]):
        return

    times, at_once = list(map(seconds, to_do)), width(to_do)
    shards = missing_shards(to_do)
    images: dict[str, int] = defaultdict(int)
    for shard in shards:
        images[shard.feed.kind] += len(shard.shard.paths)
    cache = sum(shard.feed.row_bytes * len(shard.shard.paths) for shard in shards)
    results = sum(costs.disk(job, options.keep_checkpoints) for job in to_do)
    passing = costs.CHECKPOINT_BYTES * at_once * any(map(costs.trains_a_backbone, to_do))
    memory = options.devices * sum(sorted(map(costs.memory, to_do))[-at_once:])
    first = "".join(f", after caching the {kind} of {n:,} images" for kind, n in images.items())
    out.print(
        f"Time: about {_time(max(max(times), sum(times) / at_once))}, {at_once} at once{first}.\n"
        f"Memory: about {decimal(memory)} at the most.\n"
        f"Disk: about {decimal(results + passing)} in {folder.root}, {decimal(cache)} in the cache."
    )


def _state(job: RunJob, folder: RunsFolder) -> str:
    if folder.has(job.run) or folder.has_set_aside(job.run):
        return "done"
    if any(folder.desk(job.run).glob(CHECKPOINTS)):
        return "to resume"
    if folder.failure_log(job.run).exists():
        return "failed before"
    return "changed since it ran" if folder.is_taken(job.run) else "to do"


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
