"""Exact search for sixteen queries at a time.

On CPUs with 8-bit multiplication, integer products are several times cheaper than float products.
With a bound on the quantization error they exclude nearly every item, and only the rest are scored
in full precision.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from mgat.kernels.arrays import Floats, Indexes, Longs, Mask, Rows, as_readonly
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.dense import PREFETCH_DISTANCE, dot_rows, prefetch_row
from mgat.kernels.simd import LANE_COUNT, has_vnni, load_vector, pack_mask
from mgat.kernels.sorting import preselect_top, select_top_above
from mgat.recommendation.lists import Eligibility
from mgat.recommendation.search.inner_products import (
    ITEM_BLOCK_SIZE,
    compute_inner_products,
    compute_upper_bounds,
)

_MAX_CODE, _ZERO_CODE = 127, 128
_FLOAT_ERROR = 1e-4
_CHUNK_SIZE = 128 * ITEM_BLOCK_SIZE
"""This many items stay in the CPU cache while all queries are scored against them."""
_QUANTIZATION_CHUNK_SIZE = 1 << 14


class _Queries(NamedTuple):
    unit_vectors: Floats
    rows: Longs
    floats: Floats
    """(groups, width, WIDE)"""
    codes: Indexes
    """(groups, width / 4 + 1, WIDE), in the format of `compute_upper_bounds`."""


class _CandidateBuffer(NamedTuple):
    """For each query, the items that exceeded its threshold. Only the first `scored_counts` have a
    score."""

    items: Indexes
    scores: Floats
    counts: Longs
    scored_counts: Longs
    thresholds: Floats


class ExactScanner:
    """Scans vectors by descending norm, which raises the thresholds soonest."""

    def __init__(self, vectors: Floats, norms: Floats, *, quantize: bool | None = None) -> None:
        self._vectors = as_readonly(vectors)
        self._order = order = np.argsort(-norms, kind="stable").astype(np.int32)
        self._norms = norms[order]
        quantized_count = len(order) if (has_vnni() if quantize is None else quantize) else 0
        codes = np.full((quantized_count, -(-vectors.shape[1] // 4) * 4), _ZERO_CODE, np.uint8)
        self._codes = codes.view(np.int32)
        self._scales, self._errors = np.zeros((2, len(order)), np.float32)
        for start in range(0, quantized_count, _QUANTIZATION_CHUNK_SIZE):
            rows = slice(start, start + _QUANTIZATION_CHUNK_SIZE)
            chunk = np.nan_to_num(vectors[order[rows]], posinf=0, neginf=0)
            self._scales[rows] = np.maximum(np.abs(chunk).max(axis=1) / _MAX_CODE, 1e-30)
            quantized, self._errors[rows] = _quantize_vectors(chunk, self._scales[rows, None])
            codes[rows, : vectors.shape[1]] = quantized + _ZERO_CODE
        self._norms += self._errors

    def search(self, queries: Floats, eligibility: Eligibility, k: int) -> Indexes:
        """Return the `k` best eligible items of each query, padded with -1. A zero query gets
        none."""
        top_items, norms = np.full((len(queries), k), -1, np.int32), np.linalg.norm(queries, axis=1)
        rows = np.flatnonzero((norms > 0) & (norms < np.inf))
        if not len(rows):
            return top_items
        unit_vectors = np.zeros(
            (-(-len(rows) // LANE_COUNT) * LANE_COUNT, queries.shape[1]), np.float32
        )
        unit_vectors[: len(rows)] = queries[rows] / norms[rows, None]
        scale = np.abs(unit_vectors).max() / np.float32(_MAX_CODE)
        quantized, errors = _quantize_vectors(unit_vectors, scale)
        codes = np.zeros((len(unit_vectors), 4 * self._codes.shape[1] + 4), np.int8)
        codes[:, : unit_vectors.shape[1]] = quantized
        words = codes.view(np.int32)
        words[:, -1] = -_ZERO_CODE * quantized.sum(axis=1)
        # For a unit q:  |q.v - round(q).round(v)| <= |error of v| + |error of q| |round(v)|
        error_bounds = self._errors + (errors.max() + np.float32(_FLOAT_ERROR)) * self._norms
        _scan_items(
            _Queries(unit_vectors, rows, _to_lanes(unit_vectors), _to_lanes(words)),
            (self._vectors, self._order, (self._codes, self._scales * scale, error_bounds)),
            as_readonly(eligibility.allowed),
            (eligibility.indptr, eligibility.hidden),
            top_items,
        )
        return top_items


def _quantize_vectors(
    vectors: Floats, scales: Floats | np.float32
) -> tuple[NDArray[np.int16], Floats]:
    """Return each row as integer multiples of its scale, and the norm of its quantization error."""
    codes = np.rint(vectors / scales)
    errors = np.linalg.norm(vectors - codes * scales, axis=1)
    return codes.astype(np.int16), errors.astype(np.float32, copy=False)


def _to_lanes(rows: NDArray[Any]) -> NDArray[Any]:
    return rows.reshape(-1, LANE_COUNT, rows.shape[1]).transpose(0, 2, 1).copy()


@kernel
def _scan_items(
    queries: _Queries,
    item_data: tuple[Floats, Indexes, tuple[Indexes, Floats, Floats]],
    allowed: Mask,
    hidden: Rows,
    top_items: Indexes,
) -> None:
    """Collect, for each query, the items that may exceed its threshold. When its buffer is full,
    score them, keep the top k, and raise the threshold to the lowest of those scores."""
    (vectors, order, _), k, size = item_data, top_items.shape[1], len(queries.unit_vectors)
    positions, items, count = np.empty(len(order), np.int32), np.empty(len(order), np.int32), 0
    for index in range(len(order)):
        positions[np.uint64(count)], items[np.uint64(count)] = index, order[index]
        count += allowed[np.uint32(order[index])]
    positions, items, capacity = positions[:count], items[:count], 2 * k + 32
    candidate_items, scores = (
        np.empty((size, capacity), np.int32),
        np.empty((size, capacity), np.float32),
    )
    counts, thresholds = np.zeros(size, np.int64), np.full(size, np.inf, np.float32)
    for query in range(len(queries.rows)):
        thresholds[query] = -np.inf
    buffer = _CandidateBuffer(candidate_items, scores, counts, np.zeros(size, np.int64), thresholds)
    is_hidden, block = (
        np.zeros(len(allowed), np.bool_),
        np.empty((ITEM_BLOCK_SIZE, LANE_COUNT), np.float32),
    )
    for start in range(0, count, _CHUNK_SIZE):
        for group in range(size // LANE_COUNT):
            first, end = start, min(start + _CHUNK_SIZE, count)
            while first < end:
                first, full_lanes = _collect_candidates(
                    queries, group, item_data, (positions, items), (first, end), buffer, block
                )
                while full_lanes:
                    query, full_lanes = (
                        group * LANE_COUNT + trailing_zeros(full_lanes),
                        full_lanes & (full_lanes - 1),
                    )
                    _prune_candidates(queries, query, vectors, hidden, is_hidden, buffer, k)
    for query in range(len(queries.rows)):
        _prune_candidates(queries, query, vectors, hidden, is_hidden, buffer, k)
        top = select_top_above(scores[query, : counts[query]], k, np.float32(-np.inf))
        for index in range(len(top)):
            top_items[queries.rows[query], index] = candidate_items[query, top[index]]


@inline_kernel
def _collect_candidates(
    queries: _Queries,
    group: int,
    item_data: tuple[Floats, Indexes, tuple[Indexes, Floats, Floats]],
    eligible: tuple[Indexes, Indexes],
    span: tuple[int, int],
    buffer: _CandidateBuffer,
    block: Floats,
) -> tuple[int, int]:
    """Scan `span` until a query's buffer is full. Return the next index and a bitmask of the full
    lanes."""
    (vectors, _, quantized), (positions, items), (start, end) = item_data, eligible, span
    floats = queries.floats[group]
    codes = queries.codes[group]
    thresholds = load_vector(buffer.thresholds, group * LANE_COUNT, LANE_COUNT)
    for first in range(start, end, ITEM_BLOCK_SIZE):
        if len(quantized[0]):
            maxima = compute_upper_bounds(codes, quantized, positions, first, block)
        else:
            maxima = compute_inner_products(floats, vectors, items, first, block)
        if not pack_mask(maxima > thresholds):
            continue
        full_lanes = 0
        for offset in range(min(ITEM_BLOCK_SIZE, end - first)):
            passing_lanes = pack_mask(
                load_vector(block, offset * LANE_COUNT, LANE_COUNT) > thresholds
            )
            while passing_lanes:
                lane, passing_lanes = (
                    trailing_zeros(passing_lanes),
                    passing_lanes & (passing_lanes - 1),
                )
                query = group * LANE_COUNT + lane
                buffer.items[query, buffer.counts[query]] = items[first + offset]
                buffer.counts[query] += 1
                full_lanes |= (
                    buffer.counts[query] + ITEM_BLOCK_SIZE > buffer.items.shape[1]
                ) << lane
        if full_lanes:
            return first + ITEM_BLOCK_SIZE, full_lanes
    return end, 0


@kernel
def _prune_candidates(
    queries: _Queries,
    query: int,
    vectors: Floats,
    hidden: Rows,
    is_hidden: Mask,
    buffer: _CandidateBuffer,
    k: int,
) -> None:
    (indptr, hidden_items), row = hidden, queries.rows[query]
    items, scores = buffer.items[query], buffer.scores[query, : buffer.counts[query]]
    for entry in range(indptr[row], indptr[row + 1]):
        is_hidden[hidden_items[entry]] = True
    for entry in range(buffer.scored_counts[query], len(scores)):
        prefetch_row(vectors, items[min(entry + PREFETCH_DISTANCE, len(scores) - 1)])
        scores[entry] = (
            -np.inf
            if is_hidden[items[entry]]
            else dot_rows(queries.unit_vectors, query, vectors, items[entry])
        )
    for entry in range(indptr[row], indptr[row + 1]):
        is_hidden[hidden_items[entry]] = False
    top, min_score = preselect_top(scores, k, np.float32(-np.inf)), np.float32(np.inf)
    for rank in range(len(top)):
        items[rank], scores[rank] = items[top[rank]], scores[top[rank]]
        min_score = min(min_score, scores[rank])
    buffer.counts[query] = buffer.scored_counts[query] = len(top)
    if len(top) >= k:
        buffer.thresholds[query] = min_score
