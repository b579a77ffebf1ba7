import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from mgat_model.balancers import Dwa, GradNorm, Uwl
from mgat_model.config import PAPER_SETTINGS
from mgat_model.derive import Hyperparameters, derive_config
from mgat_model.devices import choose_device
from mgat_model.fit import FitHooks, fit_mgat
from mgat_model.graph import build_graph

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
SAME_CLUSTER = np.arange(300)[:, None] % 4 == np.arange(160) % 4
VIEWS = SAME_CLUSTER & (RNG.random(SAME_CLUSTER.shape) < 0.4)
CARTS = VIEWS & (RNG.random(VIEWS.shape) < 0.4)
MATRICES = [
    sp.csr_array(matrix) for matrix in (VIEWS, CARTS, CARTS & (RNG.random(VIEWS.shape) < 0.6))
]
GRAPH = build_graph(MATRICES, choose_device("auto"))


def build_config(**overrides):
    return derive_config(MATRICES, 2, Hyperparameters(), {"epochs": 30, **overrides})


@pytest.mark.parametrize(
    "overrides",
    [
        *({"balancer": name} for name in ("fixed", "gradnorm", "uwl", "dwa")),
        {"layers": 0},
        {"layers": 2, "layer_merge": "mean"},
        {"attention": False},
        PAPER_SETTINGS | {"dim": 16, "epochs": 30},
    ],
    ids=str,
)
def test_top_unseen_item_is_in_the_user_cluster(overrides):
    fitted = fit_mgat(GRAPH, build_config(**overrides), FitHooks())
    scores = np.where(VIEWS, -np.inf, (fitted.users * fitted.relations[2]) @ fitted.items.T)
    assert SAME_CLUSTER[np.arange(300), scores.argmax(axis=1)].mean() > 0.9


def test_fit_is_independent_of_thread_count(monkeypatch):
    graph, results = build_graph(MATRICES, torch.device("cpu")), []
    for count in (1, 3, 100):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        results.append(fit_mgat(graph, build_config(epochs=3), FitHooks()).items)
    assert np.array_equal(results[0], results[1])
    assert np.array_equal(results[0], results[2])


def test_cpu_fit_is_determined_by_seed():
    graph = build_graph(MATRICES, torch.device("cpu"))
    first, same_seed, other_seed = (
        fit_mgat(graph, build_config(seed=seed), FitHooks()).users for seed in (1, 1, 2)
    )
    assert np.array_equal(first, same_seed)
    assert not np.allclose(first, other_seed)


def test_pyg_operator_matches_fused_fit():
    fused, reference = (
        fit_mgat(GRAPH, build_config(operator=name, init="xavier", epochs=5), FitHooks()).users
        for name in ("fused", "pyg")
    )
    assert 0 < np.linalg.norm(fused - reference) < 1e-3 * np.linalg.norm(reference)


def test_a_default_fit_imports_neither_pyg_nor_the_compiler():
    check = """if True:
        import sys, scipy.sparse, torch
        from mgat_model import cluster, derive, fit
        from mgat_model.baselines import lightgcn
        matrices = [scipy.sparse.eye_array(20, format="csr")]
        config = derive.derive_config(matrices, 0, derive.Hyperparameters(), {"epochs": 1})
        cluster.ShardedGraph(matrices, torch.device("cpu")).fit(config, fit.FitHooks())
        assert not {"torch_geometric", "torch._dynamo"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", check], check=True)


def test_early_stopping_returns_best_epoch():
    scores = iter([0.1, 0.5, 0.4, 0.3, 0.2, 0.9])
    hooks = FitHooks(lambda fitted: next(scores))
    assert fit_mgat(GRAPH, build_config(epochs=180), hooks).epoch == 60
    assert hooks.curve[-1].epoch == 150


def test_warm_start_resumes_from_previous_loss():
    first, second = FitHooks(), FitHooks()
    fitted = fit_mgat(GRAPH, build_config(), first)
    fitted.parameters["nodes"][0] = np.nan
    assert np.isfinite(
        fit_mgat(GRAPH, replace(build_config(), epochs=1), second, fitted.parameters).users
    ).all()
    assert second.curve[0].losses == pytest.approx(first.curve[-1].losses, rel=0.05)


def test_higher_conversion_rate_gives_higher_loss_weight():
    view, cart, _ = build_config().loss_weights
    assert cart > 3 * view


def test_gradnorm_equalizes_gradient_norms():
    shared, balancer = torch.ones(3, requires_grad=True), GradNorm(torch.tensor([0.5, 0.5]))

    def compute_gradient_norm(loss):
        return torch.autograd.grad(loss, shared, retain_graph=True)[0].norm()

    for _ in range(100):
        balancer(torch.stack([shared.sum(), 4 * shared.sum()]), compute_gradient_norm)
    assert balancer.weights.tolist() == pytest.approx([0.8, 0.2], abs=0.03)


def test_uwl_converges_to_inverse_loss_weights():
    balancer = Uwl(torch.tensor([0.5, 0.5]))
    optimiser = torch.optim.Adam(balancer.parameters(), 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        balancer(torch.tensor([1e6, 4e6]), None).backward()
        optimiser.step()
    assert float(balancer.weights[0] / balancer.weights[1]) == pytest.approx(4, rel=0.02)


def test_dwa_matches_eq_19():
    balancer = Dwa(torch.ones(2))
    balancer.end_epoch(torch.tensor([10.0, 10.0]))
    balancer.end_epoch(torch.tensor([5.0, 9.0]))
    powers = np.exp([0.25, 0.45])
    assert balancer.weights.tolist() == pytest.approx(2 * powers / powers.sum())


@pytest.mark.parametrize("name", ["tpu", "cuda:99"])
def test_unavailable_device_error_names_the_device(name):
    with pytest.raises(ValueError, match=name):
        choose_device(name)
