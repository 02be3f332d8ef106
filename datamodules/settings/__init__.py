"""What each setting is: its name, its metrics, and how it turns a split into a task."""

from typing import Any, TypeAlias

from shiftbench.datamodules.errors import choose
from shiftbench.datamodules.settings.base import Setting
from shiftbench.datamodules.settings.one_way import (
    ClosedSetting,
    OpenDomainSetting,
    OpenSetting,
    PartialSetting,
    UniversalSetting,
)
from shiftbench.datamodules.settings.weak import WeakSetting

AnySetting: TypeAlias = type[Setting[Any]]

_ALL: tuple[AnySetting, ...] = (
    ClosedSetting,
    PartialSetting,
    OpenSetting,
    UniversalSetting,
    WeakSetting,
    OpenDomainSetting,
)
SETTINGS = {setting.name: setting for setting in _ALL}


def find_setting(name: str) -> AnySetting:
    aliases = {alias: setting for setting in _ALL for alias in setting.aliases}
    return choose("setting", name.lower(), SETTINGS | aliases)
