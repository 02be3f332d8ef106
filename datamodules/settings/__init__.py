"""One LightningDataModule for each setting: how it poses a task, and how that is judged."""

from typing import Any, TypeAlias

from datamodules.errors import choose
from datamodules.settings.base import Setting
from datamodules.settings.one_way import ClosedSet, OpenDomain, OpenSet, PartialSet, Universal
from datamodules.settings.weak import Weak

AnySetting: TypeAlias = type[Setting[Any]]

_ALL: tuple[AnySetting, ...] = (ClosedSet, PartialSet, OpenSet, Universal, Weak, OpenDomain)
SETTINGS = {setting.name: setting for setting in _ALL}


def find_setting(name: str) -> AnySetting:
    aliases = {alias: setting for setting in _ALL for alias in setting.aliases}
    return choose("setting", name.lower(), SETTINGS | aliases)
