"""The index that planning reads must say what the methods' classes say."""

import json
from dataclasses import replace
from itertools import product
from typing import get_args

import pytest

from shiftbench import methods
from shiftbench.datamodules import InputError
from shiftbench.datamodules.task import Track
from shiftbench.methods import index
from shiftbench.methods.catalogue.serialisation import from_json
from shiftbench.methods.catalogue.spec import Budget
from shiftbench.methods.registry import registered
from tools.index import files

PRESETS = {
    "adgcn": {"propagation": "weighted"},
    "ati-lambda": {"outliers": 0.5},
    "ati-lambda-n1": {"neighbours": 1},
    "ati-lambda-n2": {"neighbours": 2},
    "dgcn": {"propagation": "dense"},
    "pmd": {"discrepancy": 0.005, "gate": -1},
    "pmd-bgcn": {"adapter": True, "discrepancy": 0.1},
    "uodtn-distance": {"form": "distance", "discrepancy": 0.1},
    "uodtn-lb": {"graph_weight": 0, "discrepancy": 0},
    "uodtn-lb-sgmd": {"graph_weight": 0},
    "uodtn-unknown": {"whole_batch": True},
}
"""The defaults that each preset changes."""

VALUES = [-1, 0, 0.5, 1, 2, "3", "nan", True, None, "osnn", "dense", "ratio", "distance", __file__]
"""They lie on both sides of every option's bounds, and each is wrong for some option."""


def indexed(name):
    """Return a method's spec from the committed file, even if the source has changed since."""
    return from_json(json.loads(index.FILE.read_bytes())["methods"][name])


def outcome(spec, option, value):
    """Return the validated value and its type, or the message that refuses it."""
    try:
        validated = spec.validate(option, value)
    except InputError as error:
        return str(error)
    return validated, type(validated)


def own_members(cls):
    """Return the names that a class defines, without those that Python adds."""
    return {name for name in vars(cls) if not name.startswith("__")} - {"_abc_impl"}


def test_the_committed_index_and_stub_are_current():
    expected = files()
    assert {file.name for file in expected} == {"index.json", "__init__.pyi"}
    for file, content in expected.items():
        assert file.read_text("utf-8").splitlines() == content.splitlines(), "Run `make index`."


def test_planning_knows_every_method():
    assert list(index.built_in()) == list(registered())


@pytest.mark.parametrize("name", registered())
def test_the_index_has_a_methods_facts_and_defaults(name):
    read, spec = indexed(name), registered()[name].spec()
    assert replace(read, config_types=spec.config_types) == spec
    datasets = ["digits", *spec.dataset_defaults]
    for case in product(get_args(Track), datasets, [1, 2], get_args(Budget)):
        assert repr(read.defaults(*case)) == repr(spec.defaults(*case))  # It tells 1 from 1.0.


@pytest.mark.parametrize("name", registered())
def test_the_index_validates_options_as_the_class_does(name):
    read, spec = indexed(name), registered()[name].spec()
    for option, default in spec.config.items():
        values = [default, [], *VALUES]
        outcomes = [outcome(read, option, value) for value in values]
        assert outcomes == [outcome(spec, option, value) for value in values]
        assert outcomes[0][0] == default
        assert outcomes[1].startswith(f"{name}.{option}=[]: ")
    for option in ("lr", "no_such_option"):
        assert outcome(read, option, 0.1) == outcome(spec, option, 0.1)


@pytest.mark.parametrize("method", registered().values())
def test_every_method_imports_by_the_name_of_its_class(method):
    assert getattr(methods, method.__name__) is method
    assert method.__name__ in methods.__all__


def test_the_presets_are_the_methods_that_have_no_code_of_their_own():
    without_code = {
        name
        for name, method in registered().items()
        if own_members(method) <= {"name", "Config", "designed_for"}
    }
    assert without_code == PRESETS.keys()


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_differs_from_its_parent_only_in_its_defaults(name):
    preset = registered()[name]
    [parent] = preset.__bases__
    spec, inherited = preset.spec(), parent.spec()
    assert dict(spec.config.items() - inherited.config.items()) == PRESETS[name]
    assert own_members(preset.Config) == PRESETS[name].keys()
    assert set(spec.designed_for) <= set(inherited.designed_for)
    own = ("name", "class_name", "summary", "designed_for", "config")
    assert replace(spec, **{field: getattr(inherited, field) for field in own}) == inherited
