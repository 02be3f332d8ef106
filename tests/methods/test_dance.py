import copy
import math

import pytest
import torch
import torch.nn.functional as F

from shiftbench.methods import Recipe
from shiftbench.methods.catalogue.recipe import FROZEN
from shiftbench.methods.deep import dance
from shiftbench.methods.deep.dance import Dance, entropy_separation
from shiftbench.methods.deep.source_only import SourceOnly
from tests.toys import fit_predict, toy_data


def entropy_with_eps(logits):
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
        total += 0.05 * entropy_with_eps(own + banked + live)
        distance = abs(entropy_with_eps(own) - math.log(len(prototypes)) / 2)
        total -= 0.05 * (distance if distance > 0.5 else 0.5)
    return total / len(target)


@pytest.mark.parametrize("track", ["frozen", "finetune"])
def test_training_equals_a_direct_statement_of_the_algorithm(track):
    class Watched(Dance):
        frozen_recipe = finetune_recipe = Recipe()

        def before_step(self, batch):
            batches.append(copy.deepcopy(batch))

    batches = []
    data = toy_data(track, target=14)
    method = Watched.from_datamodule(data, steps=6, batch_size=4)
    encoder = method.encoder
    network = copy.deepcopy(getattr(encoder, "network", torch.nn.Identity())).train()
    prototypes = method.head.weight.detach().clone().requires_grad_()
    fit_predict(method, data)

    memory = torch.zeros(14, encoder.width)
    groups = [{"params": [prototypes]}, {"params": list(network.parameters())}]
    optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=5e-4)
    for i, batch in enumerate(batches):
        for group, lr in zip(optimizer.param_groups, (0.01, 0.001), strict=True):
            group["lr"] = lr * (1 + 10 * i / 6) ** -0.75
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
    # The Gram matrix of frozen features stands in for the bank's vectors.
    vectors = F.normalize(method.features("target")) if track == "frozen" else method.bank.vectors
    torch.testing.assert_close(vectors * method.bank.seen[:, None], memory)
    if track == "finetune":
        torch.testing.assert_close(encoder.network.state_dict(), network.state_dict())


def test_cosines_computed_once_equal_those_of_the_bank(monkeypatch):
    class Watched(Dance):
        def cosines(self, batch, target):
            steps.append(super().cosines(batch, target))
            return steps[-1]

    def train():
        data = toy_data(target=9)
        method = Watched.from_datamodule(data, steps=5, batch_size=4)
        fit_predict(method, data)
        return method.bank.vectors

    steps = []
    assert not train().any()
    monkeypatch.setattr(dance, "GRAM_LIMIT", 8)
    assert train().any()
    torch.testing.assert_close(steps[:5], steps[5:])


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
        data, recipe = toy_data(track), vars(FROZEN) | {"steps": 40, "batch_size": 8}
        method = Dance.from_datamodule(data, adapter=adapter, **recipe, **options)
        return fit_predict(method, data).unknown_score

    assert (scores() - scores(**{loss: 0})).abs().max() > 1e-3


def test_source_only_never_shows_the_target_to_batchnorm():
    def state(method_class, darken):
        data = toy_data("finetune")
        data.task_data.inputs["target"].storage.values //= darken
        method = method_class.from_datamodule(data, steps=3)
        fit_predict(method, data)
        return torch.cat([value.flatten() for value in method.encoder.state_dict().values()])

    assert torch.equal(state(SourceOnly, 1), state(SourceOnly, 4))
    assert not torch.equal(state(Dance, 1), state(Dance, 4))


def test_the_schedules():
    assert Recipe().factor(0) == 1
    assert Recipe().factor(10_000) == pytest.approx(0.1656, abs=1e-4)
    factors = [FROZEN.factor(step) for step in (0, 25, 50, 2525, 5000)]
    assert factors == pytest.approx([1e-3, 0.5, 1, 0.5, 0])
