"""Do the adapted features tell the unknown classes apart? (Saito et al., NeurIPS 2020)"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from benchmark import terminal
from benchmark.api import RunsFailed
from benchmark.options import Options
from benchmark.planning.plan import plan
from benchmark.results.records import table
from benchmark.running.fitting import Report
from benchmark.running.run import RunJob
from benchmark.studies.report import Findings
from benchmark.studies.sweeps import findings, line, one_setting
from benchmark.sweep.hardware import local_device, threads
from benchmark.sweep.local import Local
from benchmark.sweep.prepare import missing_shards
from benchmark.sweep.progress import watch
from benchmark.sweep.workers import Failed
from datamodules.errors import InputError
from datamodules.task import UNKNOWN, Ints

DRAWS = 20
"""The one labelled image of each class is drawn this often."""


@dataclass(frozen=True)
class ProbeJob:
    job: RunJob

    def __str__(self) -> str:
        return str(self.job)

    def __call__(self, report: Report) -> tuple[float, float]:
        """The probe's accuracy on the features before training, and on those after it."""
        job, device = self.job, local_device()
        unknown = job.key.labels == UNKNOWN
        rows, classes = job.task.target.unlabelled[unknown], job.key.original[unknown]
        method, _, _ = job.fit(report)
        with torch.no_grad(), threads(1):
            after = method.to(device).eval().features("target")
            before = job.feed.encoder().to(device).extract(method.data.inputs["target"])
            return probe(before[rows], classes, job.run.seed), probe(
                after[rows], classes, job.run.seed
            )


def unknown_probe(options: Options) -> Iterator[Findings]:
    if one_setting(options) not in ("open", "universal"):
        raise InputError("The probe needs unknown classes: use --setting open or universal.")
    if options.launcher != "local" or options.wandb or options.devices > 1:
        raise InputError("The probe takes none of --launcher, --wandb and --devices.")
    if not options.method:
        adapter = {"dance.adapter": [True]} if options.track == "frozen" else {}
        options = options.model_copy(update={"method": ("dance",), "set": adapter | options.set})
    console = terminal.console(stderr=True)
    jobs = plan(options, console.print)
    if len(set(jobs[0].key.original[jobs[0].key.labels == UNKNOWN])) < 2:
        raise InputError("The probe needs a split with at least two unknown classes.")

    machine = Local(options, console)
    machine.fill_cache(missing_shards(jobs))
    with machine.pool(jobs) as pool:
        work = partial(pool.run, list(map(ProbeJob, jobs)))
        outcomes = {id(p.job): o for p, o in watch(work, len(jobs), "Runs", console, options.debug)}
    lines, failures = [], []
    for job in jobs:
        if isinstance(outcome := outcomes[id(job)], Failed):
            failures.append(f"{job}: {outcome.summary}")
            continue
        for row, value in zip(("before adaptation", job.run.row), outcome.result, strict=True):
            lines += [
                line(job.run, row, c, value) for c in ("Mean", f"{job.run.source}→{job.run.target}")
            ]
    if failures:
        raise RunsFailed(failures, table([]))
    measure = "Accuracy on unknown classes from one labelled image each"
    yield from findings("Unknown probe", measure, lines, "setting", "split")


def probe(features: Tensor, classes: Ints, seed: int) -> float:
    """In per cent, on the images that the linear classifier was not given."""
    x, rng, accuracies = F.normalize(features).cpu().numpy(), np.random.default_rng(seed), []
    for _ in range(DRAWS):
        given = [rng.choice(np.flatnonzero(classes == label)) for label in np.unique(classes)]
        model = LogisticRegression().fit(x[given], classes[given])
        accuracies.append(model.score(np.delete(x, given, 0), np.delete(classes, given)))
    return 100 * float(np.mean(accuracies))
