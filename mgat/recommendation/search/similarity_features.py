"""The similarity of each candidate, in MGAT's embedding space, to groups of the user's history
items.

Eq. 13 reduces a history to one vector. These features distinguish "similar to a purchased item",
which is often a substitute that is no longer needed, from "similar to several items still under
consideration".
"""

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Rows
from mgat.kernels.compilation import kernel
from mgat.kernels.simd import LANE_COUNT
from mgat.recommendation.search.inner_products import ITEM_BLOCK_SIZE, compute_inner_products

MAX_HISTORY_ITEMS = 100
STATISTICS = ("mean", "largest", "near")


@kernel
def compute_similarity_features(
    vectors: Floats, norms: Floats, entry_cosines: Rows, weights: Floats, requested: Rows
) -> Floats:
    """Return (groups, statistics, candidates) over the cosines to the user's other items: their
    weighted mean, the weighted maximum, and the weighted sum of their fourth powers, which counts
    near neighbours. `weights` is (groups, entries), at most 1."""
    (indptr, history_items), (candidate_indptr, candidates) = entry_cosines, requested
    out = np.zeros((len(weights), len(STATISTICS), len(candidates)), np.float32)
    zero, epsilon = np.float32(0), np.float32(1e-9)
    for row in range(len(indptr) - 1):
        start, first, end = indptr[row], candidate_indptr[row], candidate_indptr[row + 1]
        count = min(indptr[row + 1] - start, MAX_HISTORY_ITEMS)
        cosines = _compute_cosines(
            vectors, norms, history_items[start : start + count], candidates[first:end]
        )
        for group in range(len(weights)):
            total_weight, mean = epsilon, out[group, 0, first:end]
            maximum, quartic_sum = out[group, 1, first:end], out[group, 2, first:end]
            for entry in range(count):
                weight, entry_cosines = weights[group, start + entry], cosines[entry]
                total_weight += weight
                for pair in range(len(entry_cosines) if weight else 0):
                    cosine = entry_cosines[pair]
                    square = cosine * cosine if cosine > zero else zero
                    mean[pair] += weight * cosine
                    maximum[pair] = max(maximum[pair], weight * cosine)
                    quartic_sum[pair] += weight * square * square
            for pair in range(len(mean)):
                mean[pair] /= total_weight
    return out


@kernel
def _compute_cosines(
    vectors: Floats, norms: Floats, history_items: Indexes, candidates: Indexes
) -> Floats:
    """Return (history items, candidates) cosines; 0 for an item with itself or without a vector."""
    out, epsilon = np.zeros((len(history_items), len(candidates)), np.float32), np.float32(1e-9)
    lanes = np.zeros((vectors.shape[1], LANE_COUNT), np.float32)
    block = np.empty((ITEM_BLOCK_SIZE, LANE_COUNT), np.float32)
    known_items, scales = np.zeros(len(candidates), np.int32), np.zeros(len(candidates), np.float32)
    for pair in range(len(candidates)):
        if candidates[pair] < len(vectors):
            known_items[pair], scales[pair] = (
                candidates[pair],
                1 / (norms[candidates[pair]] + epsilon),
            )
    for start in range(0, len(history_items), LANE_COUNT):
        size = min(LANE_COUNT, len(history_items) - start)
        for lane in range(size):
            item = min(history_items[start + lane], len(vectors) - 1)
            scale = np.float32(item == history_items[start + lane]) / (norms[item] + epsilon)
            for column in range(len(lanes)):
                lanes[column, lane] = vectors[item, column] * scale
        for first in range(0, len(known_items), ITEM_BLOCK_SIZE):
            compute_inner_products(lanes, vectors, known_items, first, block)
            for offset in range(min(ITEM_BLOCK_SIZE, len(known_items) - first)):
                for lane in range(size):
                    out[np.uint64(start + lane), np.uint64(first + offset)] = block[offset, lane]
    for entry in range(len(history_items)):
        for pair in range(len(candidates)):
            out[entry, pair] *= (
                scales[pair] if candidates[pair] != history_items[entry] else np.float32(0)
            )
    return out
