"""The options of a sweep, declared once for the command line and for Python."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
)

from datamodules.errors import InputError

T = TypeVar("T")


def _items(value: Any) -> list[Any]:
    """A comma-separated string, one value or several, without repeats."""
    if isinstance(value, str):
        value = filter(None, map(str.strip, value.split(",")))
    elif not isinstance(value, Iterable):
        value = [] if value is None else [value]
    return list(dict.fromkeys(str(item) if isinstance(item, Path) else item for item in value))


def _pair(value: Any) -> Any:
    if isinstance(value, str) and value.count(":") != 1:
        raise ValueError("a pair is written source:target")
    return value.split(":") if isinstance(value, str) else value


def _assignments(value: Any) -> dict[str, list[Any]]:
    if isinstance(value, Mapping):
        return {key: _items(values) for key, values in value.items()}
    grid: dict[str, list[Any]] = {}
    for assignment in [value] if isinstance(value, str) else value or []:
        key, _, values = assignment.partition("=")
        grid.setdefault(key.strip(), []).extend(_items(values))
    return grid


Several = Annotated[tuple[T, ...], BeforeValidator(_items)]
Pair = Annotated[tuple[str, str], BeforeValidator(_pair)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def _option(default: Any, form: str, description: str, **limits: Any) -> Any:
    return Field(default, title=form, description=description, **limits)


class Options(BaseModel):
    """Each field's title is the form of its value on the command line."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    setting: Several[str] = _option(
        ("open",),
        "NAMES",
        "closed (cda), partial (pda), open (oda), universal (opda, unida), weak (wsoda), "
        "open-domain (uodr) or all. Default: open.",
        min_length=1,
    )
    dataset: Several[str] = _option(
        (), "NAMES", "Names or folders. Default: those in the data folder, or else digits."
    )
    method: Several[str] = _option(
        (), "NAMES", "Names, my.py:MyMethod or all. Default: those designed for the setting."
    )
    pairs: Several[Pair] = _option((), "PAIRS", "Such as amazon:webcam,dslr:amazon. Default: all.")
    seeds: Several[Seed] = _option((0,), "NUMBERS", "Such as 0,1,2. Default: 0.", min_length=1)
    split: str | None = _option(
        None, "NAME", "A name from `shiftbench list`, counts such as 10/5/50, or a .toml file."
    )
    track: Literal["frozen", "finetune"] = _option(
        "frozen", "frozen|finetune", "Train above cached features (the default), or end to end."
    )
    backbone: str | None = _option(None, "TAG", "A full timm tag. Default: resnet50.tv_in1k.")
    weights: UserPath | None = _option(
        None, "FILE", "The backbone's weights as .safetensors, in place of a download."
    )
    features: UserPath | None = _option(
        None, "FILE", "An .npz with features, paths and backbone, in place of extraction."
    )
    budget: Literal["paper", "quick"] = _option(
        "paper", "paper|quick", "Each method's own step count (the default), or a tenth of it."
    )
    steps: PositiveInt | None = _option(None, "N", "A step count, in place of the budget.")
    set: Annotated[dict[str, list[Any]], BeforeValidator(_assignments)] = _option(
        {}, "KEY=VALUES", "Options such as dance.margin=0.3,0.5, each a row. May be repeated."
    )
    data: UserPath | None = _option(
        None, "DIR", "The folder of datasets. Default: $SHIFTBENCH_DATA, or else ./data."
    )
    out: UserPath = _option(Path("runs"), "DIR", "Where results go. Default: runs.")
    jobs: PositiveInt | None = _option(
        None, "N", "How many runs go at once. Default: fill the GPUs, or the cores."
    )
    eager: bool = _option(False, "", "On a GPU, neither compile nor capture the training step.")
    debug: bool = _option(False, "", "Run in this process, and stop at the first error.")

    @classmethod
    def parse(cls, **options: Any) -> Self:
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"--{fault['loc'][0]} {fault['input']!r}: {reason}.") from None
