"""A saved model: one safetensors file, whose metadata is JSON. It holds no code."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from numpy.typing import NDArray
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import atomically
from shiftbench.datamodules.scoring.scores import StrictModel

KEY = "shiftbench"


class Header(StrictModel):
    format: Literal[1, 2] = 2
    classes: tuple[str, ...] = Field(min_length=2)
    backbone: str
    weights: str
    """The tag, or the SHA-256 of a file."""
    checksum: str | None = None
    """The SHA-256 of the weights' file, whether it was given or is the tag's own."""
    method: str
    method_version: int = 1
    options: dict[str, list[str]]
    """As `--set` gave them."""
    seed: int
    reject: Literal["auto", "never"]

    def in_format_2(self) -> Self:
        """Format 1 called the learning rate `rate`, and its methods had the versions of 0.2.0."""
        if self.format == 2:
            return self
        options = {re.sub(r"\.rate$", ".lr", key): values for key, values in self.options.items()}
        version = 2 if self.method.lower() == "san" else 1
        return self.model_copy(update={"format": 2, "options": options, "method_version": version})


@dataclass(frozen=True)
class Saved:
    """It has the target's `digests` and `labels`.

    For `shift` the other tensors are its `Model`. For another method they are `source`,
    `source_labels` and `target`: the features from which it is fitted again.
    """

    header: Header
    tensors: dict[str, NDArray[Any]]

    @property
    def is_fitted_again(self) -> bool:
        return "prototypes" not in self.tensors

    def write(self, file: Path) -> None:
        tensors = {name: tensor.copy(order="C") for name, tensor in self.tensors.items()}
        with atomically(file) as draft:
            draft.write_bytes(save(tensors, {KEY: self.header.model_dump_json()}))

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            with safe_open(file, "np") as stored:
                header = Header.model_validate_json((stored.metadata() or {})[KEY]).in_format_2()
                return cls(header, {name: stored.get_tensor(name) for name in stored.keys()})  # noqa: SIM118
        except ValidationError as error:
            newer = any(fault["loc"] == ("format",) for fault in error.errors())
            cause = "from a newer shiftbench. Upgrade to read it" if newer else "damaged"
            raise InputError(f"{file} is {cause}.") from None
        except (OSError, SafetensorError, KeyError) as error:
            raise InputError(f"{file} is not a model from `adapt --save` ({error}).") from None
