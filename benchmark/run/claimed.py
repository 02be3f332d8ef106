"""A run as a worker does it: claimed, logged, resumed if it was begun, and saved."""

from contextlib import ExitStack

import numpy as np
import torch
from pytorch_lightning.loggers import Logger

from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.report.new_classes import picture_sheet
from shiftbench.benchmark.results.runs_folder import CHECKPOINTS, OUTPUT, RunsFolder
from shiftbench.benchmark.run import ReportProgress, tracking
from shiftbench.benchmark.run.fitting import WorkDirectory
from shiftbench.benchmark.run.loggers import ResumableWandbLogger
from shiftbench.benchmark.run.output import output_to
from shiftbench.benchmark.run.run import execute
from shiftbench.datamodules.features.sources import FromImages
from shiftbench.datamodules.files import atomically, naming_a_full_disk, write_text
from shiftbench.methods.nn.distributed import all_reduce_sum, rank


def run_if_unclaimed(spec: RunSpec, options: Options, group: str, report: ReportProgress) -> bool:
    """Do the run unless another sweep is at work on it, and return whether it is done.

    `group` is the sweep's name on W&B.
    """
    folder = RunsFolder(options.out)
    with naming_a_full_disk(folder.root), ExitStack() as stack:
        state = torch.zeros(2)  # The first rank decides for all.
        if rank() == 0:
            state[0] = stack.enter_context(folder.claim(spec.run))
            state[1] = folder.has(spec.run)
        all_reduce_sum(state)
        claimed, done = state.bool().tolist()
        if claimed and not done:
            _run_and_save(spec, folder, options, group, report)
    return claimed or done


def _run_and_save(
    spec: RunSpec, folder: RunsFolder, options: Options, group: str, report: ReportProgress
) -> None:
    directory = folder.work_directory(spec.run)
    with ExitStack() as stack:
        if not options.debug:
            stack.enter_context(output_to(directory / OUTPUT))
        tracked = None
        loggers: list[Logger] = []
        if options.wandb and rank() == 0:
            tracked = stack.enter_context(tracking.of_run(spec.run, folder, group))
            loggers = [ResumableWandbLogger(experiment=tracked.run)]
        work = WorkDirectory(directory, options.checkpoint_every, options.keep_checkpoints, loggers)
        record, predictions = execute(spec, report, work)
        if tracked:
            tracked.result(record)
    if rank() > 0:
        return
    source = spec.data.source
    if spec.key.new_classes and isinstance(source, FromImages):
        sheet = picture_sheet(str(spec), predictions, spec.key, source.origin)
        write_text(directory / "new-classes.html", sheet)
    with atomically(directory / "closest.npy") as draft:
        np.save(draft, predictions.pop("closest").to_numpy(np.int32))
    kept = ["*.csv", "*.html", "*.log", "*.npy"]
    folder.save(record, predictions, [*kept, CHECKPOINTS] if options.keep_checkpoints else kept)
