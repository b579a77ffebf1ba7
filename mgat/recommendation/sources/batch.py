"""The data that sources need about a batch of users, computed lazily and cached."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgat.clock import DAY, FOREVER, HOUR
from mgat.kernels.arrays import Codes, Doubles, Floats, Longs, Mask
from mgat.kernels.csr import expand_row_indexes
from mgat.recommendation.lists import HISTORY, Eligibility
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.histories import Events, Users
from mgat.recommendation.users.profiles import (
    BOUGHT_INTENT,
    DEDUP_WINDOW,
    INTENT,
    Profiles,
    build_profiles,
    get_intent_weights,
)

MAX_AGE_HOURS = 1e5
"""The age in hours of an event that has no timestamp or never happened."""


WEIGHTINGS = ("all", "fading", "latest")
STEP_DECAY, _MIN_DECAY_WEIGHT = 0.8, 0.02
MAX_WEIGHTED_ITEMS = 120
"""The weightings cover only this many of the latest items."""
_DECAY_WEIGHTS = STEP_DECAY ** np.arange(MAX_WEIGHTED_ITEMS)
_WEIGHTS_BY_STEP = np.column_stack(
    [
        np.ones(MAX_WEIGHTED_ITEMS),
        _DECAY_WEIGHTS * (_DECAY_WEIGHTS > _MIN_DECAY_WEIGHT),
        _DECAY_WEIGHTS == 1,
    ]
)


class Batch:
    def __init__(self, snapshot: Snapshot, users: Users) -> None:
        self.manifest, self._popularity_ranks = snapshot.manifest, snapshot.popularity_ranks
        self.users, self.n_known_users = users.indexes, len(snapshot.users)
        self.anchors = users.anchors
        self.stored_events, fresh_events = snapshot.history.take(users.indexes), users.live_events
        if (users.as_of < FOREVER).any():
            self.stored_events, fresh_events = (
                self.stored_events.select_before(users.as_of),
                fresh_events.select_before(users.as_of),
            )
        self.history_events = (
            self.stored_events.merge_rows(fresh_events)
            if len(fresh_events.items)
            else self.stored_events
        )
        self.events = self.history_events
        """The history events, plus the anchors as if they had just been added to the cart."""
        if len(users.anchors[1]):
            self.events = self.history_events.merge_rows(self._build_anchor_events())
        self.fresh_event_counts: Longs = np.diff(self.events.indptr - self.stored_events.indptr)

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def profiles(self) -> Profiles:
        return self._build_profiles(self.events)

    @cached_property
    def history(self) -> Profiles:
        """The profiles, capped to the entries that models read."""
        return self.profiles.truncate_rows()

    def build_history(self, events: Events) -> Profiles:
        """Return the value that `history` would have for `events`."""
        return self._build_profiles(events).truncate_rows()

    @cached_property
    def entry_rows(self) -> Longs:
        """The row of each entry of `history`."""
        return expand_row_indexes(self.history.indptr)

    def sum_by_user(self, values: NDArray[Any]) -> Doubles:
        """Return each row's sum of `values`, which has one value per entry of `history`."""
        return np.bincount(self.entry_rows, values, len(self)).astype(np.float64, copy=False)

    @cached_property
    def reference_times(self) -> Longs:
        """Each user's current time: the later of the version's clock and their latest event. No
        list depends on the wall clock, so a cached list equals a recomputed one and evaluation
        matches serving."""
        times = np.full(len(self), self.manifest.clock)
        active = np.diff(self.history_events.indptr) > 0
        latest = self.history_events.times[self.history_events.indptr[1:][active] - 1]
        times[active] = np.maximum(times[active], latest)
        return times

    def compute_age_hours(self, times: Longs, rows: Longs) -> Doubles:
        """Return the ages of `times` in hours. The minimum is `DEDUP_WINDOW`, the tolerance for
        clock skew. Time after the version's end is capped at its horizon, since training saw no
        longer intervals."""
        manifest = self.manifest
        max_ages = manifest.horizon + np.maximum(manifest.clock - times, 0)
        ages: Doubles = (
            np.maximum(np.minimum(self.reference_times[rows] - times, max_ages), DEDUP_WINDOW)
            / HOUR
        )
        return np.minimum(ages, MAX_AGE_HOURS)

    @cached_property
    def last_event_times(self) -> Longs:
        """The time of the user's last event on each item of `history`."""
        return self.history.latest

    @cached_property
    def age_hours(self) -> Doubles:
        return self.compute_age_hours(self.last_event_times, self.entry_rows)

    @cached_property
    def focus_mask(self) -> Mask:
        """The entries of `history` that the list is about: the anchors, or else the items added to
        the cart within the last day and after the version's end."""
        reference_times = self.reference_times[self.entry_rows]
        is_anchor = self.last_event_times > reference_times
        is_recent = (self.last_event_times > self.manifest.clock) & (
            self.last_event_times > reference_times - DAY
        )
        has_anchors = np.diff(self.anchors[0])[self.entry_rows] > 0
        return np.where(has_anchors, is_anchor, is_recent & (self.history.intent == INTENT["cart"]))

    @cached_property
    def _recency_order(self) -> tuple[Longs, Longs]:
        timestamps = np.where(self.focus_mask, FOREVER, self.last_event_times)
        order = np.lexsort((-timestamps, self.entry_rows))
        starts = self.history.indptr[self.entry_rows]
        timestamps, changes = timestamps[order], np.zeros(len(order), np.int64)
        np.cumsum(timestamps[1:] != timestamps[:-1], out=changes[1:])
        recency, steps = np.empty_like(order), np.empty_like(order)
        recency[order], steps[order] = np.arange(len(order)) - starts, changes - changes[starts]
        return recency, steps

    @property
    def recency_ranks(self) -> Longs:
        """Each entry's rank in its row, starting from the focus or the latest item."""
        return self._recency_order[0]

    @property
    def steps(self) -> Longs:
        """Like `recency_ranks`, but dense: items with the same timestamp have the same step."""
        return self._recency_order[1]

    @cached_property
    def weightings(self) -> Floats:
        """(entries, `WEIGHTINGS`), at most 1."""
        weights = _WEIGHTS_BY_STEP.take(self.steps, axis=0, mode="clip")
        strength = self.strength / 3 * (self.recency_ranks < MAX_WEIGHTED_ITEMS)
        return np.asarray(weights * strength[:, None], np.float32)

    @cached_property
    def strength(self) -> Doubles:
        """The preference weight of each item of `history`: 3 if the user showed purchase intent or
        bought it, 1 if they only viewed it, and 0 after negative feedback."""
        history = self.history
        has_strong_intent = (history.counts[:, self.manifest.target_index] > 0) | (
            history.intent > BOUGHT_INTENT
        )
        return np.where(history.intent > 0, np.where(has_strong_intent, 3.0, 1.0), 0.0)

    def get_history_reasons(self, profiles: Profiles) -> Codes:
        """Return the reason code of the strongest behaviour that is still in effect on each
        item."""
        manifest = self.manifest
        negative = np.full(len(manifest.negative), 0.5)
        strength = (profiles.counts > 0) * np.append(
            get_intent_weights(manifest.positive), negative
        )
        if "buy" in manifest.positive:
            buy = manifest.positive.index("buy")
            strength *= profiles.last_times > profiles.last_times[:, [buy]]
            strength[:, buy] = (profiles.counts[:, buy] > 0) * BOUGHT_INTENT
        reasons: Codes = (HISTORY + strength.argmax(axis=1)).astype(np.int8)
        return reasons

    def build_eligibility(self, allowed: Mask, exclude: tuple[str, ...]) -> Eligibility:
        """Return an eligibility that hides the anchors and the items on which the user had an
        `exclude` behaviour."""
        is_excluded = np.array([name in exclude for name in self.manifest.behaviors])
        hidden = self.history_events.filter_entries(is_excluded[self.history_events.behaviors])
        return Eligibility(allowed, hidden.indptr, hidden.items).hide_items(self.anchors)

    def _build_anchor_events(self) -> Events:
        indptr, items = self.anchors
        positive = self.manifest.positive
        behavior = positive.index("cart" if "cart" in positive else self.manifest.target)
        times = self.reference_times[expand_row_indexes(indptr)] + 1
        return Events(indptr, items, np.full(len(items), behavior, np.int8), times)

    def _build_profiles(self, events: Events) -> Profiles:
        return build_profiles(
            events, self.manifest.positive, len(self.manifest.behaviors), self._popularity_ranks
        )
