import copy
import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from shiftbench.benchmark.run.fitting import fit_predict
from shiftbench.methods import Recipe
from shiftbench.methods.catalogue.recipe import FROZEN
from shiftbench.methods.deep.dance import Dance, entropy_separation
from shiftbench.methods.deep.source_only import SourceOnly
from shiftbench.methods.nn import bank
from tests.toys import toy_problem


def guarded_entropy(logits):
    return -sum(p * torch.log(p + 1e-5) for p in torch.stack(logits).softmax(0))


def direct_loss(prototypes, memory, source, labels, target, rows):
    """The objective, one image and one logit at a time."""
    masked = torch.tensor(-20.0)
    total = 0
    for f, label in zip(source, labels, strict=True):
        total -= torch.stack([w @ f / 0.05 for w in prototypes]).log_softmax(0)[label]
    for a, f in enumerate(target):
        own = [w @ f / 0.05 for w in prototypes]
        banked = [masked if j in rows else v @ f / 0.05 for j, v in enumerate(memory)]
        live = [masked if b == a else g @ f / 0.05 for b, g in enumerate(target)]
        total += 0.05 * guarded_entropy(own + banked + live)
        distance = abs(guarded_entropy(own) - math.log(len(prototypes)) / 2)
        total -= 0.05 * (distance if distance > 0.5 else 0.5)
    return total / len(target)


@pytest.mark.parametrize("track", ["frozen", "finetune"])
def test_training_equals_a_direct_statement_of_the_algorithm(track):
    class Watched(Dance):
        def before_step(self, batch):
            batches.append(copy.deepcopy(batch))

    batches = []
    data, encoder = toy_problem(track, target=14)
    method = Watched(data.task, encoder, recipe=Recipe(steps=6, batch_size=4))
    network = copy.deepcopy(getattr(encoder, "network", torch.nn.Identity())).train()
    prototypes = method.head.weight.detach().clone().requires_grad_()
    fit_predict(method, data)

    memory = torch.zeros(14, encoder.width)
    groups = [{"params": [prototypes]}, {"params": list(network.parameters())}]
    optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=5e-4)
    for i, batch in enumerate(batches):
        for group, rate in zip(optimizer.param_groups, (0.01, 0.001), strict=True):
            group["lr"] = rate * (1 + 10 * i / 6) ** -0.75
        prototypes.data = F.normalize(prototypes.data)
        source, target = F.normalize(network(batch.source)), F.normalize(network(batch.target))
        rows = batch.target_rows.tolist()
        optimizer.zero_grad()
        direct_loss(
            prototypes, memory.clone(), source, batch.source_labels, target, rows
        ).backward()
        optimizer.step()
        memory[rows] = target.detach()

    assert len(batches) == 6
    torch.testing.assert_close(method.head.weight, F.normalize(prototypes))
    torch.testing.assert_close(method.bank.vectors * method.bank.seen[:, None], memory)
    if track == "finetune":
        torch.testing.assert_close(encoder.network.state_dict(), network.state_dict())


def test_cosines_computed_once_equal_those_of_the_bank():
    features = torch.randn(9, 5, generator=torch.Generator().manual_seed(0))
    plain, fixed = bank.MemoryBank(9, 5), bank.MemoryBank(9, 5)
    fixed.fix(features)
    assert fixed.gram is not None
    for rows in torch.tensor([[0, 4, 7], [1, 4, 8], [2, 3, 0]]):
        batch = features[rows]
        torch.testing.assert_close(fixed.cosines(rows, batch), plain.cosines(rows, batch))
        for memory in (plain, fixed):
            memory.remember(rows, batch)
            memory.after_step()


def test_separation_pushes_outward_and_leaves_the_margin_alone():
    sure, doubtful, flat = [[lead] + [0.0] * 9 for lead in (6.0, 3.1, 0.5)]
    logits = torch.tensor([sure, doubtful, flat], requires_grad=True)
    loss = entropy_separation(logits, margin=0.5)
    loss.backward()
    assert loss <= -0.5
    assert logits.grad[:, 0].sign().tolist() == [-1, 0, 1]


@pytest.mark.parametrize("loss", ["clustering", "separation"])
@pytest.mark.parametrize(("track", "adapter"), [("finetune", False), ("frozen", True)])
def test_each_loss_acts_once_the_features_can_train(loss, track, adapter):
    def scores(**options):
        data, encoder = toy_problem(track)
        config = Dance.Config(adapter=adapter, **options)
        method = Dance(data.task, encoder, config, replace(FROZEN, steps=40, batch_size=8))
        return fit_predict(method, data).unknown_score

    assert (scores() - scores(**{loss: 0})).abs().max() > 1e-3


def test_source_only_never_shows_the_target_to_batchnorm():
    def state(method, darken):
        data, encoder = toy_problem("finetune")
        data.inputs["target"].rows.values //= darken
        fit_predict(method(data.task, encoder, recipe=Recipe(steps=3)), data)
        return torch.cat([value.flatten() for value in encoder.state_dict().values()])

    assert torch.equal(state(SourceOnly, 1), state(SourceOnly, 4))
    assert not torch.equal(state(Dance, 1), state(Dance, 4))


def test_the_schedules():
    assert Recipe().factor(0) == 1
    assert Recipe().factor(10_000) == pytest.approx(0.1656, abs=1e-4)
    factors = [FROZEN.factor(step) for step in (0, 25, 50, 2525, 5000)]
    assert factors == pytest.approx([1e-3, 0.5, 1, 0.5, 0])
