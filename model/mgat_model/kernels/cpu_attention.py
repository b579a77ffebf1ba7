"""The attention operator on a CPU. No kernel writes anything per edge.

The logit of an edge of weight w is LeakyReLU(p[receiver] + q[sender]) + log w. Its exponential is
w max(e^p e^q, e^0.2p e^0.2q), so exponentials are taken per node and passed in as `powers`, with
the columns e^x and e^0.2x.
"""

from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from mgat.kernels import simd
from mgat.kernels.arrays import Floats
from mgat.kernels.simd import broadcast_scalar, load_vector, store_vector
from mgat_model.config import NEGATIVE_SLOPE
from mgat_model.dropout import DropRule, compute_edge_hash
from mgat_model.graph import PARTITION_COUNT, Edges
from mgat_model.kernels.threads import Ints, compile_kernel, launch_kernel, prefetch_neighbor


@cache
def build_forward_kernel(width: int) -> Any:
    """Eq. 5 and the sum of eq. 9: mean[u] = sum of alpha[u, v] h[v]."""

    @compile_kernel
    def kernel(
        partition: int,
        rows: tuple[int, int],
        indptr: Ints,
        indices: Ints,
        weights: Floats,
        h: Floats,
        p_powers: Floats,
        q_powers: Floats,
        rule: DropRule,
        mean: Floats,
        inverse_total: Floats,
    ) -> None:
        n_users, seed_to_users, seed_to_items, drop_below = rule
        for u in range(rows[0], rows[1]):
            row = broadcast_scalar(np.float32(0), width)
            total = np.float32(0)
            p_positive, p_negative = p_powers[u, 0], p_powers[u, 1]
            seed = seed_to_users if u < n_users else seed_to_items
            for edge in range(np.uint64(indptr[u]), np.uint64(indptr[u + 1])):
                prefetch_neighbor(h, width, indices, edge)
                v = np.uint32(indices[edge])
                if drop_below and compute_edge_hash(u, np.int64(v), seed) < drop_below:
                    continue
                weight = weights[edge] * max(
                    p_positive * q_powers[v, 0], p_negative * q_powers[v, 1]
                )
                total += weight
                row = row + load_vector(h, v * width, width) * weight
            inverse_total[u] = 1 / total if total > 0 else 0
            store_vector(mean, u * width, row * inverse_total[u])

    return kernel


@cache
def build_backward_kernel(width: int) -> Any:
    """Add one behaviour's gradients. The graph is symmetric, so row v lists v's receivers.

    The gradient of `mean` is `grad * scale`. `receivers` has the columns e^p / total,
    e^0.2p / total and the product of that gradient with `mean`.
    """

    @compile_kernel
    def kernel(
        partition: int,
        rows: tuple[int, int],
        indptr: Ints,
        indices: Ints,
        weights: Floats,
        h: Floats,
        receivers: Floats,
        q_powers: Floats,
        rule: DropRule,
        grad: Floats,
        scale: Floats,
        grad_h: Floats,
        grad_p_by_partition: Floats,
        grad_q: Floats,
    ) -> None:
        n_users, seed_to_users, seed_to_items, drop_below = rule
        grad_p = grad_p_by_partition[partition]
        for v in range(rows[0], rows[1]):
            row = broadcast_scalar(np.float32(0), width)
            message = load_vector(h, v * width, width) * load_vector(scale, 0, width)
            total = np.float32(0)
            q_positive, q_negative = q_powers[v, 0], q_powers[v, 1]
            seed = seed_to_items if v < n_users else seed_to_users
            for edge in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                prefetch_neighbor(grad, width, indices, edge)
                u = np.uint32(indices[edge])
                if drop_below and compute_edge_hash(np.int64(u), v, seed) < drop_below:
                    continue
                positive_branch = weights[edge] * receivers[u, 0] * q_positive
                negative_branch = weights[edge] * receivers[u, 1] * q_negative
                upstream = load_vector(grad, u * width, width)
                row = row + upstream * max(positive_branch, negative_branch)
                slope = (
                    positive_branch
                    if positive_branch > negative_branch
                    else np.float32(NEGATIVE_SLOPE) * negative_branch
                )
                grad_logit = slope * (simd.sum_lanes(upstream * message) - receivers[u, 2])
                grad_p[u] += grad_logit
                total += grad_logit
            grad_q[v] += total
            row = row * load_vector(scale, 0, width)
            store_vector(grad_h, v * width, load_vector(grad_h, v * width, width) + row)

    return kernel


def compute_scale_terms(
    edges: Edges, grad: Tensor, mean: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the product of each row of `grad * mean` with `scale`, and the sum of those rows."""
    n_nodes, width = grad.shape
    per_node, per_partition = grad.new_empty(n_nodes), grad.new_empty(PARTITION_COUNT, width)
    launch_kernel(
        _build_scale_kernel(width),
        edges.partition_bounds,
        grad,
        mean,
        scale,
        per_node,
        per_partition,
    )
    return per_node, per_partition.sum(0)


@cache
def _build_scale_kernel(width: int) -> Any:
    @compile_kernel
    def kernel(
        partition: int,
        rows: tuple[int, int],
        grad: Floats,
        mean: Floats,
        scale: Floats,
        per_node: Floats,
        per_partition: Floats,
    ) -> None:
        total = broadcast_scalar(np.float32(0), width)
        for u in range(rows[0], rows[1]):
            product = load_vector(grad, u * width, width) * load_vector(mean, u * width, width)
            per_node[u] = simd.sum_lanes(product * load_vector(scale, 0, width))
            total = total + product
        store_vector(per_partition, partition * width, total)

    return kernel
