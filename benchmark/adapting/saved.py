"""A saved model: one safetensors file, whose metadata is JSON. It holds no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from numpy.typing import NDArray
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from benchmark.results.records import Model
from datamodules.errors import InputError
from datamodules.files import atomically

KEY = "shiftbench"


class Header(Model):
    format: Literal[1] = 1
    classes: tuple[str, ...] = Field(min_length=2)
    backbone: str
    weights: str
    """The tag, or the SHA-256 of a file."""
    method: str
    options: dict[str, list[str]]
    """As `--set` gave them."""
    seed: int
    reject: Literal["auto", "never"]


@dataclass(frozen=True)
class Saved:
    """It has the target's `digests` and `labels`.

    For `shift` the other tensors are its `Model`. For another method they are `source`,
    `source_labels` and `target`: the features from which it is fitted again.
    """

    header: Header
    tensors: dict[str, NDArray[Any]]

    def write(self, file: Path) -> None:
        tensors = {name: tensor.copy(order="C") for name, tensor in self.tensors.items()}
        with atomically(file) as draft:
            draft.write_bytes(save(tensors, {KEY: self.header.model_dump_json()}))

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            with safe_open(file, "np") as stored:
                header = Header.model_validate_json((stored.metadata() or {})[KEY])
                return cls(header, {name: stored.get_tensor(name) for name in stored.keys()})  # noqa: SIM118
        except ValidationError as error:
            newer = any(fault["loc"] == ("format",) for fault in error.errors())
            cause = "from a newer shiftbench. Upgrade to read it" if newer else "damaged"
            raise InputError(f"{file} is {cause}.") from None
        except (OSError, SafetensorError, KeyError) as error:
            raise InputError(f"{file} is not a model from `adapt --save` ({error}).") from None
