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
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from shiftbench.datamodules.errors import InputError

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


def _flags(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value
    parts = [
        flag.lstrip("-").partition("=") for flag in ([value] if isinstance(value, str) else value)
    ]
    return {name: given if equals else True for name, equals, given in parts}


Several = Annotated[tuple[T, ...], BeforeValidator(_items)]
Pair = Annotated[tuple[str, str], BeforeValidator(_pair)]
Word = Annotated[str, Field(pattern=r"^[^\r\n]+$", coerce_numbers_to_str=True)]
"""It goes into a batch script, where a new line would start a command."""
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
        (), "NAMES", "Names, my.py:MyMethod, all, or designed: those for the setting, the default."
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
    devices: PositiveInt = _option(1, "N", "How many devices share one run, through DDP.")
    launcher: Literal["local", "slurm"] = _option(
        "local", "local|slurm", "Run on this machine (the default), or as Slurm job arrays."
    )
    partition: Word | None = _option(None, "NAME", "Slurm's partition.")
    time: int = _option(240, "MINUTES", "A Slurm job is requeued after this. Default: 240.", ge=5)
    gpu: Word | None = _option(
        None, "any|none|TYPE", "The GPUs to ask Slurm for. Default: any to fine-tune, else none."
    )
    nodes: PositiveInt = _option(1, "N", "How many of Slurm's nodes a run's devices are on.")
    sbatch: Annotated[
        dict[Annotated[str, Field(pattern=r"^[a-z-]+$")], Word | Literal[True]],
        BeforeValidator(_flags),
    ] = _option({}, "FLAG=VALUE", "Any other, such as account=lab. May be repeated.")
    checkpoint_every: NonNegativeFloat = _option(
        300, "SECONDS", "The time between a run's checkpoints. Default: 300."
    )
    keep_checkpoints: bool = _option(False, "", "Keep each run's last checkpoint.")
    wandb: bool = _option(False, "", "Also log each run and the boards to Weights & Biases.")
    dry_run: bool = _option(False, "", "Show the runs and what they would cost, and stop.")
    eager: bool = _option(False, "", "On a GPU, neither compile nor capture the training step.")
    debug: bool = _option(False, "", "Run in this process, and stop at the first error.")

    @property
    def wants_gpus(self) -> bool:
        """From Slurm."""
        return self.track == "finetune" if self.gpu is None else self.gpu != "none"

    @model_validator(mode="after")
    def _agree(self) -> Self:
        of_slurm = {"partition", "time", "gpu", "nodes", "sbatch"} & self.model_fields_set
        if of_slurm and self.launcher != "slurm":
            raise ValueError(f"--{min(of_slurm)} needs --launcher slurm")
        if self.debug and (self.devices > 1 or self.launcher != "local"):
            raise ValueError("--debug runs in this process. Drop --devices and --launcher")
        if self.devices % self.nodes:
            raise ValueError("--devices counts those of all nodes, so --nodes must divide it")
        return self

    @classmethod
    def parse(cls, **options: Any) -> Self:
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ")
            flags = [f"--{name} ".replace("_", "-") for name in fault["loc"][:1]]
            where = "".join(f"{flag}{fault['input']!r}: " for flag in flags)
            raise InputError(f"{where}{reason}.") from None
