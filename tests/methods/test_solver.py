import numpy as np
import pytest

from shiftbench.benchmark import InputError
from shiftbench.benchmark.plan import plan
from shiftbench.methods.base.solver import Solver
from shiftbench.methods.registry import registered
from shiftbench.methods.solvers.lsvm import Lsvm
from tests.toys import run_here

SOLVERS = [name for name, method in registered().items() if issubclass(method, Solver)]


@pytest.fixture
def calls(monkeypatch):
    """What `lsvm` is given."""
    seen, solve = [], Lsvm.solve

    def spy(self, source, target):
        seen.append((source, target))
        return solve(self, source, target)

    monkeypatch.setattr(Lsvm, "solve", spy)
    return seen


def test_a_one_way_method_is_run_each_way_in_the_weak_setting(calls):
    [(record, images)] = run_here(setting="weak", method="lsvm")
    (first, second), (third, fourth) = calls
    assert np.array_equal(first.features, fourth.features)
    assert np.array_equal(second.features, third.features)
    assert len(images) == len(first) + len(second) - 2 * (4 * 3 + 9)
    right = images.label == images.path.str.split("/").str[1]
    by_domain = right[~images.rejected].groupby(images.path.str[0]).mean()
    assert (by_domain > 0.4).tolist() == [True, True]
    assert record.run.board.setting == "weak"


def test_a_solver_that_would_not_fit_offers_a_variant_that_does(monkeypatch, calls):
    options = {"method": "lsvm", "setting": "closed", "pairs": "printed:handwritten"}
    [(whole, _)] = run_here(**options)
    monkeypatch.setattr(plan, "usable_memory", lambda: 120_000_000)
    with pytest.raises(InputError, match=r"Skipping lsvm .* memory.* --set lsvm\.subsample=1000"):
        run_here(**options)

    calls.clear()
    [(sampled, images)] = run_here(**options, set="lsvm.subsample=1000")
    assert [(len(source), len(target)) for source, target in calls] == [(1000, 899), (1000, 898)]
    assert np.bincount(calls[0][0].labels).tolist() == [100] * 10
    assert (sampled.run.variant, len(images)) == ("subsample=1000", 1797)
    assert sampled.scores.accuracy == pytest.approx(whole.scores.accuracy, abs=3)


def test_the_final_classifier_is_recorded():
    found = run_here(setting="closed,weak", method="tca,ati", pairs="printed:handwritten")
    kinds = [record.details["classifier"] for record, _ in found]
    assert kinds == ["osnn", "lsvm+osvm", "lsvm", "lsvm"]


@pytest.mark.parametrize("method", SOLVERS)
def test_solvers_work_on_signed_features(real, method):
    file = real("features/office31-dinov2-large.npz")
    [(record, _)] = run_here(method=method, pairs="dslr:webcam", features=file)
    assert sum(record.counts.closest) > 0.9 * sum(record.counts.images)
