"""Lightning's loggers, made safe for a run that may be killed and resumed."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning.loggers import CSVLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only


class AppendOnlyCSVLogger(CSVLogger):
    """Starts a new version when the columns change, as they do from one stage to the next.

    Lightning would rewrite the file in place, and a kill or a full disk could then empty it.
    """

    _columns: frozenset[str] = frozenset()

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if self._columns and not self._columns.issuperset(metrics):
            self.save()
            self._version = None
            self._experiment = None
        self._columns = frozenset(metrics)
        super().log_metrics(dict(metrics), step)


class ResumableWandbLogger(WandbLogger):
    """Gives W&B the step, by which it drops the points that an earlier attempt has sent."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        point = {"step" if name == "stage_step" else name: value for name, value in metrics.items()}
        self.experiment.log(point, step=step, commit=True)
