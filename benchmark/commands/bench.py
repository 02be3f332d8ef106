"""`shiftbench bench`: run methods × settings × pairs × seeds."""

from typing import Any

import pandas as pd

from shiftbench.benchmark.launch.sweep import begin, sweep
from shiftbench.benchmark.results.records import table


def bench(setting: Any = "open", **options: Any) -> pd.DataFrame:
    """Run a sweep, print its boards, and return its rows of `results.csv`.

    The options are those of `shiftbench bench --help`. A list may stand for a comma-separated
    string, and a dict for `--set`:

        bench("oda", dataset="office31", seeds=[0, 1, 2], set={"dance.margin": [0.3, 0.5]})

    Raises `InputError` for bad arguments or data, and `RunsFailed` if a run failed.
    """
    return table(sweep(begin(setting=setting, **options)).complete())
