"""A method with its options and recipe resolved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from benchmark.options import Options
from datamodules.datasets.catalogue import INCOMPLETE, Card
from datamodules.errors import InputError, choose
from datamodules.hashing import checksum
from datamodules.task import Task
from methods import GradientMethod, Method, Recipe
from methods.core.registry import Reference
from methods.parts.encoders import Encoder

QUICK_DIVISOR = 10


@dataclass(frozen=True)
class Variant:
    """It holds plain values, as a user's class cannot be sent to a worker."""

    reference: Reference
    name: str
    """The options that differ from the defaults."""
    config: dict[str, Any]
    recipe: Recipe | None

    @property
    def method(self) -> type[Method]:
        return self.reference.load()

    def resolved(self) -> dict[str, Any]:
        """A file stands for its content, so that an edit to it is a change of config."""
        files = {
            k: _content(v, v.stat().st_mtime_ns)
            for k, v in self.config.items()
            if isinstance(v, Path)
        }
        return to_jsonable_python(
            (asdict(self.recipe) if self.recipe else {}) | self.config | files
        )

    def memory(self, task: Task, width: int) -> int:
        config = self.method.Config(**self.config)
        return max(self.method.memory(way, config, width) for way in task.each_way())

    def build(self, task: Task, encoder: Encoder, eager: bool = False) -> Method:
        method = self.method
        if issubclass(method, GradientMethod):
            return method(task, encoder, method.Config(**self.config), self.recipe, eager)
        return method(task, encoder, method.Config(**self.config))


def budget_name(options: Options) -> str:
    return f"{options.steps}-step" if options.steps else options.budget


def variants(
    reference: Reference, card: Card, frozen_scale: int, options: Options
) -> Iterator[Variant]:
    """One for each combination of the values that `--set` gives a method."""
    method = reference.load()
    if "__dataclass_fields__" not in vars(method.Config):
        raise InputError(f"The Config of {method.name} needs @dataclass(frozen=True).")
    config = asdict(method.Config())
    own = method.dataset_defaults.get(card.name.removesuffix(INCOMPLETE), {})
    config |= {key: value for key, value in own.items() if key in config}
    of_paper = {key: value for key, value in own.items() if key not in config}
    recipe = _recipe(method, of_paper, frozen_scale, options)
    of_recipe = _types(Recipe) if recipe else {}
    of_recipe.pop("steps", None)  # That is the budget, which has its own boards.
    grid = _grid(method.name, of_recipe | _types(method.Config), options.set)
    defaults = (asdict(recipe) if recipe else {}) | config
    for values in product(*grid.values()):
        changed = {k: v for k, v in zip(grid, values, strict=True) if v != defaults[k]}
        yield Variant(
            reference,
            name=",".join(
                f"{key}={getattr(value, 'name', value)}" for key, value in changed.items()
            ),
            config=config | {k: v for k, v in changed.items() if k in config},
            recipe=recipe
            and replace(recipe, **{k: v for k, v in changed.items() if k not in config}),
        )


def _recipe(
    method: type[Method], of_paper: dict[str, Any], frozen_scale: int, options: Options
) -> Recipe | None:
    if not issubclass(method, GradientMethod):
        return None
    recipe = replace(method.finetune_recipe, **of_paper)
    # A method with one recipe for both tracks is not rescaled to UniOOD's lengths.
    if options.track == "frozen" and method.frozen_recipe != method.finetune_recipe:
        recipe = replace(method.frozen_recipe, steps=method.frozen_recipe.steps * frozen_scale)
    steps = -(-recipe.steps // QUICK_DIVISOR) if options.budget == "quick" else recipe.steps
    return replace(recipe, steps=options.steps or steps)


@lru_cache
def _content(file: Path, modified: int) -> str:
    return f"{file.name} {checksum(file)}" if file.is_file() else file.name


def _types(options: type) -> dict[str, Any]:
    return get_type_hints(options, include_extras=True)


def _grid(
    method: str, types: Mapping[str, Any], assignments: Mapping[str, Sequence[Any]]
) -> dict[str, list[Any]]:
    grid = {}
    for key, values in sorted(assignments.items()):
        owner, _, option = key.rpartition(".")
        if owner == method:
            kind = choose(f"option of {method} called", option, types)
            adapter = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
            given = [None if str(value).lower() == "none" else value for value in values]
            try:
                grid[option] = list(dict.fromkeys(map(adapter.validate_python, given)))
            except ValidationError as error:
                fault = error.errors()[0]
                raise InputError(f"--set {key}={fault['input']}: {fault['msg']}.") from None
    return grid
