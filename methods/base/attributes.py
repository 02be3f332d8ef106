"""Save and restore a method's plain attributes, so that it needs no code to be resumed."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

Packed = tuple[str, Any]
"""A value's kind, and a content that `torch.load` reads with `weights_only`."""

OF_THE_EXECUTION = {"captured", "bf16"}
"""These attributes say how a run is executed, and not how far it has come."""


class NotPlain(Exception):
    """A value is more than numbers, text, arrays, generators and containers of them."""


def get_attributes(method: nn.Module) -> dict[str, dict[str, Packed]]:
    """Return the plain, public attributes of each module within a method."""
    attributes: dict[str, dict[str, Packed]] = {}
    for path, module in method.named_modules():
        attributes[path] = {}
        for name, value in vars(module).items():
            if name.startswith("_") or name in _not_saved():
                continue
            try:
                attributes[path][name] = _pack(value)
            except NotPlain:
                continue
    return attributes


def set_attributes(method: LightningModule, attributes: Mapping[str, Mapping[str, Packed]]) -> None:
    for path, module in method.named_modules():
        for name, packed in attributes.get(path, {}).items():
            vars(module)[name] = _unpack(packed, method.device)


@cache
def _not_saved() -> set[str]:
    return vars(LightningModule()).keys() | OF_THE_EXECUTION


def _pack(value: Any) -> Packed:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "array" if isinstance(value, np.ndarray) else "scalar", torch.tensor(np.array(value))
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        return "generator", value.bit_generator.state
    if type(value) in (list, tuple, set, dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, list(map(_pack, items))
    if type(value) is Tensor:
        return "on the host" if value.is_cpu else "on the device", value.detach()
    if type(value) in (bool, int, float, str, type(None)):
        return "as it is", value
    raise NotPlain


def _unpack(packed: Packed, device: torch.device) -> Any:
    kind, content = packed
    match kind:
        case "array":
            return content.cpu().numpy()
        case "scalar":
            return content.cpu().numpy()[()]
        case "generator":
            generator = np.random.default_rng()
            generator.bit_generator.state = content
            return generator
        case "on the host":
            return content.cpu()
        case "on the device":
            return content.to(device)
        case "as it is":
            return content
    containers: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "dict": dict}
    return containers[kind](_unpack(item, device) for item in content)
