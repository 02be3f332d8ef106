"""Turn a method's arguments into its task and its encoder, and a task into plain values."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.backbones import load_network, probe
from shiftbench.datamodules.files import user_path
from shiftbench.datamodules.task import ROLES, UNLABELLED, Side, Task, Track
from shiftbench.methods.nn.encoders import Backbone, Encoder
from shiftbench.sources import ROOT


def task_without_data(classes: int | Sequence[str] | None, target_size: int | None) -> Task:
    """Return the task of a method that is trained on a user's own DataLoader."""
    if isinstance(classes, int):
        classes = [str(label) for label in range(classes)]
    if classes is None or len(classes) < 2:
        raise InputError("Give `classes`, which is two or more, or use `from_datamodule`.")
    source, target = (
        Side(role, np.arange(size), np.full(size, UNLABELLED))
        for role, size in zip(ROLES, (0, target_size or 0), strict=True)
    )
    return Task(tuple(classes), source, target)


def task_to_state(task: Task) -> dict[str, Any]:
    """Return a task as values that `torch.load` reads with `weights_only`."""
    state: dict[str, Any] = dict(vars(task))
    for role in ROLES:
        side = task[role]
        state[role] = side.domain, torch.tensor(side.images), torch.tensor(side.labels)
    if task.graph:  # One of our own is found wherever shiftbench is installed.
        ours = task.graph.is_relative_to(ROOT)
        state["graph"] = str(task.graph.relative_to(ROOT) if ours else task.graph)
    return state


def task_from_state(state: Mapping[str, Any]) -> Task:
    fields = dict(state)
    for role in ROLES:
        domain, images, labels = state[role]
        fields[role] = Side(domain, images.cpu().numpy(), labels.cpu().numpy())
    fields["graph"] = state["graph"] and ROOT / state["graph"]
    return Task(**fields)


def find_backbone(
    backbone: str | nn.Module | BackboneSpec | None, weights: str | Path | None, pretrained: bool
) -> nn.Module | BackboneSpec | None:
    """Return the spec of a tag. Its weights are looked at only if they are to be loaded."""
    if not isinstance(backbone, str):
        return backbone
    if pretrained:
        return BackboneSpec.find(backbone, user_path(weights))
    return BackboneSpec(backbone, user_path(weights), backbone)


def make_encoder(
    track: Track,
    in_features: int | None,
    backbone: nn.Module | BackboneSpec | None,
    pretrained: bool,
) -> Encoder:
    if isinstance(backbone, nn.Module):
        return Backbone(backbone, in_features or _output_width(backbone))
    if track == "frozen":
        if in_features is None:
            raise InputError("Give `in_features` or a `backbone`, or use `from_datamodule`.")
        return Encoder(in_features, backbone)
    if backbone is None:
        raise InputError("A checkpoint holds no code, so give it your module as `backbone` again.")
    network = load_network(backbone, pretrained)
    return Backbone(network, backbone.info.width, backbone, backbone.is_large)


def _output_width(network: nn.Module) -> int:
    """Try the network on ImageNet's size. If it takes other inputs, its last layer may tell."""
    try:
        return probe(network, 224).shape[1]
    except InputError as error:
        layers = [layer for layer in network.modules() if list(layer.parameters(recurse=False))]
        if layers and isinstance(layers[-1], nn.Linear):
            return layers[-1].out_features
        raise InputError(f"{error}\nGive the width of its output as `in_features`.") from None
