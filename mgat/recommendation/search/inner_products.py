"""Inner products of a few vectors with many, read in place."""

from typing import Any

import numpy as np

from mgat.kernels.arrays import Floats, Indexes
from mgat.kernels.compilation import inline_kernel
from mgat.kernels.dense import prefetch_row
from mgat.kernels.simd import (
    LANE_COUNT,
    add_byte_products,
    as_floats,
    broadcast_scalar,
    load_vector,
    select_lanes,
    store_vector,
)

ITEM_BLOCK_SIZE = 6
"""This many accumulators of `LANE_COUNT` lanes fit in the AVX2 registers."""


@inline_kernel
def compute_inner_products(
    lanes: Floats, vectors: Floats, items: Indexes, start: int, out: Floats
) -> Any:
    """Fill `out`, of shape (ITEM_BLOCK_SIZE, WIDE), with the inner products of the items from
    `start` on, and return each lane's maximum. `lanes` is (width, WIDE), with a vector in each
    column. Past the end of `items`, the last item repeats."""
    item_a, item_b, item_c, item_d, item_e, item_f = _get_item_block(items, start)
    for next_index in range(start + ITEM_BLOCK_SIZE, min(start + 2 * ITEM_BLOCK_SIZE, len(items))):
        prefetch_row(vectors, items[next_index])
    a = b = c = d = e = f = broadcast_scalar(np.float32(0), LANE_COUNT)
    for column in range(vectors.shape[1]):
        values = load_vector(lanes, column * LANE_COUNT, LANE_COUNT)
        a = a + values * vectors[item_a, column]
        b = b + values * vectors[item_b, column]
        c = c + values * vectors[item_c, column]
        d = d + values * vectors[item_d, column]
        e = e + values * vectors[item_e, column]
        f = f + values * vectors[item_f, column]
    return _store_and_reduce_max(out, (a, b, c, d, e, f))


@inline_kernel
def compute_upper_bounds(
    lanes: Indexes,
    quantized: tuple[Indexes, Floats, Floats],
    items: Indexes,
    start: int,
    out: Floats,
) -> Any:
    """Like `compute_inner_products`, but compute upper bounds from 8-bit codes packed four per
    int32. The last row of `lanes` initializes the accumulators. Each item's sum is multiplied by
    its scale, and its error bound is added."""
    codes, scales, error_bounds = quantized
    item_a, item_b, item_c, item_d, item_e, item_f = _get_item_block(items, start)
    a = b = c = d = e = f = load_vector(lanes, codes.shape[1] * LANE_COUNT, LANE_COUNT)
    for column in range(codes.shape[1]):
        values = load_vector(lanes, column * LANE_COUNT, LANE_COUNT)
        a = add_byte_products(a, codes[item_a, column], values)
        b = add_byte_products(b, codes[item_b, column], values)
        c = add_byte_products(c, codes[item_c, column], values)
        d = add_byte_products(d, codes[item_d, column], values)
        e = add_byte_products(e, codes[item_e, column], values)
        f = add_byte_products(f, codes[item_f, column], values)
    return _store_and_reduce_max(
        out,
        (
            as_floats(a) * scales[item_a] + error_bounds[item_a],
            as_floats(b) * scales[item_b] + error_bounds[item_b],
            as_floats(c) * scales[item_c] + error_bounds[item_c],
            as_floats(d) * scales[item_d] + error_bounds[item_d],
            as_floats(e) * scales[item_e] + error_bounds[item_e],
            as_floats(f) * scales[item_f] + error_bounds[item_f],
        ),
    )


@inline_kernel
def _get_item_block(items: Indexes, start: int) -> Any:
    """Return six items from `start` on, unsigned to avoid the checks for negative indexes."""
    last = len(items) - 1
    return (
        np.uint32(items[np.uint64(start)]),
        np.uint32(items[np.uint64(min(start + 1, last))]),
        np.uint32(items[np.uint64(min(start + 2, last))]),
        np.uint32(items[np.uint64(min(start + 3, last))]),
        np.uint32(items[np.uint64(min(start + 4, last))]),
        np.uint32(items[np.uint64(min(start + 5, last))]),
    )


@inline_kernel
def _store_and_reduce_max(out: Floats, rows: Any) -> Any:
    maximum = rows[0]
    for row in range(ITEM_BLOCK_SIZE):
        store_vector(out, row * LANE_COUNT, rows[row])
        maximum = select_lanes(rows[row] > maximum, rows[row], maximum)
    return maximum
