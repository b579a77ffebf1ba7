"""The latest events of each user, as sequence models read them."""

from dataclasses import dataclass

import numpy as np

from mgat.clock import SECOND
from mgat.kernels.arrays import Codes, Indexes, Longs, Mask
from mgat.kernels.csr import concatenate_ranges, expand_row_indexes
from mgat.recommendation.users.histories import Events
from mgat.recommendation.users.profiles import DEDUP_WINDOW

MAX_LENGTH = 40
"""Includes the start token."""
FIRST_BEHAVIOR = 2
"""Behaviour codes follow those of padding and the start token."""
AGE_BUCKET_COUNT = 36


@dataclass(frozen=True)
class Windows:
    """(rows, MAX_LENGTH): a start token, the latest events from oldest to newest, then padding."""

    items: Indexes
    behaviors: Codes
    ages: Codes
    gaps: Codes
    """The time since the user's previous event, bucketed like `ages` by `bucket_durations`."""


def bucket_durations(durations: Longs) -> Codes:
    return np.minimum(np.log2(1 + durations / SECOND), AGE_BUCKET_COUNT - 1).astype(np.int8)


def select_model_events(events: Events, behavior_mask: Mask) -> Events:
    """Return the events with a behaviour in `behavior_mask`, without repeats in `DEDUP_WINDOW`."""
    events = events.filter_entries(behavior_mask[events.behaviors])
    rows = expand_row_indexes(events.indptr)
    order = np.lexsort((events.behaviors, events.items, rows))
    is_repeat = np.zeros(len(order), bool)
    is_repeat[order[1:]] = np.diff(events.times[order]) <= DEDUP_WINDOW
    for column in (rows, events.items, events.behaviors):
        is_repeat[order[1:]] &= np.diff(column[order]) == 0
    return events.filter_entries(~is_repeat)


def build_windows(events: Events, starts: Longs, ends: Longs, reference_times: Longs) -> Windows:
    """Build row r from the events starts[r]:ends[r], with ages relative to reference_times[r]."""
    lengths = np.minimum(ends - starts, MAX_LENGTH - 1)
    source, rows = (
        concatenate_ranges(ends - lengths, lengths),
        np.repeat(np.arange(len(ends)), lengths),
    )
    destination, shape = (
        (rows, concatenate_ranges(np.ones_like(lengths), lengths)),
        (len(ends), MAX_LENGTH),
    )
    items = np.full(shape, -1, np.int32)
    behaviors, ages, gaps = np.zeros((3, *shape), np.int8)
    times = events.times[source]
    behaviors[:, 0] = 1
    items[destination] = events.items[source]
    behaviors[destination] = events.behaviors[source] + FIRST_BEHAVIOR
    ages[destination] = bucket_durations(reference_times[rows] - times)
    gaps[destination] = bucket_durations(times - events.times[np.maximum(source - 1, starts[rows])])
    return Windows(items, behaviors, ages, gaps)
