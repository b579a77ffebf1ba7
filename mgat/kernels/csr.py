"""Compressed sparse rows: row r has the entries indptr[r]:indptr[r + 1]."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mgat.kernels.arrays import Indexes, Longs, Mask, Rows
from mgat.kernels.compilation import kernel


@dataclass(frozen=True)
class CsrTable:
    """Base of dataclasses whose further fields are arrays with a first axis of entries."""

    indptr: Longs

    def take(self, rows: Longs) -> Self:
        """Return the rows at the indexes `rows`. An index of -1 gives an empty row."""
        return self._gather_entries(*select_rows(self.indptr, rows))

    def filter_entries(self, keep: Mask) -> Self:
        """Return every row, with only the entries for which `keep` is true."""
        return self._gather_entries(*select_entries(self.indptr, keep))

    def _gather_entries(self, indptr: Longs, entries: Longs) -> Self:
        columns = [getattr(self, field.name)[entries] for field in fields(self)[1:]]
        return type(self)(indptr, *columns)


def select_rows(
    indptr: Longs, rows: Longs | Indexes, max_length: int | None = None
) -> tuple[Longs, Longs]:
    """Return the `indptr` and entry indexes of `rows`, each truncated to `max_length` entries.
    A row index of -1 gives an empty row."""
    starts = indptr[rows]
    lengths = np.maximum(indptr[rows + 1] - starts, 0)
    if max_length is not None:
        lengths = np.minimum(lengths, max_length)
    return build_indptr(lengths), concatenate_ranges(starts, lengths)


def select_entries(indptr: Longs, keep: Mask) -> tuple[Longs, Longs]:
    """Return the `indptr` and entry indexes of the entries for which `keep` is true."""
    entries = np.flatnonzero(keep)
    return entries.searchsorted(indptr), entries


def build_indptr(lengths: NDArray[np.integer] | list[int]) -> Longs:
    """Return the row boundaries for the row `lengths`."""
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.asarray(lengths, np.int64).cumsum(out=indptr[1:])
    return indptr


def expand_row_indexes(indptr: Longs) -> Longs:
    """Return the row index of each entry."""
    return np.arange(len(indptr) - 1).repeat(indptr[1:] - indptr[:-1])


def concatenate_ranges(starts: Longs, lengths: Longs) -> Longs:
    """Concatenate the ranges [start, start + length)."""
    indptr = build_indptr(lengths)
    indexes: Longs = (starts - indptr[:-1]).repeat(lengths) + np.arange(indptr[-1])
    return indexes


def build_csr_rows(rows: Sequence[Sequence[int]]) -> Rows:
    flat = np.array([item for row in rows for item in row], np.int32)
    return build_indptr([len(row) for row in rows]), flat


def take_rows(rows: Rows, row_indexes: Longs) -> Rows:
    indptr, entries = select_rows(rows[0], row_indexes)
    return indptr, rows[1][entries]


@kernel
def find_in_rows(rows: Rows, queries: Rows, item_count: int) -> Longs:
    """Return the entry index in `rows` of each item of `queries`, or -1 if its row lacks the
    item."""
    (indptr, items), (query_indptr, query_items) = rows, queries
    entries, entry_end_by_item = np.full(len(query_items), -1), np.zeros(item_count, np.int32)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            entry_end_by_item[items[entry]] = entry + 1
        for pair in range(query_indptr[row], query_indptr[row + 1]):
            if query_items[pair] >= 0 and entry_end_by_item[query_items[pair]] > indptr[row]:
                entries[pair] = entry_end_by_item[query_items[pair]] - 1
    return entries
