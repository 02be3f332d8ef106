"""A captured step must agree with an eager one.

Without a GPU, a tape stands in for the CUDA graph. Like a graph it holds operators, addresses and
frozen Python numbers, runs no Python when replayed, and refuses to read a value back.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shiftbench.methods import GradientMethod, SourceOnly
from shiftbench.methods.base import capture
from shiftbench.methods.registry import registered
from tests.toys import fit_predict, toy_data

CAPTURABLE = [m for m in registered().values() if issubclass(m, GradientMethod) and m.capturable]
NEEDS_THE_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        gather = operator is torch.ops.aten.index.Tensor
        if gather and all(index.dtype == torch.int64 for index in args[1]):
            pass
        elif NEEDS_THE_HOST & set(operator.tags) or operator is torch.ops.aten.lift_fresh.default:
            raise RuntimeError(f"{operator} cannot be captured")
        result = operator(*args, **(kwargs or {}))
        if operator.namespace == "aten":
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, kept in self.calls:
            new = operator(*args, **kwargs)
            for old, value in zip(tree_leaves(kept), tree_leaves(new), strict=True):
                if old is not None and old.data_ptr() != value.data_ptr():
                    old.copy_(value)


@pytest.fixture
def tape(monkeypatch):
    stream = SimpleNamespace(wait_stream=lambda other: None)
    monkeypatch.setattr(capture, "can_capture", lambda device: True)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Tape)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, stream: graph)


def train(method_class, track, eager, large=False):
    data = toy_data(track, resident=True)
    method = method_class.from_datamodule(
        data, steps=12, batch_size=8, steps_per_call=5, capture=not eager
    )
    if large:  # It then runs in bf16, and is compiled.
        method.encoder.large = method.encoder.bf16 = True
    predictions = fit_predict(method, data)
    assert method.captured != eager
    state = {name: value.clone() for name, value in method.state_dict().items()}
    return state | {"scores": predictions.unknown_score}


@pytest.mark.parametrize("track", ["frozen", "finetune"])
@pytest.mark.parametrize("method", CAPTURABLE)
def test_a_replayed_tape_agrees_with_eager_steps(tape, method, track):
    torch.testing.assert_close(train(method, track, False), train(method, track, True))


@pytest.mark.parametrize("frozen_by_capture", [False, True])
def test_a_ramp_survives_capture_only_as_a_tensor(tape, frozen_by_capture):
    class Ramped(SourceOnly):
        calls = 0

        def losses(self, batch):
            self.calls += 1
            ramp = self.calls if frozen_by_capture else batch.step
            return {"source": ramp * super().losses(batch)["source"]}

    captured, eager = (train(Ramped, "frozen", eager)["scores"] for eager in (False, True))
    assert torch.allclose(captured, eager) != frozen_by_capture


def test_the_tape_refuses_a_step_that_reads_a_value(tape):
    class Branching(SourceOnly):
        def before_step(self, batch):
            batch.source.sum().item()

    with pytest.raises(RuntimeError, match="cannot be captured"):
        train(Branching, "frozen", False)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", CAPTURABLE)
def test_a_cuda_graph_agrees_with_eager_steps(method):
    for track in ("frozen", "finetune"):
        captured, eager = (train(method, track, eager) for eager in (False, True))
        torch.testing.assert_close(captured, eager, rtol=1e-3, atol=1e-3)
    # Compiled kernels round to bf16 at other places than eager ones.
    captured, eager = (train(method, "finetune", eager, True) for eager in (False, True))
    torch.testing.assert_close(captured, eager, rtol=0.05, atol=0.05)
