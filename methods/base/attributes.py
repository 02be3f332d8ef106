"""Save and restore a method's plain attributes, so that it needs no code to be resumed."""

from functools import cache
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

Packed = tuple[str, Any]
"""A value's kind, and a content that `torch.load` reads with `weights_only`."""
Attributes = dict[str, dict[str, Packed]]
"""By the path of a module, and then by name."""

SCALAR = "as it is"
OF_THE_EXECUTION = {"captured", "bf16"}
"""These attributes say how a run is executed, and not how far it has come."""


class NotPlain(Exception):
    """A value is more than numbers, text, arrays, generators and containers of them."""


def get_attributes(method: nn.Module, unless: Attributes | None = None) -> Attributes:
    """Return the plain, public attributes of each module within a method.

    Those that still have the value that `get_scalars` gave as `unless` are left out. They follow
    from the options, which `load_from_checkpoint` may be told to change.
    """
    attributes: Attributes = {}
    for path, module in method.named_modules():
        attributes[path], constants = {}, (unless or {}).get(path, {})
        for name, value in vars(module).items():
            if name.startswith("_") or name in _not_saved():
                continue
            try:
                packed = _pack(value)
            except NotPlain:
                continue
            if packed[0] != SCALAR or packed != constants.get(name):
                attributes[path][name] = packed
    return attributes


def get_scalars(method: nn.Module) -> Attributes:
    """Return those of the attributes that are single numbers, text or None."""
    return {
        path: {name: packed for name, packed in attributes.items() if packed[0] == SCALAR}
        for path, attributes in get_attributes(method).items()
    }


def set_attributes(method: LightningModule, attributes: Attributes) -> None:
    for path, module in method.named_modules():
        for name, packed in attributes.get(path, {}).items():
            vars(module)[name] = _unpack(packed, method.device)


@cache
def _not_saved() -> set[str]:
    return vars(LightningModule()).keys() | OF_THE_EXECUTION


def _pack(value: Any) -> Packed:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "array" if isinstance(value, np.ndarray) else "NumPy scalar", torch.tensor(
            np.array(value)
        )
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        return "generator", value.bit_generator.state
    if type(value) in (list, tuple, set, dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, list(map(_pack, items))
    if type(value) is Tensor:
        return "on the host" if value.is_cpu else "on the device", value.detach()
    if type(value) in (bool, int, float, str, type(None)):
        return SCALAR, value
    raise NotPlain


def _unpack(packed: Packed, device: torch.device) -> Any:
    kind, content = packed
    if kind == SCALAR:
        return content
    match kind:
        case "array":
            return content.cpu().numpy()
        case "NumPy scalar":
            return content.cpu().numpy()[()]
        case "generator":
            generator = np.random.default_rng()
            generator.bit_generator.state = content
            return generator
        case "on the host":
            return content.cpu()
        case "on the device":
            return content.to(device)
    containers: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "dict": dict}
    return containers[kind](_unpack(item, device) for item in content)
