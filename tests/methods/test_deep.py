"""Each deep method's losses against their formulas, stated one image at a time."""

import math
from dataclasses import replace
from itertools import permutations, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from shiftbench.methods import Batch
from shiftbench.methods.base.schedule import Schedule
from shiftbench.methods.deep import glc
from shiftbench.methods.deep.san import HalfDropout
from shiftbench.methods.deep.source_free import SourceFree
from shiftbench.methods.deep.uniot.transport import unbalanced
from shiftbench.methods.registry import registered
from tests.toys import fit_predict, toy_data

B, K, STEP = 5, 6, 1600
GRL_LAMBDA = 2 / (1 + math.exp(-STEP / 1000)) - 1


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def entropy(p):
    return -sum(x * x.log() for x in p)


def bce(p, label):
    return -(p if label else 1 - p).log()


def domain(discriminator, x, ws=(1,) * B, wt=(1,) * B):
    def of_domain(features, weights, label):
        return mean(
            w * bce(discriminator(u[None]).sigmoid()[0, 0], label)
            for u, w in zip(features, weights, strict=True)
        )

    return of_domain(x.us, ws, 1) + of_domain(x.ut, wt, 0)


def cross_entropy(ps, labels):
    return mean(-p[y].log() for p, y in zip(ps, labels, strict=True))


def kernel_of(features):
    spread = mean((a - b).square().sum() for a, b in product(features, repeat=2)).detach()
    alphas = (1 / 8, 1 / 4, 1 / 2, 1, 2)
    return lambda a, b: sum(
        (-(features[a] - features[b]).square().sum() / (2 * alpha * spread)).exp()
        for alpha in alphas
    )


def quadratic(k):
    within = sum(
        mean(k(start + a, start + b) for a, b in permutations(range(B), 2)) for start in (0, B)
    )
    return within - 2 * mean(k(a, B + b) for a, b in product(range(B), repeat=2))


def dann(m, x):
    return {"source": x.ce, "domain": domain(m.critic, x) / 2}


def ddc(m, x):
    return {"source": x.ce, "discrepancy": 0.25 * (mean(x.us) - mean(x.ut)).square().sum()}


def dan(m, x):
    k, pairs = kernel_of([*x.us, *x.ut]), [(a, (a + 1) % B) for a in range(B)]
    return {
        "source": x.ce,
        "discrepancy": mean(
            k(a, b) + k(B + a, B + b) - k(a, B + b) - k(b, B + a) for a, b in pairs
        ),
    }


def jan(m, x):
    k, p = kernel_of([*x.us, *x.ut]), [*x.ps, *x.pt]
    return {
        "source": x.ce,
        "discrepancy": quadratic(
            lambda a, b: k(a, b) * (-(p[a] - p[b]).square().sum() / (2 * 0.92**2)).exp()
        ),
    }


def rtn(m, x):
    fused = [
        torch.outer(u, m.head(u)).view(64, 2, K // 2, 2).amax((1, 3)).flatten()
        for u in [*x.us, *x.ut]
    ]
    return {
        "source": cross_entropy([(z + m.residual(z)).softmax(0) for z in m.head(x.us)], x.y),
        "entropy": 0.1 * (2 / (1 + math.exp(-10 * STEP / 2000)) - 1) * mean(map(entropy, x.pt)),
        "discrepancy": quadratic(kernel_of(fused)),
    }


def pada(m, x):
    m.features = lambda role: x.ut.detach()
    with torch.no_grad():
        m.weigh_classes()
        g = mean((z / 0.1).softmax(0) for z in m.head(x.ut))
    ws = (g / g.max())[x.y]
    return {
        "source": sum(-w * p[y].log() for w, p, y in zip(ws, x.ps, x.y, strict=True)) / sum(ws),
        "domain": domain(m.critic, x, ws, [mean(ws)] * B) / 2,
    }


def iwan(m, x):
    w = 1 - m.weigher(x.us).sigmoid()[:, 0].detach()
    return {
        "source": x.ce,
        "weighing": 4.5 * domain(m.weigher, x) / 2,
        "domain": 3 * domain(m.critic, x, w / (mean(w) + 1e-5)) / 2,
        "entropy": 0.1 * mean(map(entropy, x.pt)),
    }


def san(m, x):
    def probability(k, u):
        for i, layer in enumerate(m.critics[::3]):
            u = (u.relu() if i else u) @ layer.weight[k] + layer.bias[k, 0]
        return u.sigmoid()[0]

    images = [
        (u, p.detach(), i < B)
        for i, (u, p) in enumerate(zip([*x.us, *x.ut], [*x.ps, *x.pt], strict=True))
    ]
    terms = torch.stack(
        [mean(bce(probability(k, p[k] * u), label) for u, p, label in images) for k in range(K)]
    )
    g = mean(p for _, p, _ in images)
    # The value is the plain sum; the gradient of discriminator k's term is scaled by its g.
    scaled = terms.detach().sum() + (g / g.max()) @ (terms - terms.detach())
    return {"source": x.ce, "domain": scaled, "entropy": 0.2 * mean(map(entropy, [*x.ps, *x.pt]))}


def etn(m, x):
    rs, rt = ([a.exp() / (K + a.exp().sum()) for a in m.auxiliary(u)] for u in (x.us, x.ut))
    w = torch.stack([1 - r.sum() for r in rs]).detach()
    w = w / mean(w)
    return {
        "source": mean(-wi * p[y].log() for wi, p, y in zip(w, x.ps, x.y, strict=True)),
        "domain": domain(m.critic, x, w),
        "auxiliary_labels": mean(
            sum(bce(r[k], k == y) for k in range(K)) for r, y in zip(rs, x.y, strict=True)
        ),
        "auxiliary_domain": 10
        * (mean(bce(r.sum(), 1) for r in rs) + mean(bce(r.sum(), 0) for r in rt)),
        "entropy": 0.2 * mean(map(entropy, x.pt)),
    }


def osbp(m, x):
    return {
        "source": x.ce,
        "boundary": mean(-(p[K] + 1e-6).log() / 2 - (1 - p[K] + 1e-6).log() / 2 for p in x.pt),
    }


def sta(m, x):
    m.stage_schedule.index = 1
    v = m.separator(x.ut).softmax(1)[:, 0].detach()
    x = SimpleNamespace(us=m.bottleneck(x.us), ut=m.bottleneck(x.ut), y=x.y)
    pt = m.head(x.ut).softmax(1)
    return {
        "source": cross_entropy(m.head(x.us).softmax(1), x.y),
        "domain": 0.3 * domain(m.critic, x, wt=v),
        "entropy": 0.1 * mean(vi * entropy(p) for vi, p in zip(v, pt, strict=True)),
        "unknown": 0.3 * mean(-pt[i][K].log() for i in sorted(range(B), key=lambda i: v[i])[:2]),
    }


def uan(m, x):
    def weights(values):
        values = torch.stack(values).detach()
        values = (values - min(values)) / (max(values) - min(values))
        return values / mean(values)

    def similarity(u):
        return m.weigher(u[None]).sigmoid()[0, 0]

    ws = weights([entropy((m.head(u) / 10).softmax(0)) / math.log(K) - similarity(u) for u in x.us])
    wt = weights([similarity(u) - entropy(m.head(u).softmax(0)) / math.log(K) for u in x.ut])
    return {
        "source": cross_entropy([p.softmax(0) for p in x.ps], x.y),
        "domain": domain(m.critic, x, ws, wt),
        "weighing": domain(m.weigher, x),
    }


def ovanet(m, x):
    def inside(u):
        return (
            (m.open_head.weight @ u / (0.05 * u.norm() if m.cosine else 1)).view(2, K).softmax(0)[1]
        )

    os, ot = (list(map(inside, us)) for us in (x.us, x.ut))
    hardest = [max(bce(o[k], 0) for k in range(K) if k != y) for o, y in zip(os, x.y, strict=True)]
    return {
        "source": x.ce,
        "borders": (cross_entropy(os, x.y) + mean(hardest)) / 2,
        "entropy": 0.1 * mean(entropy([p, 1 - p]) for o in ot for p in o),
    }


REVERSED = {
    "domain": -GRL_LAMBDA,
    "boundary": -1,
    "weighing": 0,
    "auxiliary_domain": 0,
    "auxiliary_labels": 0,
}
"""What each term's gradient is multiplied by on its way to the features."""


def prepared(name, **options):
    """A method in evaluation mode, a batch, and its features and probabilities."""
    method_class = registered()[name]
    recipe = vars(method_class.finetune_recipe)
    m = method_class.from_datamodule(toy_data(), **recipe, **options).eval()
    m.trainer, m._schedule = SimpleNamespace(global_step=STEP), Schedule(m, m.stages())
    torch.manual_seed(0)
    inputs = (3 * torch.randn(2, B, 32)).requires_grad_()
    y, rows = torch.tensor([0, 2, 2, 5, 1]), torch.tensor([3, 0, 7, 9, 4])
    batch = Batch(inputs[0], inputs[1], y, y, rows, rows, torch.tensor(float(STEP)))
    x = SimpleNamespace(us=m.neck(inputs[0]), ut=m.neck(inputs[1]), y=y, rows=rows, inputs=inputs)
    if name != "sta":
        x.ps, x.pt = m.head(x.us).softmax(1), m.head(x.ut).softmax(1)
        x.ce = cross_entropy(x.ps, y)
    return m, batch, x


@pytest.mark.parametrize(
    "formula", [dann, ddc, dan, jan, rtn, pada, iwan, san, etn, osbp, sta, uan, ovanet]
)
def test_losses_and_their_gradients_equal_the_formulas(formula):
    m, batch, x = prepared(formula.__name__)
    expected, found = formula(m, x), m.losses(batch)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    for name in expected:
        ours, plain = (
            torch.autograd.grad(terms[name], x.inputs, retain_graph=True, materialize_grads=True)[0]
            for terms in (found, expected)
        )
        factor = (
            -math.tanh(STEP / 1000) if (formula, name) == (sta, "domain") else REVERSED.get(name, 1)
        )
        torch.testing.assert_close(ours, factor * plain, rtol=1e-2, atol=1e-3 * plain.abs().max())


def test_ovanet_with_the_linear_heads_of_fine_tuning():
    m, batch, x = prepared("ovanet")
    m.cosine = False
    torch.testing.assert_close(m.losses(batch), ovanet(m, x), rtol=1e-3, atol=1e-5)


def test_sans_dropout_halves_and_doubles_independently():
    torch.manual_seed(0)
    kept = HalfDropout()(torch.ones(20_001, 8))
    assert set(kept.unique().tolist()) == {0, 2}
    torch.testing.assert_close(kept.mean(0), torch.ones(8), atol=0.03, rtol=0)
    torch.testing.assert_close(kept.T.corrcoef(), torch.eye(8), atol=0.03, rtol=0)


def test_stas_first_stage():
    m, batch, x = prepared("sta")
    source, target = m.familiarity(x.us).sigmoid(), m.familiarity(x.ut).sigmoid()
    order, v = sorted(range(B), key=lambda i: -target[i].sum()), m.separator(x.ut).softmax(1)[:, 0]
    expected = {
        "experts": mean(
            sum(bce(p[k], k == y) for k in range(K)) for p, y in zip(source, x.y, strict=True)
        ),
        "separator": mean(bce(v[i], 1) for i in order[:2]) + mean(bce(v[i], 0) for i in order[-2:]),
    }
    torch.testing.assert_close(m.separate(batch), expected)


@pytest.mark.parametrize(("stage", "term", "start"), [(0, "separator", 500), (1, "unknown", 1500)])
def test_each_of_stas_stages_gains_a_term_in_its_second_phase(stage, term, start):
    m, batch, _ = prepared("sta")
    m.stage_schedule.index = stage
    before, after = (
        m.stage_schedule.stage.losses(replace(batch, step=torch.tensor(float(step))))[term]
        for step in (start - 1, start)
    )
    assert before == 0 < after


def iterated_transport(cosines, shares):
    kernel, kappa, y = np.exp(cosines / 0.01), 0.5 / 0.51, np.ones(len(shares))
    for _ in range(1500):
        x = (1 / len(kernel) / (kernel @ y)) ** kappa
        y = (shares / (kernel.T @ x)) ** kappa
    return x[:, None] * kernel * y / (x @ kernel @ y)


@pytest.mark.parametrize("seed", range(6))
def test_newton_finds_the_fixed_point_of_unbalanced_transport(seed):
    rng = np.random.default_rng(seed)
    cosines = rng.uniform(-0.2, 0.9, (200, 8)) * rng.uniform(0.2, 1, 8)
    shares = rng.dirichlet(np.full(8, 0.5))
    plan, _ = unbalanced(
        cosines.T, shares, 10 * rng.normal(size=8), 1e-9, 1.0 + (np.arange(200) < 50)
    )
    assert np.allclose(
        plan.T, iterated_transport(np.vstack([cosines, cosines[:50]]), shares)[:200], atol=1e-8
    )


@pytest.mark.parametrize("sure", [False, True], ids=["few positives", "many positives"])
def test_uniots_losses(sure):
    m, batch, x = prepared("uniot", prototypes=40, queue=40, memory=0.7)
    queue, w = m.queue.vectors, m.head.weight.detach()
    with torch.no_grad():
        m.fill_queue()
        if sure:
            queue.copy_(F.normalize(w[torch.arange(len(queue)) % 4] + 0.5 * queue))
        else:
            w[:2] = F.normalize(x.ut[:2])
    found, f = m.losses(batch), F.normalize(x.ut).detach()

    older = [q for q, row in zip(queue, m.queued_rows.vectors, strict=True) if row not in x.rows]
    neighbours = [max([*older, *f[:a], *f[a + 1 :]], key=lambda g: g @ f[a]) for a in range(B)]
    cosines = torch.stack([*f, *neighbours, *queue]) @ m.clusters.weight.T
    q, log_p = (cosines / 0.05).exp(), (cosines / 0.1).log_softmax(1)
    for _ in range(3):
        q = F.normalize(F.normalize(q, p=1, dim=0), p=1, dim=1)
    swaps = mean(
        -q[a] @ log_p[a] - (q[B + a] @ log_p[a] + q[a] @ log_p[B + a]) / 2 for a in range(B)
    )
    torch.testing.assert_close(found["discovery"], 0.1 * swaps / 2)

    def accepted(plan):
        return [
            i
            for i, row in enumerate(plan)
            if row.max() > 1 / len(plan) and plan[:, row.argmax()].sum() >= 1 / K
        ]

    rng, even, rows = np.random.default_rng(0), np.full(K, 1 / K), torch.cat([f, queue])
    rng.permutation(41), rng.permutation(len(queue))  # The draws that came before.
    s = (rows @ w.T).double().numpy()
    surplus = (s.max(1) > 0.7).sum() - (s.max(1) <= 0.7).sum()
    assert (surplus > 0) == sure
    if sure:
        drawn = rows[rng.integers(len(s), size=surplus)]
        added = (F.normalize(drawn / 2 + w[(drawn @ w.T).argmin(1)] / 2) @ w.T).numpy()
    else:
        added = s[rng.choice(accepted(iterated_transport(s, even)), -surplus)]
    plan = iterated_transport(np.vstack([s, added]), even)
    errors = [-m.head(x.ut).softmax(1)[i][plan[i].argmax()].log() for i in accepted(plan) if i < B]
    assert bool(errors) != sure
    assert float(found["detection"].detach()) == pytest.approx(
        0.1 * mean([error.item() for error in errors] or [0]), abs=1e-4
    )
    assert np.allclose(m.shares, 0.7 * even + 0.3 * plan.sum(0), atol=1e-4)


def test_batched_k_means_ends_where_lloyd_would_stay():
    torch.manual_seed(0)
    points, members = torch.randn(80, 3), torch.rand(4, 80) < 0.7
    for centres, subset in zip(glc.k_means(points, members, 5, rounds=100), members, strict=True):
        again = KMeans(5, init=centres.numpy(), n_init=1).fit(points[subset].numpy())
        assert np.allclose(again.cluster_centers_, centres, atol=1e-5)


@pytest.mark.parametrize("name", ["glc", "lead"])
@torch.no_grad()
def test_source_free_pseudo_labels_and_losses(name, monkeypatch):
    m, batch, x = prepared(name)
    torch.manual_seed(1)
    centres = F.normalize(m.head.weight)[torch.arange(41) % 4] * (torch.arange(41) % 5 > 0)[:, None]
    features = 5 * centres + 0.2 * torch.randn(41, 256)
    m.features, k_means, clusters = lambda role: features, glc.k_means, []
    monkeypatch.setattr(
        glc, "k_means", lambda *args: clusters.append(k_means(*args)) or clusters[0]
    )
    m.start_epoch()

    f, p, w = F.normalize(features), m.head(features).softmax(1), F.normalize(m.head.weight)
    tops = [p[:, c].argsort(descending=True)[: 41 // m.count] for c in range(K)]
    t = [F.normalize(f[top].mean(0), dim=0) for top in tops]

    def lengths(g):
        inside = w.T @ torch.linalg.lstsq(w.T, g[:, None]).solution[:, 0]
        return torch.stack([inside.norm(), (g - inside).norm()])

    b = torch.stack([lengths(g)[1] for g in f])
    high = float(GaussianMixture(2, random_state=0).fit(b[:, None].numpy()).means_.max())
    unknown, weights, pseudo = [], [], []
    for i, g in enumerate(f):
        if name == "glc":
            c = max(range(K), key=lambda c: g @ t[c])
            negative = max(g @ F.normalize(centre, dim=0) for centre in clusters[0][c])
            unknown.append(bool((0.75 + 0.25 * p[tops[c], c].mean()) * (g @ t[c]) < negative))
            weights.append(1)
        else:
            e = [
                math.sqrt((1 - math.exp(-max(0, g @ t[c]))) * math.exp(max(0, g @ w[c]) - 1))
                for c in range(K)
            ]
            c = int(np.argmax(e))
            boundary = b[tops[c]].mean() + e[c] * max(0, high - b[tops[c]].mean())
            unknown.append(bool(b[i] >= boundary))
            weights.append(1 - (1 + (b[i] - boundary) ** 2 / 1e-4) ** (-(1e-4 + 1) / 2))
        pseudo.append(torch.full((K,), 1 / K) if unknown[-1] else torch.eye(K)[c])
    assert 0 < sum(unknown) < 41
    torch.testing.assert_close(m.pseudo_labels, torch.stack(pseudo))

    images = list(zip(F.normalize(x.ut), x.pt, x.rows, strict=True))
    expected = {
        "pseudo": 0.3 * mean(-weights[row] * pseudo[row] @ q.log() for _, q, row in images),
        "neighbours": mean(
            -p[(f @ g).argsort(descending=True)[1:5]].mean(0) @ q.log() for g, q, _ in images
        ),
    }
    if name == "lead":
        terms = (
            -weights[row] * lengths(g).log_softmax(0)[int(unknown[row])] for g, _, row in images
        )
        expected["decomposition"] = mean(terms)
    torch.testing.assert_close(m.losses(batch), expected, rtol=1e-3, atol=1e-4)


WEIGHTS = {
    "dann": ["domain"],
    "ddc": ["discrepancy"],
    "dan": ["discrepancy"],
    "jan": ["discrepancy"],
    "rtn": ["discrepancy", "entropy"],
    "pada": ["domain"],
    "iwan": ["weighing", "domain", "entropy"],
    "san": ["domain", "entropy"],
    "etn": ["domain", "auxiliary_labels", "auxiliary_domain", "entropy"],
    "osbp": ["boundary"],
    "sta": ["domain", "entropy", "unknown"],
    "uan": ["domain"],
    "ovanet": ["entropy"],
    "uniot": ["discovery", "detection"],
    "glc": ["pseudo", "neighbours"],
    "lead": ["pseudo", "neighbours", "decomposition"],
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_each_adaptation_loss_changes_the_predictions(name):
    method_class = registered()[name]
    small = {
        "critic_width": 16,
        "hidden": 16,
        "queue": 32,
        "delay": 5,
        "epochs": 3,
        "source_epochs": 3,
    }
    small = {key: value for key, value in small.items() if hasattr(method_class.Config, key)}
    if not issubclass(method_class, SourceFree):  # Those count their steps in epochs.
        small["steps"] = 100 if name == "uniot" else 25

    def scores(**options):
        data = toy_data("finetune")
        method = method_class.from_datamodule(
            data, batch_size=8, lr=0.01, steps_per_call=100, **small, **options
        )
        return fit_predict(method, data).unknown_score

    full = scores()
    for weight in WEIGHTS[name]:
        assert not torch.equal(full, scores(**{weight: 0})), weight
