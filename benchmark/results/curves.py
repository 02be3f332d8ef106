"""Make `losses.csv` from what Lightning's CSVLogger wrote in each attempt at a run."""

import io
from pathlib import Path

import pandas as pd

from shiftbench.benchmark.results.text import write_csv

LOGS = "logs"
"""The folder of the loggers, within a run's work directory."""
PLACE = ["target", "stage", "stage_step"]


def write_losses(work: Path, folder: Path) -> None:
    """Write the losses that are logged in a work directory, if any are, into a folder."""
    files = work.glob(f"{LOGS}/version_*/metrics.csv")
    attempts = []
    for file in sorted(files, key=lambda file: int(file.parent.name.removeprefix("version_"))):
        whole_lines = file.read_bytes().rpartition(b"\n")[0]  # The attempt may have been killed.
        if b"\n" in whole_lines:
            text = io.BytesIO(whole_lines)
            lines = pd.read_csv(text, dtype=str, keep_default_na=False)
            numbers = lines.drop(columns="target").replace("", "nan").astype(float)
            attempts.append(numbers.assign(target=lines["target"]))
    if not attempts:
        return
    # A resumed run takes the steps since its checkpoint again.
    table = pd.concat(attempts).drop_duplicates(PLACE, keep="last")
    table = table.astype({"stage": int, "stage_step": int})
    losses = sorted(column for column in table.columns if column.startswith("loss/"))
    write_csv(folder / "losses.csv", table[PLACE + losses].rename(columns={"stage_step": "step"}))
