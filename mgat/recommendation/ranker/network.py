"""The ranker's network: two small ReLU layers, and a weighted sum of the second.

BLAS rounding depends on the batch shape. This kernel gives a candidate the same score in any batch.
"""

from dataclasses import dataclass

import numpy as np

from mgat.kernels.arrays import Floats, as_readonly
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.simd import LANE_COUNT, broadcast_scalar, load_vector, select_lanes, store_vector

UNIT_BLOCK_SIZE = 4
_BLOCK_SIZE = 2 * LANE_COUNT
_ZERO = np.float32(0)


@dataclass(frozen=True)
class Network:
    """A layer has shape (inputs + 1, units), with the biases as its last row. The unit count is a
    multiple of `UNIT_BLOCK_SIZE`."""

    bounds: Floats
    """(2, inputs): the training range of each input, to which it is clipped."""
    first: Floats
    second: Floats
    last: Floats

    def predict(self, inputs: Floats) -> Floats:
        """Return a score per candidate of `inputs`, an (inputs, candidates) matrix."""
        return _predict_network(inputs, *map(as_readonly, vars(self).values()))


@kernel
def _predict_network(
    inputs: Floats, bounds: Floats, first: Floats, second: Floats, last: Floats
) -> Floats:
    candidate_count = inputs.shape[1]
    out, block = (
        np.empty(candidate_count + _BLOCK_SIZE, np.float32),
        np.zeros((len(inputs), _BLOCK_SIZE), np.float32),
    )
    first_hidden = np.empty((first.shape[1], _BLOCK_SIZE), np.float32)
    second_hidden = np.empty((second.shape[1], _BLOCK_SIZE), np.float32)
    for start in range(0, candidate_count, _BLOCK_SIZE):
        for row in range(len(inputs)):
            low, high = bounds[0, row], bounds[1, row]
            for column in range(np.uint64(min(_BLOCK_SIZE, candidate_count - start))):
                block[row, column] = min(max(inputs[row, np.uint64(start) + column], low), high)
        _apply_layer(block, first, first_hidden)
        _apply_layer(first_hidden, second, second_hidden)
        totals = broadcast_scalar(_ZERO, _BLOCK_SIZE)
        for unit in range(len(last)):
            totals = (
                totals + load_vector(second_hidden, unit * _BLOCK_SIZE, _BLOCK_SIZE) * last[unit]
            )
        store_vector(out, start, totals)
    return out[:candidate_count]


@inline_kernel
def _apply_layer(inputs: Floats, weights: Floats, out: Floats) -> None:
    zeros, bias_row = broadcast_scalar(_ZERO, _BLOCK_SIZE), len(inputs)
    for unit in range(0, len(out), UNIT_BLOCK_SIZE):
        a, b = np.uint64(unit), np.uint64(unit + 1)
        c, d = np.uint64(unit + 2), np.uint64(unit + 3)
        sum_a, sum_b = zeros + weights[bias_row, a], zeros + weights[bias_row, b]
        sum_c, sum_d = zeros + weights[bias_row, c], zeros + weights[bias_row, d]
        for row in range(len(inputs)):
            values = load_vector(inputs, row * _BLOCK_SIZE, _BLOCK_SIZE)
            sum_a, sum_b = sum_a + values * weights[row, a], sum_b + values * weights[row, b]
            sum_c, sum_d = sum_c + values * weights[row, c], sum_d + values * weights[row, d]
        for offset, sums in enumerate((sum_a, sum_b, sum_c, sum_d)):
            store_vector(
                out, (unit + offset) * _BLOCK_SIZE, select_lanes(sums > _ZERO, sums, zeros)
            )
