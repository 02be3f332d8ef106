"""All that training changes, as plain values and tensors, and the way back."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from methods import Method

OF_THE_RUNNER = {"training", "eager", "captured", "resume_at", "pristine"}
"""Attributes that say how a run is executed, and not how far it has come."""


def take(method: Method, optimizers: Sequence[Optimizer]) -> dict[str, Any]:
    """A method's plain attributes are in it too, so that none has to write code to be resumed."""
    chance = {
        "python": random.getstate(),
        "numpy": _pack(np.random.get_state()),  # noqa: NPY002
        "torch": torch.get_rng_state(),
    }
    if method.device.type == "cuda":
        chance["cuda"] = torch.cuda.get_rng_state(method.device)
    return {
        "state_dict": method.state_dict(),
        "optimizers": [optimizer.state_dict()["state"] for optimizer in optimizers],
        "attributes": {name: _attributes(part) for name, part in method.named_modules()},
        "chance": chance,
    }


def restore(method: Method, optimizers: Sequence[Optimizer], snapshot: dict[str, Any]) -> None:
    method.load_state_dict(snapshot["state_dict"])
    for optimizer, state in zip(optimizers, snapshot["optimizers"], strict=True):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    for name, part in method.named_modules():
        vars(part).update({key: _unpack(it) for key, it in snapshot["attributes"][name].items()})
    chance = snapshot["chance"]
    random.setstate(chance["python"])
    np.random.set_state(_unpack(chance["numpy"]))  # noqa: NPY002
    torch.set_rng_state(chance["torch"])
    if "cuda" in chance:
        torch.cuda.set_rng_state(chance["cuda"], method.device)


class NotPlain(Exception):
    """A value is more than numbers, text, arrays, generators and containers of them."""


def _attributes(part: nn.Module) -> dict[str, Any]:
    packed = {}
    for name in vars(part).keys() - vars(nn.Module()).keys() - OF_THE_RUNNER:
        try:
            if not name.startswith("_"):
                packed[name] = _pack(vars(part)[name])
        except NotPlain:
            continue
    return packed


def _pack(value: Any) -> tuple[str, Any]:
    """A kind and a content that `torch.load` reads with `weights_only`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "array" if isinstance(value, np.ndarray) else "scalar", torch.tensor(np.array(value))
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        return "generator", value.bit_generator.state
    if type(value) in (list, tuple, set, dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, list(map(_pack, items))
    if type(value) is Tensor:
        return "as it is", value.detach()
    if type(value) in (bool, int, float, str, type(None)):
        return "as it is", value
    raise NotPlain


def _unpack(packed: tuple[str, Any]) -> Any:
    kind, content = packed
    if kind in ("array", "scalar"):
        return content.numpy() if kind == "array" else content.numpy()[()]
    if kind == "generator":
        generator = np.random.default_rng()
        generator.bit_generator.state = content
        return generator
    containers: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "dict": dict}
    return containers[kind](map(_unpack, content)) if kind in containers else content
