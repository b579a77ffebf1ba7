"""Detecting anomalies in the events added since the current version.

Metrics cannot reveal a broken feed, because a version is trained and tested on the same feed.
"""

import numpy as np

from mgat.clock import FOREVER, UNTIMED
from mgat.kernels.arrays import Longs, Mask
from mgat.storage.event_log import EventLog

N_WINDOWS, MAX_EVENTS = 8, 2_000_000
DROP_FACTOR, MIN_EXPECTED = 4, 20
"""A rate has dropped if it is this factor below its minimum over earlier windows, and that minimum
predicts at least `MIN_EXPECTED` events."""


def detect_feed_faults(log: EventLog, added: Mask, recent: Mask) -> list[str]:
    """Return a message per detected fault. `recent` masks the added events that are not
    backfill."""
    existing = ~added & ~log.held_out
    if not added.any() or not existing.any():
        return []
    times = _impute_times(log)
    first_of_item = np.full(len(log.items), FOREVER)
    np.minimum.at(first_of_item, log.item[existing], times[existing])
    # A sample of users estimates the rates well enough.
    sampled_users = (log.users.hashes >> np.uint64(32)) % np.uint64(len(log) // MAX_EVENTS + 1) == 0
    indexes = np.flatnonzero(sampled_users[log.user] & ~log.held_out)
    indexes = indexes[np.lexsort((times[indexes], added[indexes]))]
    log, times, added, recent = (
        log.select_events(indexes),
        times[indexes],
        added[indexes],
        recent[indexes],
    )
    n_existing, messages = int((~added).sum()), []

    latest = np.flatnonzero(recent)
    for code, name in enumerate(log.behaviors):
        if description := _detect_behavior_drop(log.behavior == code, n_existing, latest):
            messages.append(f"{name} events have all but stopped: they are {description}")

    item_since = first_of_item[log.item]
    known = item_since[latest] < FOREVER
    reference_rates = [
        (item_since[window] < times[window.start]).mean()
        for window in _get_reference_windows(n_existing, len(known))
    ]
    if description := _detect_rate_drop(known, reference_rates):
        messages.append(
            f"the item ids seem to have changed: events on known items are {description}"
        )

    keys = log.encode_pairs() * len(log.behaviors) + log.behavior
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first = first[inverse]
    novel = first[n_existing:] >= n_existing
    reference_rates = [
        (first[window] >= window.start).mean()
        for window in _get_reference_windows(n_existing, len(novel))
    ]
    if description := _detect_rate_drop(novel, reference_rates):
        messages.append(
            "old events seem to have come again with new times:"
            f" first-time events are {description}"
        )
    return [f"Held, because {fault}." for fault in messages]


def _detect_behavior_drop(is_behavior: Mask, n_existing: int, latest: Longs) -> str | None:
    """Describe a drop in a behavior's rate, if any. Too few added events are padded with the latest
    existing ones."""
    fraction = is_behavior[:n_existing].sum() / max(n_existing, 1)
    if not fraction or not len(latest):
        return None
    start = n_existing - int(np.clip(3 * MIN_EXPECTED / fraction - len(latest), 0, n_existing // 2))
    now = np.concatenate([is_behavior[start:n_existing], is_behavior[latest]])
    return _detect_rate_drop(
        now, [is_behavior[window].mean() for window in _get_reference_windows(start, len(now))]
    )


def _get_reference_windows(end: int, size: int) -> list[slice]:
    """Return up to `N_WINDOWS` slices of about `size` events before `end`."""
    size = min(max(size, 200), end // 4)
    starts = [end - size * back for back in range(1, N_WINDOWS + 1)]
    return [slice(start, start + size) for start in starts if size and start >= end // 2]


def _detect_rate_drop(now: Mask, reference_rates: list[float]) -> str | None:
    if (
        reference_rates
        and min(reference_rates) * len(now) >= MIN_EXPECTED
        and now.mean() * DROP_FACTOR < min(reference_rates)
    ):
        return (
            f"{now.mean():.1%} of the latest events, against {np.mean(reference_rates):.1%} before"
        )
    return None


def _impute_times(log: EventLog) -> Longs:
    """Events without a time get a random order, before all others."""
    untimed = log.time == UNTIMED
    if not untimed.any():
        return log.time
    return np.asarray(log.time + untimed * np.random.default_rng(0).integers(2**40, size=len(log)))
