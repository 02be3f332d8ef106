"""A method's name, options and recipes, and how their values are resolved for one run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, Literal, TypeAlias, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from shiftbench.datamodules.datasets.catalogue import INCOMPLETE
from shiftbench.datamodules.errors import InputError, choose
from shiftbench.datamodules.task import Task, Track
from shiftbench.methods.catalogue.recipe import Recipe
from shiftbench.methods.catalogue.requirements import MemoryUse, Requirements

Budget: TypeAlias = Literal["paper", "quick"]

QUICK_DIVISOR = 10


@dataclass(frozen=True)
class MethodSpec:
    """All that planning a run needs to know of a method."""

    name: str
    module: str
    class_name: str
    summary: str
    version: int
    designed_for: tuple[str, ...]
    requirements: Requirements
    memory_use: MemoryUse | None
    config: Mapping[str, Any]
    """The default of each field of the method's `Config`."""
    config_types: Mapping[str, Any]
    recipes: Mapping[Track, Recipe]
    """A solver has none."""
    dataset_defaults: Mapping[str, Mapping[str, Any]]
    own_obstacle: Callable[[Task, Track], str | None] | None = None
    """The method's `obstacle`, if it has code of its own."""

    @property
    def is_solver(self) -> bool:
        return not self.recipes

    def obstacle(self, task: Task, track: Track) -> str | None:
        """Return the reason why the method cannot run on a task, if there is one."""
        return (self.own_obstacle or self.requirements.obstacle)(task, track)

    def memory(self, task: Task, width: int, options: Mapping[str, Any]) -> int:
        """Return the most bytes that a run needs, or 0 if that cannot be told in advance."""
        if self.memory_use is None:
            return 0
        subsample = options.get("subsample")
        return max(self.memory_use.estimate(way, width, subsample) for way in task.directions())

    def defaults(
        self, track: Track, dataset: str = "", frozen_scale: int = 1, budget: Budget = "paper"
    ) -> dict[str, Any]:
        """Return the default of every field of the recipe and of the config."""
        of_dataset = self.dataset_defaults.get(dataset.removesuffix(INCOMPLETE), {})
        config = {name: of_dataset.get(name, value) for name, value in self.config.items()}
        if self.is_solver:
            return config
        finetune, frozen = self.recipes["finetune"], self.recipes["frozen"]
        of_recipe = {k: self.validate(k, v) for k, v in of_dataset.items() if k not in config}
        recipe = replace(finetune, **of_recipe)
        # A method with one recipe for both tracks is not rescaled to UniOOD's lengths.
        if track == "frozen" and frozen != finetune:
            recipe = replace(frozen, steps=frozen.steps * frozen_scale)
        divisor = choose("budget", budget, {"paper": 1, "quick": QUICK_DIVISOR})
        return asdict(replace(recipe, steps=math.ceil(recipe.steps / divisor))) | config

    def validate(self, option: str, value: Any) -> Any:
        """Return a value, or the text of one, as the option's type. Raise if it does not fit."""
        types = {**({} if self.is_solver else field_types(Recipe)), **self.config_types}
        annotation = choose(f"option of {self.name} called", option, types)
        config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
        try:
            return TypeAdapter(tuple[annotation], config=config).validate_python([value])[0]  # type: ignore[valid-type]
        except ValidationError as error:
            raise InputError(f"{self.name}.{option}={value}: {error.errors()[0]['msg']}.") from None


@cache
def field_types(options: type) -> dict[str, Any]:
    """Return the annotation of each field of a dataclass."""
    hints = get_type_hints(options, include_extras=True)
    return {name: hints[name] for name in options.__dataclass_fields__ if name in hints}  # type: ignore[attr-defined]
