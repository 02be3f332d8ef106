"""Have Lightning save a run's checkpoints at intervals of time, and find one to resume from."""

import io
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from shiftbench.benchmark.plan.user_code import UserCode, are_unchanged
from shiftbench.datamodules.features.devices import local_device
from shiftbench.datamodules.files import atomically


@dataclass
class Tally:
    """The time that a run has spent and the files that it has read, over all its attempts."""

    code: UserCode | None = None
    start: float = field(default_factory=time.perf_counter)
    cpu_start: float = field(default_factory=time.process_time)
    earlier: dict[str, Any] = field(default_factory=dict)
    """What `state_dict` gave when the checkpoint was saved that the run was resumed from."""

    def state_dict(self) -> dict[str, Any]:
        earlier = self.earlier or {"seconds": 0, "cpu_seconds": 0, "files": {}}
        return {
            "seconds": round(earlier["seconds"] + time.perf_counter() - self.start, 3),
            "cpu_seconds": round(earlier["cpu_seconds"] + time.process_time() - self.cpu_start, 3),
            "files": earlier["files"] | (self.code.files if self.code else {}),
        }


class TimedCheckpoint(Checkpoint):
    """Saves one fit to one file. `ModelCheckpoint` ignores time under manual optimisation.

    Args:
        file: The checkpoint, which each new one replaces.
        interval: The seconds between two checkpoints.
        keep: Whether the last step is saved, however short the fit is.
        tally: The run's tally, which is saved and restored with the checkpoint.
    """

    def __init__(self, file: Path, interval: float, keep: bool, tally: Tally) -> None:
        self.file = file
        self.interval = interval
        self.keep = keep
        self.tally = tally
        self.saved_at = time.perf_counter()

    def resumable(self) -> Path | None:
        """Return the file, if it is sound and this attempt would have written the same."""
        if not self.file.exists():
            return None
        try:
            checkpoint = torch.load(self.file, "cpu", weights_only=True, mmap=True)
            state = checkpoint["callbacks"][self.state_key]
        except Exception as error:  # A damaged archive raises errors of many kinds.
            print(f"Starting afresh, as {self.file.name} cannot be read: {error}")
            return None
        code = self.tally.code
        if code and not are_unchanged(state["tally"]["files"], code.file.parent):
            print("Starting afresh, as a file that the method read has changed.")
            return None
        if state["device"] != local_device().type:
            return None
        print(f"Resumed after step {checkpoint['global_step']}.")
        return self.file

    def state_dict(self) -> dict[str, Any]:
        return {"device": local_device().type, "tally": self.tally.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.tally.earlier = state_dict["tally"]

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        is_due = time.perf_counter() - self.saved_at >= self.interval
        is_final = trainer.should_stop and (self.keep or self.file.exists())
        if trainer.strategy.broadcast(is_due or is_final):
            trainer.save_checkpoint(self.file, weights_only=False)
            self.saved_at = time.perf_counter()


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning drafts a checkpoint in the temporary folder, from which a move is not atomic."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()  # Writing to a file, torch would hide why a write failed.
        torch.save(checkpoint, content)
        with atomically(Path(path)) as draft:
            draft.write_bytes(content.getbuffer())
