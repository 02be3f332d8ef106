"""`shiftbench check`: what every method must do, and why."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shiftbench.benchmark.errors import Regressed
from shiftbench.benchmark.launch.local import Local
from shiftbench.benchmark.launch.messages import Failed
from shiftbench.benchmark.launch.pool import Pool
from shiftbench.benchmark.launch.processes import IDLE
from shiftbench.benchmark.launch.slots import DeviceSlot, slots
from shiftbench.benchmark.plan.methods import MethodReference, find_method
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.run.trials import State, Trace, Trial
from shiftbench.datamodules.data_spec import missing_shards
from shiftbench.datamodules.errors import some

STEPS = 8
ADVICE = {
    "shapes": "`losses` returns a dict of finite scalars that depend on the weights. `decide` and "
    "`solve` return Predictions with one entry for each image. If the method is not meant for a "
    "task, say so in `obstacle`.",
    "determinism": "Draw from torch's or NumPy's global generator, or seed your own with "
    "`self.seed`, and keep no state on the class or in the module.",
    "no target labels": "A method may use only its task, its batches and its features.",
    "resuming": "Keep what changes in parameters, buffers, or public attributes that hold numbers, "
    "arrays and containers of them. A checkpoint holds nothing else.",
    "two ranks": "All ranks must do the same above the encoder. Pass images through `self.embed` "
    "or `self.encoder`, and let nothing depend on the process.",
}


@dataclass(frozen=True)
class Finding:
    check: str
    fault: str | None


def check(method: str) -> list[Finding]:
    """Print each finding, and raise if one is a fault."""
    out, findings = terminal.console(), []
    for finding in _findings(method):
        findings.append(finding)
        out.print(f"{'FAILED' if finding.fault else 'ok':7}{finding.check}")
        if finding.fault:
            advice = ADVICE[finding.check.partition(":")[0]]
            out.print(re.sub(r"(?m)^", " " * 9, f"{finding.fault}\n{advice}"))
    if failed := [finding.check for finding in findings if finding.fault]:
        raise Regressed(f"{method} fails: {', '.join(failed)}.")
    return findings


def _findings(method: str) -> Iterator[Finding]:
    IDLE.start_one()
    found = find_method(method)
    options = Options.parse(
        method=[method], dataset="digits", setting="all", pairs="handwritten:printed", steps=STEPS
    )
    frozen = plan(options, lambda line: None)
    specs = {spec.run.board.setting: spec for spec in frozen}
    main = specs.get("universal", frozen[-1])
    named = {f"{setting}, frozen": spec for setting, spec in specs.items()}
    if not main.is_solver and not found.spec.obstacle(main.task, "finetune"):
        tuned = {"track": "finetune", "setting": [main.run.board.setting]}
        [main] = plan(options.model_copy(update=tuned), lambda line: None)
        named[f"{main.run.board.setting}, finetune"] = main
    Local(options, terminal.console(stderr=True)).fill_cache(
        missing_shards(spec.data for spec in named.values())
    )

    def attempt(pool: Pool, trial: Trial, judge: Callable[[Trace], str | None]) -> str | None:
        [(_, outcome)] = pool.run([trial], lambda job, share: None)
        return (
            _explain(outcome, found.reference)
            if isinstance(outcome, Failed)
            else judge(outcome.result)
        )

    traces: list[Trace] = []
    with Pool([(DeviceSlot("", 1),)]) as pool:  # Only a CPU promises equal results.
        faults: dict[str, list[str]] = {}
        for name, spec in named.items():
            if fault := attempt(
                pool, Trial(spec), traces.append if spec is main else lambda t: None
            ):
                faults.setdefault(fault, []).append(name)
        lines = [f"In {'; '.join(names)}:\n{fault}" for fault, names in faults.items()]
        yield Finding(f"shapes: {len(named)} settings and tracks", "\n".join(lines) or None)
        if not traces:
            return

        def same(what: str) -> Callable[[Trace], str | None]:
            return lambda trace: _differences(traces[0].states[0], trace.states[0], what)

        unsteady = attempt(pool, Trial(main), same("Two runs with one seed"))
        yield Finding("determinism", unsteady)

        def blind(trace: Trace) -> str | None:
            if trace.opened:
                return f"It opened {some(set(trace.opened), 2)}, whose folders are the labels."
            return None if unsteady else same("With the target's labels shuffled, two runs")(trace)

        yield Finding("no target labels", attempt(pool, Trial(main, shuffle_labels=True), blind))
        if not (main.is_solver or unsteady):
            resumed = same("A resumed run and an uninterrupted one")
            yield Finding("resuming", attempt(pool, Trial(main, interrupt=True), resumed))
    if not main.is_solver:
        with Pool(slots(1, 1, [], devices=2)) as pool:
            fault = attempt(
                pool, Trial(main), lambda it: _differences(it.states[0], it.states[1], "The ranks")
            )
        yield Finding("two ranks", fault)


def _differences(first: State, second: State, what: str) -> str | None:
    names = [name for name in first if not np.array_equal(first[name], second.get(name, []))]
    return f"{what} differ in {some(names, 4)}." if names else None


def _explain(failed: Failed, reference: MethodReference) -> str:
    """The error, and the last line of the user's own on the way to it."""
    frames = re.findall(rf'  File "{re.escape(str(reference.file))}", (.*\n.*)', failed.log)
    return "\n".join([failed.summary, *(f"At {frame}" for frame in frames[-1:])])
