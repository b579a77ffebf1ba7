"""Tracks which items at least two users have interacted with, and updates `Availability`."""

from collections.abc import Iterable

import numpy as np

from mgat.recommendation.state.availability import Availability
from mgat.recommendation.state.events import EventRecords, compute_user_key
from mgat.recommendation.state.snapshot import Snapshot


class ItemSupportTracker:
    def __init__(self, snapshot: Snapshot, availability: Availability) -> None:
        self._snapshot, self._availability = snapshot, availability
        self._first_user_by_item: dict[int, int] = {}
        """The key of the first user of each item that has fewer than two users in the version."""
        availability.tracks_support = True
        availability.set_support(np.flatnonzero(snapshot.sole_users >= 0), False)

    def record_events(self, records: EventRecords) -> None:
        unsupported_records = records[~self._availability.has_support[records["item"]]]
        if not len(unsupported_records):
            return
        supported_items = set()
        for item, key in zip(
            unsupported_records["item"].tolist(), unsupported_records["user"].tolist(), strict=True
        ):
            if item not in self._first_user_by_item:
                is_known = item < len(self._snapshot.items)
                users, sole_users = self._snapshot.users, self._snapshot.sole_users
                self._first_user_by_item[item] = (
                    compute_user_key(users[sole_users[item]]) if is_known else key
                )
            if self._first_user_by_item[item] != key:
                supported_items.add(item)
        self._availability.set_support(np.array(list(supported_items), np.int64))

    def affects_support(self, records: EventRecords) -> bool:
        """Return whether any of `records` is on an uncatalogued item whose support is tracked."""
        items = records["item"][~self._availability.listed[records["item"]]]
        return any(item in self._first_user_by_item for item in items.tolist())

    def recount_support(self, shards: Iterable[EventRecords]) -> None:
        """Recompute the support from `shards`, after events were deleted."""
        self._availability.set_support(np.array(list(self._first_user_by_item), np.int64), False)
        self._first_user_by_item = {}
        for records in shards:
            self.record_events(records)
