"""Bounding the item ids that live events add to a worker's catalogue."""

import logging
from collections import Counter

import numpy as np

from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.events import MAX_EVENTS_PER_BEHAVIOR, EventRecords

logger = logging.getLogger(__name__)
MIN_CAPACITY = 20_000
"""The capacity is the version's item count, or this if it is larger."""


class UnknownItems:
    """An unknown item is in neither the version nor the items table.

    Its index outlives the events that name it, so the limits on events do not bound these items,
    and each one lengthens the masks that every list computes. One user adds at most
    `MAX_EVENTS_PER_BEHAVIOR` per behaviour, so that a single client cannot use up the capacity.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._capacity = max(MIN_CAPACITY, len(catalogue.known_items))
        self._added_counts: Counter[tuple[int, int]] = Counter()
        """By user key and behaviour."""
        self._has_warned = False

    def __len__(self) -> int:
        catalogue = self._catalogue
        return catalogue.size - len(catalogue.known_items) - len(catalogue.new_records)

    def resolve_items(self, records: EventRecords, item_ids: list[str]) -> EventRecords:
        """Replace each item -1 - n in `records` with the catalogue index of `item_ids[n]`.

        Return the records without those whose item exceeds a limit."""
        unresolved = np.flatnonzero(records["item"] < 0)
        id_indexes = -1 - records["item"][unresolved]
        item_indexes = self._catalogue.find_indexes(item_ids)
        unknown = records[unresolved[item_indexes[id_indexes] < 0]]
        if len(unknown):
            admitted = self._admit_ids(unknown)
            item_indexes[admitted] = self._catalogue.add_items(
                item_ids[index] for index in admitted
            )
        records["item"][unresolved] = item_indexes[id_indexes]
        resolved: EventRecords = records[records["item"] >= 0]
        if len(resolved) < len(records) and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Ignoring events on further unknown item ids until the next version: the limits are"
                " %d ids in total and %d per user and behaviour. Add new items with PUT /items.",
                self._capacity,
                MAX_EVENTS_PER_BEHAVIOR,
            )
        return resolved

    def _admit_ids(self, unknown: EventRecords) -> list[int]:
        """Return the indexes into `item_ids` of the ids within the limits, in event order."""
        admitted: dict[int, None] = {}
        free_count = self._capacity - len(self)
        for user, behavior, item in unknown[["user", "behavior", "item"]].tolist():
            if len(admitted) >= free_count:
                break
            if (
                -1 - item not in admitted
                and self._added_counts[user, behavior] < MAX_EVENTS_PER_BEHAVIOR
            ):
                self._added_counts[user, behavior] += 1
                admitted[-1 - item] = None
        return list(admitted)
