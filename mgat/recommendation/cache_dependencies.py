"""The items on which each list depends, recorded during ranking for cache validation."""

from dataclasses import dataclass, replace

import numpy as np

from mgat.kernels.arrays import Indexes, Longs, Rows
from mgat.kernels.csr import expand_row_indexes

RowItemPairs = list[tuple[Longs, Indexes]]
"""Pairs of parallel arrays: row indexes and item indexes."""


@dataclass(frozen=True)
class CacheDependencies:
    rows: Longs
    displayed: RowItemPairs
    """The items whose availability or attributes were read."""
    scored: RowItemPairs
    """The items whose price, category, brand or group was read."""

    @classmethod
    def create_empty(cls, row_count: int) -> CacheDependencies:
        return cls(np.arange(row_count), [], [])

    def take(self, rows: Longs) -> CacheDependencies:
        """Return a view of `rows` that records into the same lists."""
        return replace(self, rows=self.rows[rows])

    def add_displayed_items(self, items: Indexes) -> None:
        """Record `items` as displayed in every row."""
        if len(items):
            self.displayed.append((self.rows.repeat(len(items)), np.tile(items, len(self.rows))))

    def add_displayed_prefixes(self, items: Indexes, counts: Longs) -> None:
        """Record the first `counts[r]` items of each row r as displayed."""
        rows, columns = np.nonzero((items >= 0) & (np.arange(items.shape[1]) < counts[:, None]))
        self.displayed.append((self.rows[rows], items[rows, columns]))

    def add_scored_items(self, rows: Rows) -> None:
        self.scored.append((self.rows[expand_row_indexes(rows[0])], rows[1]))
