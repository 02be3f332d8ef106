"""What a run notes down as it trains: its losses, and a checkpoint to go on from."""

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from benchmark.results.text import write_csv
from benchmark.running import snapshot
from datamodules.files import atomically
from datamodules.module import Chunk
from methods import GradientMethod
from methods.parts.ranks import rank

CHECKPOINTS = "checkpoint-*.pt"
Point = dict[str, Any]
"""A line of `losses.csv`: target, stage, step, and each loss."""


class Journal(Callback):
    """It serves all of a run's fits, of which a weak task may have two. The first rank writes."""

    def __init__(self, folder: Path, interval: float, keep: bool) -> None:
        self.folder, self.interval, self.keep = folder, interval, keep
        self.listener: Callable[[int, Point], None] = lambda number, point: None
        self.curve: list[Point] = []
        self.fits = 0
        self.earlier_seconds = self.earlier_cpu_seconds = 0.0
        """What the attempts that were cut short spent on the steps that are kept."""
        self.start = self.saved_at = time.perf_counter()
        self.cpu_start = time.process_time()

    def on_fit_start(self, trainer: Trainer, method: LightningModule) -> None:
        self.fits += 1
        self.file = self.folder / CHECKPOINTS.replace("*", str(self.fits))
        self.found = self._read(method.device)
        if self.found and isinstance(method, GradientMethod):
            method.resume_at = self.found["position"]

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, losses: Any, chunk: Chunk, index: int
    ) -> None:
        if not isinstance(method, GradientMethod):
            return
        position = chunk.stage, chunk.steps.stop
        if self.found:  # The method passes over the chunks up to there.
            if position == self.found["position"]:
                self._resume(trainer, method, self.found)
            return
        where = {"target": method.task.target.domain, "stage": chunk.stage, "step": position[1]}
        self._note([where | {f"loss/{name}": float(loss) for name, loss in losses.items()}])
        last = index + 1 == trainer.num_training_batches
        due = time.perf_counter() - self.saved_at >= self.interval
        if rank() == 0 and (due or (last and (self.keep or self.file.exists()))):
            self._save(trainer, method, position)

    def write_curve(self) -> None:
        if self.curve and rank() == 0:
            write_csv(self.folder / "losses.csv", pd.DataFrame(self.curve))

    def _note(self, points: list[Point]) -> None:
        for point in points:
            self.listener(len(self.curve), point)
            self.curve.append(point)

    def _save(self, trainer: Trainer, method: GradientMethod, position: tuple[int, int]) -> None:
        checkpoint = snapshot.take(method, trainer.optimizers) | {
            "position": position,
            "device": method.device.type,
            "curve": self.curve,
            "seconds": self.earlier_seconds + time.perf_counter() - self.start,
            "cpu_seconds": self.earlier_cpu_seconds + time.process_time() - self.cpu_start,
        }
        content = io.BytesIO()  # Writing to a file, torch would hide why a write failed.
        torch.save(checkpoint, content)
        with atomically(self.file) as draft:
            draft.write_bytes(content.getbuffer())
        self.write_curve()
        self.saved_at = time.perf_counter()

    def _read(self, device: torch.device) -> dict[str, Any] | None:
        def place(storage: Any, saved_on: str) -> Any:
            return storage if saved_on == "cpu" else storage.to(device=device)

        if not self.file.exists():
            return None
        try:
            checkpoint = torch.load(self.file, place, weights_only=True)
        except Exception as error:  # A damaged archive raises errors of many kinds.
            print(f"Starting afresh, as {self.file.name} cannot be read: {error}")
            return None
        return checkpoint if checkpoint["device"] == device.type else None

    def _resume(self, trainer: Trainer, method: GradientMethod, found: dict[str, Any]) -> None:
        snapshot.restore(method, trainer.optimizers, found)
        self._note(found["curve"][len(self.curve) :])
        self.earlier_seconds, self.earlier_cpu_seconds = found["seconds"], found["cpu_seconds"]
        print("Resumed in stage {} after step {}.".format(*found["position"]))
        self.found = None
