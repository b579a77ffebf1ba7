"""The kernels, the network and the loss against reference implementations."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mgat_model import pyg
from mgat_model.attention import apply_attention
from mgat_model.config import MgatConfig
from mgat_model.dropout import EdgeDropout
from mgat_model.graph import build_graph
from mgat_model.kernels import choice
from mgat_model.loss import compute_behavior_losses
from mgat_model.network import Layer, Mgat
from mgat_model.shard import Shard
from tests.support.reference import GatConvMgat

DIM = 16
BASE_CONFIG = MgatConfig(
    negative_weights=(), loss_weights=(), merge_weights=(), l2=0, dim=DIM, node_dropout=0
)
CUDA = ["cuda"] if torch.cuda.is_available() else []
shapes = st.tuples(st.integers(1, 30), st.integers(1, 30), st.integers(0, 10_000))


@pytest.fixture(params=[("fused", "cpu"), *product(["sparse"], ["cpu", *CUDA])], ids="-".join)
def device(request, monkeypatch):
    """Each device with sparse products, and the CPU with its kernels too."""
    implementation, name = request.param
    if implementation == "sparse":
        monkeypatch.setattr(choice, "load_kernels", lambda device: None)
    else:
        assert choice.load_kernels(torch.device(name))
    return name


def build_random_graph(n_users, n_items, seed, device="cpu", weighted=True):
    """Return a graph and its matrices: a dense behaviour, a sparse one and one without edges."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    dense = [rng.random((n_users, n_items)) < density for density in (0.5, 0.08, 0)]
    if weighted:
        dense = [matrix * rng.uniform(0.1, 3, matrix.shape) for matrix in dense]
    return build_graph([sp.csr_array(matrix) for matrix in dense], torch.device(device)), dense


def build_leaf_tensors(device, *sizes):
    return [torch.randn(size, device=device, requires_grad=True) for size in sizes]


def assert_values_and_gradients_close(actual, expected, inputs):
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    direction = torch.randn_like(actual)
    gradients = [
        torch.autograd.grad((output * direction).sum(), inputs, retain_graph=True)
        for output in (actual, expected)
    ]
    for actual_gradient, expected_gradient in zip(*gradients, strict=True):
        assert_close(
            actual_gradient,
            expected_gradient,
            rtol=1e-3,
            atol=1e-4 * (1 + float(expected_gradient.abs().max())),
        )


@pytest.mark.parametrize("rate", [0, 0.4])
@given(shapes)
def test_the_operator_equals_the_pyg_layer(device, rate, shape):
    graph, _ = build_random_graph(*shape, device)
    inputs = build_leaf_tensors(device, (graph.n_nodes, DIM), (3, DIM), (DIM, DIM), (2, DIM))
    nodes, relations, w, a = inputs
    w, dropout = w / DIM, EdgeDropout(rate, shape[2])
    p, q = a @ w @ nodes.T
    actual = apply_attention(graph, nodes, p, q, relations, dropout) @ w.T
    assert_values_and_gradients_close(
        actual, pyg.propagate_behaviors(graph, nodes, relations, w, a, dropout), inputs
    )


@pytest.mark.parametrize(
    ("device_name", "dim"), [("cpu", DIM), *product(CUDA, [1, 16, 100, 128, 512])]
)
def test_fused_gradients_equal_sparse_ones_on_hubs(device_name, dim, monkeypatch):
    rng = np.random.default_rng(0)
    densities = 1 / np.arange(1, 201)
    matrix = sp.csr_array((rng.random((5000, 200)) < densities) * rng.uniform(0.1, 3, 200))
    values = [rng.standard_normal(size, np.float32) for size in [(5200, dim), (2, 5200), (1, dim)]]

    def compute_gradients(device):
        graph = build_graph([matrix], torch.device(device))
        inputs = [torch.tensor(array, device=device, requires_grad=True) for array in values]
        nodes, logits, relations = inputs
        out = apply_attention(graph, nodes, *logits, relations, EdgeDropout(0.2, 7))
        batch = torch.arange(0, 5000, 2, device=device)
        loss = compute_behavior_losses(graph, out, relations, [0.1], batch)[0].sum()
        return [array.cpu() for array in torch.autograd.grad(loss, inputs)]

    fused = compute_gradients(device_name)
    monkeypatch.setattr(choice, "load_kernels", lambda device: None)
    for actual, expected in zip(fused, compute_gradients("cpu"), strict=True):
        assert (actual - expected).norm() < 1e-4 * expected.norm()


def test_dropout_matches_rate_and_is_independent_across_seeds():
    receivers, senders = torch.cartesian_prod(torch.arange(300), torch.arange(300, 600)).T
    first, second = (
        ~EdgeDropout(0.3, seed).compute_keep_mask(0, Shard(0, 300, 300), receivers, senders)
        for seed in (0, 1)
    )
    assert first.float().mean() == pytest.approx(0.3, abs=0.01)
    assert (first & second).float().mean() == pytest.approx(0.09, abs=0.01)


@pytest.mark.parametrize(("attention", "expected"), [(True, 0.25), (False, 0.5)])
def test_attention_is_proportional_to_edge_weight(attention, expected):
    graph = build_graph([sp.csr_array([[1.0, 3.0]])], torch.device("cpu"))
    config = replace(BASE_CONFIG, merge_weights=(1.0,), attention=attention)
    nodes = torch.zeros(3, DIM)
    nodes[1] = 1
    out = Layer(config).propagate(graph, nodes, torch.ones(1, DIM))
    assert_close(out[0], torch.full((DIM,), expected))


def test_a_hub_with_extreme_logits_gets_a_weighted_mean(device):
    graph = build_graph([sp.csr_array(np.ones((200_000, 1)))], torch.device(device))
    logits = 500 * torch.randn(2, graph.n_nodes, device=device)
    nodes = torch.ones(graph.n_nodes, DIM, device=device)
    out = apply_attention(graph, nodes, *logits, nodes[:1], EdgeDropout())
    assert_close(out, torch.ones_like(out), rtol=1e-3, atol=0)


@pytest.mark.parametrize("layers", [0, 1, 3])
def test_network_equals_the_same_model_on_gatconv(device, layers):
    graph, _ = build_random_graph(25, 18, 3, device, weighted=False)
    config = replace(BASE_CONFIG, merge_weights=(0.2, 0.5, 0.3), layers=layers)
    network = Mgat(graph, config).to(device)
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    reference = GatConvMgat(network, graph, config)
    assert_values_and_gradients_close(
        torch.cat(network(graph)), torch.cat(reference()), list(network.parameters())
    )


@pytest.mark.parametrize("batched", [False, True])
@given(shapes)
def test_loss_equals_the_dense_sum_of_eq_14(device, batched, shape):
    graph, dense = build_random_graph(*shape, device)
    nodes, relations = inputs = build_leaf_tensors(device, (graph.n_nodes, DIM), (3, DIM))
    batch = torch.arange(0, graph.n_users, 2 if batched else 1, device=device)
    users, items, c = nodes[batch], nodes[graph.n_users :], (0.1, 0.5, 0.02)
    expected = []
    for relation, observed, weight in zip(relations, dense, c, strict=True):
        y = torch.tensor(observed, device=device)[batch].float()
        expected.append(
            (torch.where(y > 0, y, weight) * (y - (users * relation) @ items.T) ** 2).sum()
        )
    expected.append(users.square().sum() + len(batch) / graph.n_users * items.square().sum())
    losses, norm = compute_behavior_losses(graph, nodes, relations, c, batch if batched else None)
    assert_values_and_gradients_close(
        torch.cat([losses, norm[None]]), torch.stack(expected), inputs
    )
