"""Matching candidates' text against each user's items."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgat.kernels.arrays import Floats, Indexes, Longs, Rows
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.dense import PREFETCH_DISTANCE
from mgat.kernels.simd import QUAD, broadcast_scalar, load_vector, select_lanes, store_vector
from mgat.recommendation.search.sparse import Sparse, prefetch_entries
from mgat.recommendation.text.terms import TAG_BUCKET_DIVISOR

_ZERO, _ONE, _TWO = np.float32(0), np.uint64(1), np.uint64(2)


def locate_item_rows(known: Sparse, new: Sparse, items: Indexes) -> tuple[Sparse, Indexes]:
    """Return a matrix that contains the rows of `items`, and their row indexes. `new` continues
    after the last row of `known`. An item in neither gets an empty row."""
    if items.max(initial=0) < known.n_rows:
        return known.to_readonly(), items
    if items.min() >= known.n_rows and items.max() < known.n_rows + new.n_rows:
        return new.to_readonly(), items - np.int32(known.n_rows)
    return Sparse(
        *_take_rows(known.to_readonly(), new.to_readonly(), items)
    ).to_readonly(), np.arange(len(items), dtype=np.int32)


@kernel
def _take_rows(known: Sparse, new: Sparse, items: Indexes) -> tuple[Longs, Indexes, Floats]:
    indptr, n_known = np.zeros(len(items) + 1, np.int64), len(known.indptr) - 1
    for index, item in enumerate(items):
        bounds, row = (known.indptr, item + 0) if item < n_known else (new.indptr, item - n_known)
        length = bounds[row + 1] - bounds[row] if row + 1 < len(bounds) else 0
        indptr[index + 1] = indptr[index] + length
    columns, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)
    for index, item in enumerate(items):
        source, row = (known, item + 0) if item < n_known else (new, item - n_known)
        for offset in range(indptr[index + 1] - indptr[index]):
            columns[indptr[index] + offset] = source.columns[source.indptr[row] + offset]
            values[indptr[index] + offset] = source.values[source.indptr[row] + offset]
    return indptr, columns, values


@kernel
def compute_history_similarity(
    histories: Rows, weights: Floats, requested: Rows, neighbours: Sparse, size: int
) -> Floats:
    """Return (weightings, 2, requested rows): the sum and the maximum of weight times squared
    cosine, over the user's items among each candidate's neighbours."""
    (history_indptr, history_items), (indptr, rows), (bounds, neighbor_items, similarities) = (
        histories,
        requested,
        neighbours,
    )
    out, slot_by_index = (
        np.empty((weights.shape[1], 2, len(rows)), np.float32),
        np.zeros(size, np.uint32),
    )
    max_row_length = 0
    for row in range(len(indptr) - 1):
        max_row_length = max(max_row_length, history_indptr[row + 1] - history_indptr[row])
    slots, totals = (
        np.zeros((max_row_length + 1, QUAD), np.float32),
        np.empty((2, QUAD), np.float32),
    )
    for row in range(len(indptr) - 1):
        start, end = history_indptr[row], history_indptr[row + 1]
        if indptr[row] == indptr[row + 1]:
            continue
        for entry in range(start, end):  # Slot 0 stays zero, for items that the user lacks.
            slot_by_index[history_items[entry]] = entry - start + 1
            for channel in range(weights.shape[1]):
                slots[entry - start + 1, channel] = weights[entry, channel]
        for pair in range(indptr[row], indptr[row + 1]):
            prefetch_entries(neighbours, rows[min(pair + PREFETCH_DISTANCE, len(rows) - 1)])
            sums = maxima = broadcast_scalar(_ZERO, QUAD)
            for link in range(np.uint64(bounds[rows[pair]]), np.uint64(bounds[rows[pair] + 1])):
                weight = load_vector(
                    slots, QUAD * np.int64(slot_by_index[np.uint32(neighbor_items[link])]), QUAD
                )
                term = weight * (similarities[link] * similarities[link])
                sums, maxima = sums + term, select_lanes(term > maxima, term, maxima)
            store_vector(totals, 0, sums)
            store_vector(totals, QUAD, maxima)
            for channel in range(weights.shape[1]):
                out[channel, 0, pair], out[channel, 1, pair] = (
                    totals[0, channel],
                    totals[1, channel],
                )
        for entry in range(start, end):
            slot_by_index[history_items[entry]] = 0
    return out


@kernel
def compute_profile_cosines(
    profile: Rows, cells: Floats, requested: Rows, vectors: Sparse, size: int
) -> Floats:
    """Return (2, weightings, requested rows): each vector's inner product with its row's profile,
    over the tags and over the text. A term's cell starts with its sums under the three
    weightings."""
    (profile_indptr, profile_terms), (indptr, rows), max_row_length = profile, requested, 0
    bounds, terms, _ = vectors
    for row in range(len(indptr) - 1):
        max_row_length = max(max_row_length, profile_indptr[row + 1] - profile_indptr[row])
    out, slot_by_index = np.empty((2, 3, len(rows)), np.float32), np.zeros(size, np.uint16)
    slots, totals = (
        np.zeros((max_row_length + 1, QUAD), np.float32),
        np.empty((2, QUAD), np.float32),
    )
    for row in range(len(indptr) - 1):
        first, end = profile_indptr[row], profile_indptr[row + 1]
        if indptr[row] == indptr[row + 1]:
            continue
        for entry in range(first, end):  # Slot 0 stays zero, for terms that the profile lacks.
            slot_by_index[profile_terms[entry]] = entry - first + 1
            store_vector(slots, QUAD * (entry - first + 1), load_vector(cells, QUAD * entry, QUAD))
        for pair in range(indptr[row], indptr[row + 1]):
            prefetch_entries(vectors, rows[min(pair + PREFETCH_DISTANCE, len(rows) - 1)])
            start, last = np.uint64(bounds[rows[pair]]), np.uint64(bounds[rows[pair] + 1])
            middle = start
            while middle < last and terms[middle] < size // TAG_BUCKET_DIVISOR:
                middle += _ONE
            store_vector(
                totals, 0, _compute_sparse_dot(slots, slot_by_index, vectors, start, middle)
            )
            store_vector(
                totals, QUAD, _compute_sparse_dot(slots, slot_by_index, vectors, middle, last)
            )
            for channel in range(3):
                out[0, channel, pair], out[1, channel, pair] = (
                    totals[0, channel],
                    totals[1, channel],
                )
        for entry in range(first, end):
            slot_by_index[profile_terms[entry]] = 0
    return out


@inline_kernel
def _compute_sparse_dot(
    slots: Floats, slot_by_index: NDArray[np.uint16], vectors: Sparse, entry: Any, end: Any
) -> Any:
    """Alternate between two accumulators, to shorten the dependency chain of additions."""
    _, terms, values = vectors
    even_sum = odd_sum = broadcast_scalar(_ZERO, QUAD)
    while entry + _ONE < end:
        even_slot, odd_slot = (
            slot_by_index[np.uint32(terms[entry])],
            slot_by_index[np.uint32(terms[entry + _ONE])],
        )
        even_sum = even_sum + load_vector(slots, QUAD * np.int64(even_slot), QUAD) * values[entry]
        odd_sum = (
            odd_sum + load_vector(slots, QUAD * np.int64(odd_slot), QUAD) * values[entry + _ONE]
        )
        entry += _TWO
    if entry < end:
        even_sum = (
            even_sum
            + load_vector(slots, QUAD * np.int64(slot_by_index[terms[entry]]), QUAD) * values[entry]
        )
    return even_sum + odd_sum
