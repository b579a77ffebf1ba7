"""The data that every version contains, independent of its sources: ids and histories."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mgat.clock import FOREVER, UNTIMED
from mgat.domain.behaviors import PURCHASE
from mgat.domain.ids import IdMap
from mgat.kernels.arrays import Indexes, Longs, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import build_indptr
from mgat.recommendation.state.events import MAX_EVENTS_PER_BEHAVIOR, select_latest_events
from mgat.recommendation.users.histories import Events
from mgat.storage.version import Version


@dataclass(frozen=True)
class Histories(Events):
    """`take` returns only the latest events of a very long history, in time proportional to
    them."""

    purchase: int = -1
    _entries_by_start: dict[int, Longs] = field(default_factory=dict)

    def take(self, rows: Longs) -> Events:  # type: ignore[override]
        starts = self.indptr[rows]
        ends = np.where(rows < 0, starts, self.indptr[rows + 1])
        if (ends - starts).max(initial=0) <= MAX_EVENTS_PER_BEHAVIOR:
            return super().take(rows)
        row_entries = [
            self._select_entries(*span) for span in zip(starts.tolist(), ends.tolist(), strict=True)
        ]
        return self._gather_entries(
            build_indptr([len(entries) for entries in row_entries]), np.concatenate(row_entries)
        )

    def _gather_entries(self, indptr: Longs, entries: Longs) -> Events:  # type: ignore[override]
        return Events(indptr, self.items[entries], self.behaviors[entries], self.times[entries])

    def _select_entries(self, start: int, end: int) -> Longs:
        if end - start <= MAX_EVENTS_PER_BEHAVIOR:
            return np.arange(start, end)
        if start not in self._entries_by_start:
            keep = select_latest_events(
                self.behaviors[start:end], self.times[start:end], self.purchase
            )
            self._entries_by_start[start] = start + np.flatnonzero(keep)
        return self._entries_by_start[start]


class Snapshot:
    def __init__(self, version: Version) -> None:
        self.manifest = manifest = version.manifest
        self.arrays = {name: as_readonly(array) for name, array in version.arrays.items()}
        self.version = Version(manifest, self.arrays)
        self.users = IdMap.from_arrays(self.arrays, "users")
        self.items = IdMap.from_arrays(self.arrays, "items")
        self.purchase = manifest.positive.index(
            PURCHASE if PURCHASE in manifest.positive else manifest.target
        )
        events: dict[str, Any] = self.version.get_arrays("events")
        self.history = Histories(**events, purchase=self.purchase)
        self.popularity_ranks: Indexes = self.arrays["popular.places"]
        """Each item's best-seller rank, which breaks ties in a history."""

    @property
    def sole_users(self) -> Indexes:
        """For each item, the only user who interacted with it, or -1 if there are several."""
        return self._item_statistics[0]

    @cached_property
    def latest_arrivals(self) -> Indexes:
        """The items whose first event has a time, the latest first."""
        times = self._item_statistics[1]
        timed = np.flatnonzero((times != UNTIMED) & (times != FOREVER))
        return timed[np.argsort(-times[timed], kind="stable")].astype(np.int32)

    @cached_property
    def _item_statistics(self) -> tuple[Indexes, Longs]:
        history = self.history
        return _compute_item_statistics(
            history.indptr, history.items, history.times, len(self.items)
        )


@kernel
def _compute_item_statistics(
    indptr: Longs, items: Indexes, times: Longs, item_count: int
) -> tuple[Indexes, Longs]:
    """Return each item's only user (or -1) and the time of its first event."""
    users, first_times = np.full(item_count, -1, np.int32), np.full(item_count, FOREVER)
    for user in range(len(indptr) - 1):
        for event in range(indptr[user], indptr[user + 1]):
            item = items[event]
            if first_times[item] == FOREVER:
                users[item] = user
            elif users[item] != user:
                users[item] = -1
            first_times[item] = min(first_times[item], times[event])
    return users, first_times
