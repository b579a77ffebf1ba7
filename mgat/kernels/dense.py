"""Inner products of the rows of dense matrices."""

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Longs
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.simd import LANE_COUNT, broadcast_scalar, load_vector, prefetch, sum_lanes

PREFETCH_DISTANCE = 4
"""How many rows ahead of the one in use a kernel prefetches."""


@inline_kernel
def dot(left: Floats, right: Floats) -> float:
    vectorized_length, sums = (
        len(left) // LANE_COUNT * LANE_COUNT,
        broadcast_scalar(np.float32(0), LANE_COUNT),
    )
    for column in range(0, vectorized_length, LANE_COUNT):
        sums = sums + load_vector(left, column, LANE_COUNT) * load_vector(right, column, LANE_COUNT)
    result: float = sum_lanes(sums)
    for column in range(vectorized_length, len(left)):
        result += left[column] * right[column]
    return result


@inline_kernel
def dot_rows(left: Floats, left_row: int, right: Floats, right_row: int) -> float:
    return dot(left[left_row], right[right_row])


@inline_kernel
def prefetch_row(matrix: Floats, row: int) -> None:
    """Prefetch `row` of `matrix`. An out-of-range `row` is safe."""
    prefetch(matrix, row * matrix.shape[1], (row + 1) * matrix.shape[1])


@kernel
def score_pairs(queries: Floats, vectors: Floats, rows: Longs, items: Indexes) -> Floats:
    """Return the inner product for each (row, item) pair; 0 for an item without a vector."""
    scores = np.zeros(len(items), np.float32)
    for pair in range(len(items)):
        prefetch_row(vectors, items[min(pair + PREFETCH_DISTANCE, len(items) - 1)])
        if items[pair] < len(vectors):
            scores[pair] = dot_rows(queries, rows[pair], vectors, items[pair])
    return scores
