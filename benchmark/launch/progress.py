"""Progress bars with the time left, or plain lines where the output is not a terminal."""

import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Column

from shiftbench.benchmark.launch.messages import Done, Failed, J

LINE_INTERVAL = 10
"""The fewest seconds between two lines of a log."""


Outcomes = Iterator[tuple[J, Done | Failed]]


def watch(
    work: Callable[[Callable[[J, float], None]], Outcomes[J]],
    count: int,
    title: str,
    console: Console,
    plain: bool = False,
) -> Outcomes[J]:
    """Pass on the outcomes of `count` jobs, with one bar for all and one for each that is going.

    `work` takes the function to report to. `plain` leaves the screen to a debugger.
    """
    bars = Progress(
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=3)),
        BarColumn(None, table_column=Column(ratio=1)),
        TimeRemainingColumn(),
        console=console,
        expand=True,
        transient=True,
        speed_estimate_period=3600,
        disable=plain or not console.is_terminal,
    )
    whole = bars.add_task(title, total=count)
    going: dict[int, tuple[TaskID, float]] = {}
    ended = 0
    start = last_line = time.monotonic()

    def show() -> None:
        nonlocal last_line
        done = ended + sum(share for _, share in going.values())
        state = f"{title}: {ended} of {count} done"
        bars.update(whole, completed=done, description=state)
        now = time.monotonic()
        if bars.disable and done and now - last_line > LINE_INTERVAL:
            last_line = now
            left = timedelta(seconds=round((now - start) * (count - done) / done))
            console.print(f"{state}, about {left} left")

    def report(job: J, share: float) -> None:
        bar = going[id(job)][0] if id(job) in going else bars.add_task(f"  {job}", total=1)
        going[id(job)] = bar, share
        bars.update(bar, completed=share)
        show()

    with bars:
        for job, outcome in work(report):
            if id(job) in going:
                bars.remove_task(going.pop(id(job))[0])
            ended += 1
            show()
            yield job, outcome
    console.print(f"{title}: {count} in {time.monotonic() - start:.1f} s")
