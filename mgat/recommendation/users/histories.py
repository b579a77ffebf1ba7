"""A batch of users and their events."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mgat.clock import FOREVER
from mgat.kernels.arrays import Codes, Indexes, Longs, Rows
from mgat.kernels.csr import CsrTable, build_csr_rows, build_indptr, expand_row_indexes, take_rows

EncodedEvent = tuple[int, int, int]
"""An event as item index, behaviour index and time."""


@dataclass(frozen=True)
class Events(CsrTable):
    """The events of each row."""

    items: Indexes
    behaviors: Codes
    times: Longs

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[EncodedEvent]]) -> Events:
        flat = [event for row in rows for event in row]
        items, behaviors, times = np.array(flat, np.int64).reshape(-1, 3).T
        indptr = build_indptr([len(row) for row in rows])
        return cls(indptr, items.astype(np.int32), behaviors.astype(np.int8), times.copy())

    def select_before(self, cutoffs: Longs) -> Events:
        """Return the events strictly earlier than each row's time in `cutoffs`."""
        return self.filter_entries(self.times < np.repeat(cutoffs, np.diff(self.indptr)))

    def merge_rows(self, other: Events) -> Events:
        """Merge with `other` row by row, in chronological order."""
        merged = Events(
            self.indptr + other.indptr,
            np.concatenate([self.items, other.items]),
            np.concatenate([self.behaviors, other.behaviors]),
            np.concatenate([self.times, other.times]),
        )
        rows = np.concatenate([expand_row_indexes(self.indptr), expand_row_indexes(other.indptr)])
        order = np.lexsort((merged.behaviors, merged.items, merged.times, rows))
        return merged._gather_entries(merged.indptr, order)


@dataclass(frozen=True)
class Users:
    indexes: Longs
    """Each row's index in the version, or -1."""
    live_events: Events
    """Events that the version does not hold, in any order."""
    as_of: Longs
    """Only strictly earlier events count."""
    anchors: Rows
    """Each row's anchor items: the contents of a cart, or the item of a product page."""

    @classmethod
    def from_indexes(
        cls,
        users: Sequence[int],
        live_events: Sequence[Sequence[EncodedEvent]],
        anchors: Sequence[Sequence[int]] | None = None,
    ) -> Users:
        """Build a batch without a time cutoff."""
        anchor_rows = build_csr_rows(anchors or [()] * len(users))
        return cls(
            np.array(users, np.int64),
            Events.from_rows(live_events),
            np.full(len(users), FOREVER),
            anchor_rows,
        )

    def __len__(self) -> int:
        return len(self.indexes)

    def take(self, rows: Longs) -> Users:
        anchors = take_rows(self.anchors, rows)
        return Users(self.indexes[rows], self.live_events.take(rows), self.as_of[rows], anchors)
