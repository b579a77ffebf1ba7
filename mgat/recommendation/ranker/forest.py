"""The ranker's trees, scored for many candidates at a time.

LightGBM walks one tree for one row and mispredicts most branches. Here every split of a tree is
tested for a block of rows with SIMD; a split that sends a row right clears the bits of the
leaves on its left, and the lowest bit that survives is the row's leaf (QuickScorer; Lucchese et
al., 2015).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mgat.kernels.arrays import Floats, Indexes, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    prefetch,
    select_lanes,
    store_vector,
)

MAX_LEAVES = 32
_BLOCK_SIZE = 4 * LANE_COUNT


@dataclass(frozen=True)
class Forest:
    """(trees, MAX_LEAVES) arrays. Unused splits come last, with an infinite threshold."""

    features: Indexes
    thresholds: Floats
    survivors: NDArray[np.uint32]
    """For each split, the bitmask of leaves that remain reachable if a row goes right."""
    leaves: Floats

    @classmethod
    def empty(cls, n_trees: int = 0) -> Forest:
        shape = n_trees, MAX_LEAVES
        return cls(
            features=np.zeros(shape, np.int32),
            thresholds=np.full(shape, np.inf, np.float32),
            survivors=np.zeros(shape, np.uint32),
            leaves=np.zeros(shape, np.float32),
        )

    def slice_trees(self, start: int, end: int) -> Forest:
        return Forest(*(array[start:end] for array in vars(self).values()))

    def predict(self, columns: Floats) -> Floats:
        """Return a score per row of `columns`, a (features, rows) matrix without NaN."""
        return _predict_forest(
            np.ascontiguousarray(columns), *map(as_readonly, vars(self).values())
        )


@kernel
def _predict_forest(
    columns: Floats,
    features: Indexes,
    thresholds: Floats,
    survivors: NDArray[np.uint32],
    leaves: Floats,
) -> Floats:
    row_count, n_splits = columns.shape[1], np.zeros(len(leaves), np.int64)
    out, block = (
        np.empty(row_count + _BLOCK_SIZE, np.float32),
        np.zeros((len(columns), _BLOCK_SIZE), np.float32),
    )
    for tree in range(len(leaves)):
        while thresholds[tree, n_splits[tree]] < np.inf:
            n_splits[tree] += 1
    for start in range(0, row_count, _BLOCK_SIZE):
        for feature in range(len(columns)):
            if start + _BLOCK_SIZE <= row_count:
                next_offset = feature * row_count + start + _BLOCK_SIZE
                prefetch(columns, next_offset, next_offset + _BLOCK_SIZE - LANE_COUNT + 1)
                store_vector(
                    block,
                    feature * _BLOCK_SIZE,
                    load_vector(columns, feature * row_count + start, _BLOCK_SIZE),
                )
            else:
                for row in range(row_count - start):
                    block[feature, row] = columns[feature, start + row]
        totals = broadcast_scalar(np.float32(0), _BLOCK_SIZE)
        for tree in range(len(leaves)):
            leaf_mask, split_count = (
                broadcast_scalar(np.uint32(0xFFFFFFFF), _BLOCK_SIZE),
                n_splits[tree],
            )
            for split in range(split_count):
                goes_right = (
                    load_vector(block, features[tree, split] * _BLOCK_SIZE, _BLOCK_SIZE)
                    > thresholds[tree, split]
                )
                leaf_mask = select_lanes(goes_right, leaf_mask & survivors[tree, split], leaf_mask)
            value = broadcast_scalar(leaves[tree, split_count], _BLOCK_SIZE)
            for leaf in range(split_count - 1, -1, -1):
                value = select_lanes(
                    leaf_mask & (1 << leaf) != 0, leaves[tree, np.uint64(leaf)], value
                )
            totals = totals + value
        store_vector(out, start, totals)
    return out[:row_count]
