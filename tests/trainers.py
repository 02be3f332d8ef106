"""Short ways to use shiftbench under a Trainer that is not the runner's."""

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import nn

from shiftbench.datamodules import OpenSet, Predictions

PAIR = {"source": "handwritten", "target": "printed"}


def open_digits(**options):
    return OpenSet("digits", **PAIR, **options)


def trainer(*callbacks, **options):
    """Return a Trainer that prints and writes nothing, unless the options say so."""
    quiet = {
        "accelerator": "cpu",
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": any(isinstance(c, pl.callbacks.Checkpoint) for c in callbacks),
    }
    return pl.Trainer(callbacks=list(callbacks), **quiet | options)


def fitted(method_class, data, *callbacks, options=None, ckpt_path=None, **trainer_options):
    method = method_class.from_datamodule(data, **{"steps": 20} | (options or {}))
    trainer(*callbacks, **trainer_options).fit(method, data, ckpt_path=ckpt_path)
    return method


def predictions(method, data, **options):
    return Predictions.join(trainer(**options).predict(method, data))


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


class Recorder(pl.Callback):
    """Notes what a function of the module and the batch gives after each batch."""

    def __init__(self, note):
        self.note, self.notes = note, []

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.notes.append(self.note(module, batch))


class LinearProbe(pl.LightningModule):
    """An ordinary LightningModule, which knows nothing of shiftbench but the fields of a batch."""

    def __init__(self, in_features, classes):
        super().__init__()
        self.layer = nn.Linear(in_features, classes)

    def forward(self, x):
        return self.layer(x.flatten(1))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch.source), batch.source_labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)
