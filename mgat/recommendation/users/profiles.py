"""Histories aggregated per item, ordered by intent, then recency."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from mgat.clock import FOREVER, MINUTE
from mgat.kernels.arrays import Codes, Floats, Indexes, Longs, Rows
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.csr import CsrTable, build_indptr, expand_row_indexes
from mgat.kernels.sorting import argsort_ascending
from mgat.recommendation.users.histories import Events

NEVER = -FOREVER - 1
"""Earlier than every timestamp, including `UNTIMED`."""
DEDUP_WINDOW = 2 * MINUTE
"""Repeats within this interval count once, as does an event both posted and imported."""
MAX_ITEMS = 500
"""Models read this many items of a profile. Exclusions read all of it."""

VIEW_INTENT, BOUGHT_INTENT, OTHER_INTENT = 1.0, 1.5, 2.0
INTENT = {"view": VIEW_INTENT, "buy": BOUGHT_INTENT, "fav": 3.0, "cart": 4.0}


@dataclass(frozen=True)
class Profiles(CsrTable):
    """Row r has the entries indptr[r]:indptr[r + 1], one per item in the user's history."""

    items: Indexes
    counts: Floats
    """(entries, behaviours). A cart or favourite cancelled by a later negative event counts 0."""
    last_times: Longs
    """(entries, behaviours): the latest time, or `NEVER`."""
    intent: Floats
    """The strength of purchase intent; 0 after a negative event on the item."""

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def rows(self) -> Rows:
        return self.indptr, self.items

    @property
    def latest(self) -> Longs:
        """The time of the last event on each item. NumPy's `max` is slow along a short axis."""
        latest: Longs = reduce(np.maximum, self.last_times.T)
        return latest

    def compute_ranks(self) -> Longs:
        """Return each entry's 0-based index within its row."""
        return np.arange(len(self.items)) - self.indptr[expand_row_indexes(self.indptr)]

    def truncate_rows(self, max_length: int = MAX_ITEMS) -> Profiles:
        if np.diff(self.indptr).max(initial=0) <= max_length:
            return self
        return self.filter_entries(self.compute_ranks() < max_length)


def get_intent_weights(positive: list[str]) -> Floats:
    """Return the purchase intent of each behaviour in `positive`."""
    return np.array([INTENT.get(name, OTHER_INTENT) for name in positive], np.float32)


def build_profiles(
    events: Events, positive: list[str], behavior_count: int, popularity_ranks: Indexes
) -> Profiles:
    """Aggregate `events` per item. `popularity_ranks` breaks ties in the order of entries."""
    columns = events.indptr, events.items, events.behaviors, events.times
    lengths, order, profile_items, counts, last_times, intent = _aggregate_events(
        columns, get_intent_weights(positive), behavior_count, popularity_ranks
    )
    counts, last_times = counts.take(order, axis=0), last_times.take(order, axis=0)
    return Profiles(build_indptr(lengths), profile_items[order], counts, last_times, intent[order])


@kernel
def _aggregate_events(
    events: tuple[Longs, Indexes, Codes, Longs],
    intents: Floats,
    behavior_count: int,
    popularity_ranks: Indexes,
) -> tuple[Longs, Longs, Indexes, Floats, Longs, Floats]:
    indptr, items, behaviors, times = events
    lengths = np.zeros(len(indptr) - 1, np.int64)
    profile_items = np.empty(len(items), np.int32)
    counts = np.zeros((len(items), behavior_count), np.float32)
    last_times = np.full((len(items), behavior_count), NEVER)
    intent = np.empty(len(items), np.float32)
    latest_times = np.full(len(items), NEVER)
    order, max_item = np.empty(len(items), np.int64), 0
    for item in items:
        max_item = max(max_item, item)
    entry_by_item = np.zeros(max_item + 1, np.int32)  # entry + 1
    entry_count = 0
    for row in range(len(lengths)):
        row_start = entry_count
        for event in range(indptr[row], indptr[row + 1]):
            item, behavior, time = items[event], behaviors[event], times[event]
            if entry_by_item[item] <= row_start:
                profile_items[entry_count] = item
                entry_count += 1
                entry_by_item[item] = entry_count
            entry = entry_by_item[item] - 1
            if (
                last_times[entry, behavior] == NEVER
                or time - last_times[entry, behavior] > DEDUP_WINDOW
            ):
                counts[entry, behavior] += 1
            last_times[entry, behavior] = time
            latest_times[entry] = time
        for entry in range(row_start, entry_count):
            intent[entry] = _resolve_intent(counts[entry], last_times[entry], intents)
        lengths[row] = entry_count - row_start
        row_order = _argsort_entries(
            profile_items[row_start:entry_count],
            latest_times[row_start:entry_count],
            intent[row_start:entry_count],
            popularity_ranks,
        )
        for index, entry in enumerate(row_order):
            order[row_start + index] = row_start + entry
    return lengths, order[:entry_count], profile_items, counts, last_times, intent


@inline_kernel
def _resolve_intent(counts: Floats, last_times: Longs, intents: Floats) -> float:
    """Zero the `counts` cancelled by a later negative event, and return the item's intent."""
    negative_time = purchase_time = NEVER
    for behavior in range(len(last_times)):
        if behavior >= len(intents):
            negative_time = max(negative_time, last_times[behavior])
        elif intents[behavior] == BOUGHT_INTENT:
            purchase_time = last_times[behavior]
    intent = 0.0
    for behavior in range(len(intents)):
        is_high_intent = intents[behavior] > BOUGHT_INTENT
        if last_times[behavior] <= negative_time:
            if is_high_intent:
                counts[behavior] = 0
        elif not is_high_intent or last_times[behavior] > purchase_time:
            intent = max(intent, intents[behavior])
    return intent


@kernel
def _argsort_entries(
    items: Indexes, latest_times: Longs, intent: Floats, popularity_ranks: Indexes
) -> Indexes:
    keys = np.empty(len(items), np.int64)
    for entry, item in enumerate(items):
        keys[entry] = popularity_ranks[item] if item < len(popularity_ranks) else item
    order = argsort_ascending(keys)
    for by_intent in (False, True):
        for index, entry in enumerate(order):
            keys[index] = -np.int64(2 * intent[entry]) if by_intent else -latest_times[entry]
        permutation = argsort_ascending(keys)
        for index in range(len(permutation)):
            permutation[index] = order[permutation[index]]
        order = permutation
    return order
