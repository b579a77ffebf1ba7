"""The attention operator: eq. 4, 5 and the sum inside eq. 9, for all behaviours.

    out[u] = sum over behaviours k of scales[k] * sum over v in N_k(u) of alpha[u, v] h[v]
    alpha[u, .] = softmax over N_k(u) of LeakyReLU(p[u] + q[v]) + log weight[u, v]

Shapes: h (nodes, d), p and q (nodes,), scales (behaviours, d). A node without neighbours gets 0.
An item's neighbours span the shards, so both implementations compute a partial row per shard.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mgat_model.config import NEGATIVE_SLOPE
from mgat_model.dropout import EdgeDropout
from mgat_model.graph import PARTITION_COUNT, Graph
from mgat_model.kernels.choice import Kernels, select_graph_kernels
from mgat_model.shard import Shard
from mgat_model.sparse import aggregate_neighbors, compute_edge_dots, get_receivers

# e^(p + q), summed over a hub's edges, must stay inside float32.
LOGIT_BOUND = 25.0


def apply_attention(
    graph: Graph, h: Tensor, p: Tensor, q: Tensor, scales: Tensor, dropout: EdgeDropout
) -> Tensor:
    kernels = select_graph_kernels(graph)
    implementation = partial(_FusedAttention.apply, kernels) if kernels else apply_sparse_attention
    h, scales = h.contiguous(), scales.contiguous()
    p, q = p.clamp(-LOGIT_BOUND, LOGIT_BOUND), q.clamp(-LOGIT_BOUND, LOGIT_BOUND)
    return graph.shard.all_reduce_items(implementation(graph, h, p, q, scales, dropout))


def apply_sparse_attention(
    graph: Graph, h: Tensor, p: Tensor, q: Tensor, scales: Tensor, dropout: EdgeDropout
) -> Tensor:
    """Compute the operator on any device with sparse products, storing a few scalars per edge."""
    out = torch.zeros_like(h)
    for k, edges in enumerate(graph.behaviors):
        receiver, sender = get_receivers(edges), edges.indices.long()
        weight = edges.weights * F.leaky_relu(p[receiver] + q[sender], NEGATIVE_SLOPE).exp()
        if dropout.rate:
            weight = weight * dropout.compute_keep_mask(k, graph.shard, receiver, sender)
        total = graph.shard.all_reduce_items(torch.zeros_like(p).index_add(0, receiver, weight))
        # Normalizing each edge first would add up a hub's rounding errors in one direction.
        sums = _WeightedSum.apply(edges, weight, h)
        out = out + scales[k] * sums / torch.where(total > 0, total, 1.0)[:, None]
    return out


class _WeightedSum(torch.autograd.Function):
    """`alpha @ h`. torch's built-in gradient for the values of a sparse matrix is dense."""

    @staticmethod
    def forward(ctx: Any, edges: Any, alpha: Tensor, h: Tensor) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(alpha, h)
        return aggregate_neighbors(edges, alpha, h)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        alpha, h = ctx.saved_tensors
        grad_h = aggregate_neighbors(ctx.edges, alpha[ctx.edges.reverse_indexes], grad)
        return None, compute_edge_dots(ctx.edges, grad, h), grad_h


def _compute_exponentials(logits: Tensor) -> Tensor:
    return torch.stack([logits, NEGATIVE_SLOPE * logits], dim=1).exp()


def _synchronize_softmax(shard: Shard, means: Tensor, inverse_totals: Tensor) -> None:
    """Renormalize each item's softmax over its neighbours in all shards."""
    inverse = inverse_totals[shard.n_users :]
    local_totals = torch.where(inverse > 0, 1 / inverse, 0)
    global_totals = shard.all_reduce(local_totals.clone())
    inverse.copy_(torch.where(global_totals > 0, 1 / global_totals, 0))
    means[shard.n_users :] *= (local_totals * inverse)[:, None]


class _FusedAttention(torch.autograd.Function):
    """One kernel pass forward and one backward per behaviour."""

    @staticmethod
    def forward(
        ctx: Any,
        kernels: Kernels,
        graph: Graph,
        h: Tensor,
        p: Tensor,
        q: Tensor,
        scales: Tensor,
        dropout: EdgeDropout,
    ) -> Tensor:
        p_powers, q_powers = _compute_exponentials(p), _compute_exponentials(q)
        means = [torch.empty_like(h) for _ in scales]
        inverse_totals = h.new_empty(len(scales), len(h))
        out = torch.zeros_like(h)
        for k, edges in enumerate(graph.behaviors):
            rule = dropout.build_rule(k, graph.shard)
            kernels.attend_forward(edges, h, p_powers, q_powers, rule, means[k], inverse_totals[k])
            if not graph.shard.is_single_process:
                _synchronize_softmax(graph.shard, means[k], inverse_totals[k])
            out.addcmul_(means[k], scales[k])
        ctx.kernels, ctx.graph, ctx.dropout = kernels, graph, dropout
        ctx.save_for_backward(h, p_powers, q_powers, scales, inverse_totals, *means)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        h, p_powers, q_powers, scales, inverse_totals, *means = ctx.saved_tensors
        kernels, shard, n_nodes = ctx.kernels, ctx.graph.shard, len(h)
        grad = grad.contiguous()
        grad_h, grad_q = torch.zeros_like(h), h.new_zeros(n_nodes)
        grad_p, grad_scales = h.new_zeros(PARTITION_COUNT, n_nodes), torch.empty_like(scales)
        for k, edges in enumerate(ctx.graph.behaviors):
            mean_dots, grad_scales[k] = kernels.compute_scale_terms(
                edges, grad, means[k], scales[k]
            )
            shard.all_reduce(mean_dots[shard.n_users :])
            receivers = torch.column_stack([p_powers * inverse_totals[k, :, None], mean_dots])
            rule, outputs = ctx.dropout.build_rule(k, shard), (grad_h, grad_p, grad_q)
            kernels.attend_backward(edges, h, receivers, q_powers, rule, grad, scales[k], *outputs)
        return None, None, grad_h, grad_p.sum(0), grad_q, grad_scales, None
