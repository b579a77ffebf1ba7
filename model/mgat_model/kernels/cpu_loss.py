"""The loss over the observed pairs on a CPU, in one pass over the edges."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgat.kernels import simd
from mgat.kernels.arrays import Floats
from mgat.kernels.simd import broadcast_scalar, load_vector, store_vector
from mgat_model.kernels.threads import Ints, compile_kernel, prefetch_neighbor


@cache
def build_observed_loss_kernel(width: int) -> Any:
    """Build the kernel that computes, per node and over its edges within the batch, the sum of w (w
    - y)^2 - c y^2 of eq. 14, and `gradient`, the sum of that term's derivative times the
    neighbour's embedding."""

    @compile_kernel
    def kernel(
        partition: int,
        rows: tuple[int, int],
        indptr: Ints,
        indices: Ints,
        weights: Floats,
        nodes: Floats,
        relation: Floats,
        c: float,
        in_batch: NDArray[np.bool_],
        loss: Floats,
        gradient: Floats,
    ) -> None:
        two, negative = np.float32(2), np.float32(c)
        for u in range(rows[0], rows[1]):
            row = broadcast_scalar(np.float32(0), width)
            total, factor, previous_neighbor = np.float32(0), np.float32(0), np.uint32(u)
            if in_batch[u]:
                query = load_vector(nodes, u * width, width) * load_vector(relation, 0, width)
                for edge in range(np.uint64(indptr[u]), np.uint64(indptr[u + 1])):
                    prefetch_neighbor(nodes, width, indices, edge)
                    v = np.uint32(indices[edge])
                    if in_batch[v]:
                        w, y = (
                            weights[edge],
                            simd.sum_lanes(query * load_vector(nodes, v * width, width)),
                        )
                        total += w * (w - y) * (w - y) - negative * y * y
                        # Delayed by one edge, so that the sum does not stall on the product.
                        row = row + load_vector(nodes, previous_neighbor * width, width) * factor
                        factor, previous_neighbor = two * (w * (y - w) - negative * y), v
            loss[u] = total
            store_vector(
                gradient,
                u * width,
                row + load_vector(nodes, previous_neighbor * width, width) * factor,
            )

    return kernel
