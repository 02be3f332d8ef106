"""What `--dry-run` prints."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta

from rich.filesize import decimal

from shiftbench.benchmark.plan import costs
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.results.runs_folder import CHECKPOINTS, RunsFolder
from shiftbench.datamodules.data_spec import missing_shards


def preview(
    specs: Sequence[RunSpec],
    options: Options,
    folder: RunsFolder,
    seconds: Callable[[RunSpec], float],
    width: Callable[[Sequence[RunSpec]], int],
) -> None:
    out = terminal.console()
    states = [_state(spec, folder) for spec in specs]
    rows = [
        [str(spec), state]
        + (["–"] * 2 if state == "done" else [_time(seconds(spec)), decimal(costs.memory(spec))])
        for spec, state in zip(specs, states, strict=True)
    ]
    terminal.print_table(out, ["Run", "State", "Time", "Memory"], rows, text_columns=(0, 1))
    out.print(f"\nRuns: {', '.join(f'{n} {state}' for state, n in Counter(states).items())}.")
    if not (to_do := [spec for spec, state in zip(specs, states, strict=True) if state != "done"]):
        return

    times, at_once = list(map(seconds, to_do)), width(to_do)
    shards = missing_shards(spec.data for spec in to_do)
    images: dict[str, int] = defaultdict(int)
    for shard in shards:
        images[shard.source.kind] += len(shard.shard.paths)
    cache = sum(shard.bytes for shard in shards)
    results = sum(costs.disk(spec, options.keep_checkpoints) for spec in to_do)
    passing = costs.CHECKPOINT_BYTES * at_once * any(map(costs.trains_a_backbone, to_do))
    memory = options.devices * sum(sorted(map(costs.memory, to_do))[-at_once:])
    first = "".join(f", after caching the {kind} of {n:,} images" for kind, n in images.items())
    out.print(
        f"Time: about {_time(max(max(times), sum(times) / at_once))}, {at_once} at once{first}.\n"
        f"Memory: about {decimal(memory)} at the most.\n"
        f"Disk: about {decimal(results + passing)} in {folder.root}, {decimal(cache)} in the cache."
    )


def _state(spec: RunSpec, folder: RunsFolder) -> str:
    if folder.has(spec.run) or folder.set_aside(spec.run):
        return "done"
    if any(folder.work_directory(spec.run).glob(CHECKPOINTS)):
        return "to resume"
    if folder.failure_log(spec.run).exists():
        return "failed before"
    return "changed since it ran" if folder.is_taken(spec.run) else "to do"


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
