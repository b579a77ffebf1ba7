"""Trending scores, from the version's latest events and all live events."""

import time
from collections.abc import Callable
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_intdigest

from mgat import clock
from mgat.kernels.arrays import Mask
from mgat.recommendation.lists import TRENDING, Lists
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.events import EVENT_DTYPE, EventRecords
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.profiles import VIEW_INTENT, get_intent_weights

MAX_EVENTS, MAX_EVENTS_PER_USER = 50_000, 50
"""The limits on the latest events that are scored: in total and per user."""
_AGE_UNIT_EVENT_COUNT = 500
_HIGH_INTENT_WEIGHT = 3.0
_COOLDOWN_FACTOR, _MAX_COOLDOWN_SECONDS = 30, 2.0
"""The cooldown after a refresh is its duration times the factor, up to the maximum."""


class Trends:
    """Each user contributes once per item: 1 for a view or 3 for a higher intent, times (1 + age /
    unit)^-1.5. The unit is the longer of one hour and the time span of the latest 500 events."""

    def __init__(self, snapshot: Snapshot, catalogue: Catalogue) -> None:
        self._snapshot, self._catalogue = snapshot, catalogue
        self._live_batches: list[EventRecords] = []
        self._uncompacted_count, self._is_stale, self._cooldown_until = 0, True, 0.0
        self._lists, self.fingerprint = Lists.empty(1, 0), 0

    def record_events(self, records: EventRecords) -> None:
        if len(records):
            self._live_batches.append(records)
            self._uncompacted_count, self._is_stale = self._uncompacted_count + len(records), True
            if self._uncompacted_count > 2 * MAX_EVENTS or len(self._live_batches) > 5000:
                self._compact_events()

    def drop_events(self, predicate: Callable[[EventRecords], Mask]) -> None:
        records = self._compact_events()
        self._live_batches, self._is_stale, self._cooldown_until = (
            [records[~predicate(records)]],
            True,
            0.0,
        )

    def refresh_ranking(self, *, force: bool = False) -> None:
        start_time = time.monotonic()
        if self._is_stale and (force or start_time >= self._cooldown_until):
            self._is_stale, self._lists = False, self._compute_ranking()
            id_hashes = self._catalogue.hashes[self._lists.items[0]]
            self.fingerprint = xxh3_64_intdigest(id_hashes.tobytes() + self._lists.scores.tobytes())
            end_time = time.monotonic()
            self._cooldown_until = end_time + min(
                _COOLDOWN_FACTOR * (end_time - start_time), _MAX_COOLDOWN_SECONDS
            )

    def get_ranking(self) -> Lists:
        """Return the ranking computed by the last `refresh_ranking`."""
        return self._lists

    def _compute_ranking(self) -> Lists:
        live_records, (stored_records, unit) = self._compact_events(), self._stored_events
        times, items, behaviors = (
            np.concatenate([stored_records[name], live_records[name]])
            for name in ("time", "item", "behavior")
        )
        reference_time = min(int(times.max(initial=0)), clock.now())
        ages = 1 + np.maximum(reference_time - times, 0) / unit
        is_high_intent = get_intent_weights(self._snapshot.manifest.positive) > VIEW_INTENT
        item_scores = np.bincount(
            items,
            np.where(is_high_intent, _HIGH_INTENT_WEIGHT, 1)[behaviors] / (ages * np.sqrt(ages)),
        )
        # Skip unknown ids that only one user has sent.
        availability, trending_items = self._catalogue.availability, np.flatnonzero(item_scores)
        trending_items = trending_items[
            (trending_items < len(self._catalogue.known_items))
            | availability.has_support[trending_items]
            | availability.listed[trending_items]
        ]
        scores = item_scores[trending_items].astype(np.float32)
        order = np.lexsort((self._catalogue.hashes[trending_items], -scores))
        return Lists.from_arrays(trending_items[order].astype(np.int32), scores[order], TRENDING)

    def _compact_events(self) -> EventRecords:
        if len(self._live_batches) != 1 or self._uncompacted_count:
            packed = b"".join(records.tobytes() for records in self._live_batches)
            self._live_batches, self._uncompacted_count = (
                [self._select_scored_events(np.frombuffer(packed, EVENT_DTYPE))],
                0,
            )
        return self._live_batches[0]

    def _select_scored_events(self, records: EventRecords) -> EventRecords:
        """Return each user's latest event on each of their latest `MAX_EVENTS_PER_USER` items."""
        positive_count = len(self._snapshot.manifest.positive)
        timed = (records["time"] != clock.UNTIMED) & (records["behavior"] < positive_count)
        indexes = np.flatnonzero(timed)
        indexes = indexes[np.argsort(-records["time"][indexes], kind="stable")[: 4 * MAX_EVENTS]]
        users = records["user"][indexes]
        pairs = users * np.uint64(0x9E3779B97F4A7C15) + records["item"][indexes].astype(np.uint64)
        first_indexes = np.sort(np.unique(pairs, return_index=True)[1])
        indexes, users = indexes[first_indexes], users[first_indexes]
        by_user = np.argsort(users, kind="stable")
        ranks = np.arange(len(indexes)) - users[by_user].searchsorted(users[by_user])
        return records.take(indexes[np.sort(by_user[ranks < MAX_EVENTS_PER_USER])[:MAX_EVENTS]])

    @cached_property
    def _stored_events(self) -> tuple[EventRecords, float]:
        """The version's latest events, and the unit of age."""
        history, version_time = self._snapshot.history, self._snapshot.manifest.clock
        stride = len(history.times) // 100_000 + 1
        sample = np.sort(history.times[::stride])[-2 * MAX_EVENTS // stride :]
        indexes = np.flatnonzero(history.times >= sample[:1].max(initial=clock.UNTIMED + 1))
        records = np.zeros(len(indexes), EVENT_DTYPE)
        records["user"] = history.indptr.searchsorted(indexes, side="right")
        records["item"], records["behavior"] = history.items[indexes], history.behaviors[indexes]
        records["time"] = np.minimum(history.times[indexes], version_time)
        records = self._select_scored_events(records)
        span = version_time - records["time"][:_AGE_UNIT_EVENT_COUNT].min(initial=version_time)
        return records, float(max(span, clock.HOUR))
