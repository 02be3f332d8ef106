"""Save and restore the global random generators of Python, NumPy and torch."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")


def seed_generators(seed: int) -> None:
    """Seed the host's generators. Unlike `seed_everything`, it sets no environment variable."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)


def get_random_state(device: torch.device = CPU) -> dict[str, Any]:
    """Return the generators' state, as values that `torch.load` reads with `weights_only`."""
    name, keys, *rest = np.random.get_state(legacy=True)  # noqa: NPY002
    state = {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
    }
    if device.type == "cuda":
        state["cuda"] = torch.cuda.get_rng_state(device)
    return state


def set_random_state(state: Mapping[str, Any], device: torch.device = CPU) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])  # noqa: NPY002
    torch.set_rng_state(state["torch"].cpu())
    if "cuda" in state and device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"].cpu(), device)


@contextmanager
def isolated_generators(device: torch.device = CPU) -> Iterator[None]:
    """Leave the generators after the block as they were before it."""
    state = get_random_state(device)
    try:
        yield
    finally:
        set_random_state(state, device)
