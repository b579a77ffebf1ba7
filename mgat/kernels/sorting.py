"""Rank-counting sort and top-n selection inside kernels.

Numba's sorts mispredict a branch at every other step. For the few hundred values of a row, it is
several times faster to count each value's predecessors with SIMD.
"""

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Longs
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.simd import LANE_COUNT, broadcast_scalar, load_vector, select_lanes, store_vector

_RUN_LENGTH = 256
_INT32_MIN = -(2**31)


@kernel
def argsort_ascending(keys: Longs) -> Indexes:
    """Return the indexes that sort `keys` in ascending order. The sort is stable."""
    order, rank_buffer = np.empty(len(keys), np.int32), np.empty(LANE_COUNT, np.int64)
    padded, lanes = np.empty(len(keys) + LANE_COUNT, np.int64), np.empty(LANE_COUNT, np.int64)
    for index in range(len(keys)):
        padded[index] = keys[index]
    for lane in range(LANE_COUNT):
        lanes[lane] = lane
    for start in range(0, len(keys), _RUN_LENGTH):
        end = min(start + _RUN_LENGTH, len(keys))
        for block_start in range(start, end, LANE_COUNT):
            block_keys, ranks = (
                load_vector(padded, block_start, LANE_COUNT),
                broadcast_scalar(start, LANE_COUNT),
            )
            inclusive_keys, block_end = block_keys + 1, min(block_start + LANE_COUNT, end)
            for index in range(start, block_start):
                ranks = select_lanes(inclusive_keys > padded[np.uint64(index)], ranks + 1, ranks)
            for index in range(block_start, block_end):
                limit = select_lanes(
                    load_vector(lanes, 0, LANE_COUNT) > index - block_start,
                    inclusive_keys,
                    block_keys,
                )
                ranks = select_lanes(limit > padded[np.uint64(index)], ranks + 1, ranks)
            for index in range(block_end, end):
                ranks = select_lanes(block_keys > padded[np.uint64(index)], ranks + 1, ranks)
            store_vector(rank_buffer, 0, ranks)
            for index in range(block_start, block_end):
                order[rank_buffer[index - block_start]] = index
    run_length = _RUN_LENGTH
    while run_length < len(keys):
        merged = np.empty(len(keys), np.int32)
        for start in range(0, len(keys), 2 * run_length):
            middle, end = min(start + run_length, len(keys)), min(start + 2 * run_length, len(keys))
            left, right = start, middle
            for index in range(start, end):
                if right == end or (left < middle and keys[order[left]] <= keys[order[right]]):
                    merged[index], left = order[left], left + 1
                else:
                    merged[index], right = order[right], right + 1
        order, run_length = merged, 2 * run_length
    return order


@kernel
def argsort_descending(scores: Floats) -> Indexes:
    keys = np.empty(len(scores), np.int64)
    for index in range(len(scores)):
        keys[index] = -_to_sort_key(scores[index])
    return argsort_ascending(keys)


@kernel
def select_top(scores: Floats, n: int) -> Indexes:
    """Return the indexes of the `n` largest positive `scores`, in stable descending order."""
    return select_top_above(scores, n, np.float32(0))


@kernel
def select_top_above(scores: Floats, n: int, threshold: np.float32) -> Indexes:
    candidates = preselect_top(scores, n, threshold)
    keys = np.empty(len(candidates), np.int64)
    for index in range(len(candidates)):
        keys[index] = -_to_sort_key(scores[candidates[index]])
    top_indexes = argsort_ascending(keys)[:n]
    for index in range(len(top_indexes)):
        top_indexes[index] = candidates[top_indexes[index]]
    return top_indexes


@kernel
def preselect_top(scores: Floats, n: int, threshold: np.float32) -> Indexes:
    """Return, in index order, the indexes of the `n` largest `scores` above `threshold`, and of at
    most n / 4 more. The cutoff is found by bisection."""
    keys, capacity = np.empty(len(scores), np.int32), n + n // 4
    max_key, count = np.int32(_INT32_MIN), np.int32(0)
    for index in range(len(scores)):
        key = np.int32(_to_sort_key(scores[index]) if scores[index] > threshold else _INT32_MIN)
        keys[index], max_key, count = (
            key,
            max(max_key, key),
            np.int32(count + (scores[index] > threshold)),
        )
    low, high, count_from_low, count_above_high = (
        _to_sort_key(threshold) + 1,
        int(max_key),
        int(count),
        0,
    )
    while count_from_low > capacity and low < high:
        middle, count = np.int32((low + high + 1) >> 1), np.int32(0)
        for index in range(len(keys)):
            count = np.int32(count + (keys[index] >= middle))
        if count >= n:
            low, count_from_low = int(middle), int(count)
        else:
            high, count_above_high = int(middle) - 1, int(count)
    indexes, size, remaining_ties = (
        np.empty(min(count_from_low, capacity) + 1, np.int32),
        0,
        capacity - count_above_high,
    )
    for index in range(len(keys)):
        indexes[np.uint64(size)], remaining_ties = index, remaining_ties - (keys[index] == low)
        size += keys[index] >= low + (remaining_ties < 0)
    return indexes[:size]


@inline_kernel
def _to_sort_key(score: np.float32) -> int:
    """Return an integer that sorts in the same order as the float `score`."""
    bits = int(np.float32(score).view(np.int32))
    return -(bits & 0x7FFFFFFF) if bits < 0 else bits
