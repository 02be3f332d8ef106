"""Do the adapted features tell the unknown classes apart? (Saito et al., NeurIPS 2020)"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from shiftbench.benchmark.errors import RunsFailed
from shiftbench.benchmark.launch.local import Local
from shiftbench.benchmark.launch.messages import Failed
from shiftbench.benchmark.launch.progress import watch
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.study import Findings
from shiftbench.benchmark.results.records import table
from shiftbench.benchmark.run import ReportProgress
from shiftbench.benchmark.run.fitting import fit
from shiftbench.benchmark.run.hardware import threads
from shiftbench.benchmark.studies.sweeps import findings, line, one_setting
from shiftbench.datamodules.data_spec import missing_shards
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.devices import local_device
from shiftbench.datamodules.task import UNKNOWN, Ints
from shiftbench.methods.base.construction import make_encoder
from shiftbench.methods.nn.modes import evaluating

DRAWS = 20
"""The one labelled image of each class is drawn this often."""


@dataclass(frozen=True)
class ProbeJob:
    spec: RunSpec

    def __str__(self) -> str:
        return str(self.spec)

    def __call__(self, report: ReportProgress) -> tuple[float, float]:
        """The probe's accuracy on the features before training, and on those after it."""
        spec, device = self.spec, local_device()
        unknown = spec.key.labels == UNKNOWN
        rows, classes = spec.task.target.unlabelled[unknown], spec.key.original[unknown]
        method, source = fit(spec, report).method.to(device), spec.data.source
        untrained = make_encoder(source.track, source.width, source.backbone, pretrained=True)
        with evaluating(method), threads(1):
            after = method.features("target")[rows]
            before = untrained.to(device).extract(method.data.inputs["target"], device)[rows]
            return probe(before, classes, spec.run.seed), probe(after, classes, spec.run.seed)


def unknown_probe(options: Options) -> Iterator[Findings]:
    if one_setting(options) not in ("open", "universal"):
        raise InputError("The probe needs unknown classes: use --setting open or universal.")
    if options.launcher != "local" or options.wandb or options.devices > 1:
        raise InputError("The probe takes none of --launcher, --wandb and --devices.")
    if not options.method:
        adapter = {"dance.adapter": [True]} if options.track == "frozen" else {}
        options = options.model_copy(update={"method": ("dance",), "set": adapter | options.set})
    console = terminal.console(stderr=True)
    specs = plan(options, console.print)
    if len(set(specs[0].key.original[specs[0].key.labels == UNKNOWN])) < 2:
        raise InputError("The probe needs a split with at least two unknown classes.")

    machine = Local(options, console)
    machine.fill_cache(missing_shards(spec.data for spec in specs))
    with machine.pool(specs) as pool:
        work = partial(pool.run, list(map(ProbeJob, specs)))
        outcomes = {
            id(p.spec): o for p, o in watch(work, len(specs), "Runs", console, options.debug)
        }
    lines, failures = [], []
    for spec in specs:
        if isinstance(outcome := outcomes[id(spec)], Failed):
            failures.append(f"{spec}: {outcome.summary}")
            continue
        for row, value in zip(("before adaptation", spec.run.row), outcome.result, strict=True):
            lines += [
                line(spec.run, row, c, value)
                for c in ("Mean", f"{spec.run.source}→{spec.run.target}")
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
