"""Splitting the log into the data of the validation, test and final stages."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mgat.clock import DAY, FOREVER, HOUR, UNTIMED
from mgat.kernels.arrays import Longs, Mask, sort_unique
from mgat.storage.event_log import EventLog
from mgat_trainer.splitting.stage_data import find_latest_pairs, get_refunded_mask

MIN_FRACTION, MAX_FRACTION, TARGET_EVENT_COUNT = 0.1, 0.2, 3000
"""Validation and test each get the fraction of timed targets that yields `TARGET_EVENT_COUNT`."""
MIN_VALIDATION = 7 * DAY
"""Validation spans at least this duration, subject to `MAX_FRACTION`."""
MAX_USER_WEIGHT = 100
"""The maximum weight of one user, in items, when the cuts are chosen."""
MIN_TIMED_TARGETS = 300
MIN_UNTOUCHED, TARGET_UNTOUCHED = 0.1, 1 / 3
"""If the fraction of held-out purchases without prior interaction is below this, it is raised to
`TARGET_UNTOUCHED`."""


@dataclass(frozen=True)
class Stage:
    """Fit on `before`, and predict `targets`; both are masks over the log."""

    before: Mask
    targets: Mask
    cut: int | None = None
    """With times, `before` is everything strictly earlier than this."""


@dataclass(frozen=True)
class Split:
    protocol: Literal["time", "held-out", "published"]
    validation: Stage
    test: Stage
    everything: Mask

    @property
    def tests_everything(self) -> bool:
        """Whether the tested fit has every event that may be trained on."""
        return np.array_equal(self.test.before, self.everything)


def split_log(log: EventLog, target: int, seed: int) -> Split:
    if len(log) and log.time.min() == log.time.max():  # A constant timestamp is uninformative.
        log = replace(log, time=np.full(len(log), UNTIMED))
    usable = ~log.held_out
    targets = usable & (log.behavior == target)
    if (published := log.held_out & (log.behavior == target)).any():
        chosen = _find_last_targets(log, usable, targets, seed)
        return Split(
            "published", _hold_out(log, usable, chosen, seed), Stage(usable, published), usable
        )
    if cuts := _find_cuts(log, targets):
        return split_at(log, target, *cuts)
    last = _find_last_targets(log, usable, targets, seed)
    # Those who bought once serve either validation or test, so that both have some.
    once = np.bincount(log.user[targets], minlength=len(log.users))[log.user[last]] == 1
    test = _hold_out(log, usable, last[~once | (hash_to_uniform(log, last, seed + 2) < 0.5)], seed)
    chosen = _find_last_targets(log, test.before, targets & test.before, seed)
    return Split("held-out", _hold_out(log, test.before, chosen, seed), test, usable)


def _find_cuts(log: EventLog, targets: Mask) -> tuple[int, int] | None:
    """Each (user, item) counts once, so that no repeated event can move them."""
    events = find_latest_pairs(log, targets, len(log))
    timed = events[log.time[events] != UNTIMED]
    if len(timed) < max(MIN_TIMED_TARGETS, len(events) / 2):
        return None
    times, users = log.time[timed], log.user[timed]
    weights = np.minimum(1, MAX_USER_WEIGHT / np.bincount(users)[users])
    fraction = float(np.clip(TARGET_EVENT_COUNT / len(timed), MIN_FRACTION, MAX_FRACTION))
    second = np.quantile(times, 1 - fraction, weights=weights, method="inverted_cdf")
    times, weights = times[times < second], weights[times < second]
    if not len(times):
        return None
    last_week_fraction = weights[times >= second - MIN_VALIDATION].sum() / weights.sum()
    fraction = max(
        fraction / (1 - fraction), min(last_week_fraction, MAX_FRACTION / (1 - MAX_FRACTION))
    )
    first = np.quantile(times, 1 - fraction, weights=weights, method="inverted_cdf")
    return (int(first), int(second)) if times.min() < first else None


def split_at(log: EventLog, target: int, first: int, second: int) -> Split:
    usable, not_refunded = ~log.held_out, ~get_refunded_mask(log)
    validation, test = (
        Stage(
            usable & (log.time < start),
            usable
            & not_refunded
            & (log.behavior == target)
            & (log.time >= start)
            & (log.time < end),
            start,
        )
        for start, end in ((first, second), (second, FOREVER))
    )
    return Split("time", validation, test, usable)


def compute_repeat_fraction(log: EventLog) -> float:
    """Return the fraction of purchased (user, item) pairs repurchased over 15 hours later."""
    if "buy" not in log.behaviors:
        return 0.0
    bought = log.select_events((log.behavior == log.behaviors.index("buy")) & (log.time != UNTIMED))
    order = np.argsort(bought.encode_pairs(), kind="stable")
    pairs = bought.encode_pairs()[order]
    repeats = (np.diff(pairs) == 0) & (np.diff(bought.time[order]) > 15 * HOUR)
    return len(sort_unique(pairs[1:][repeats])) / max(len(sort_unique(pairs)), 1)


def hash_to_uniform(log: EventLog, events: Longs, seed: int) -> NDArray[np.float64]:
    """A number in [0, 1) per event that depends on its user's and item's ids and nothing else."""
    mixed = log.users.hashes[log.user[events]] * np.uint64(2 * seed + 1)
    mixed = (mixed ^ log.items.hashes[log.item[events]]) + np.uint64(seed)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(11)) / 2**53


def _find_last_targets(log: EventLog, usable: Mask, targets: Mask, seed: int) -> Longs:
    """Each user's last target event (a random one of those that tie), if they would still have
    some history without that item."""
    events = np.flatnonzero(targets)
    events = events[
        np.lexsort((hash_to_uniform(log, events, seed), log.time[events], log.user[events]))
    ]
    events = events[np.diff(log.user[events], append=-1) != 0]
    others = usable & ~_get_same_item_mask(log, events) & ~_get_subsequent_mask(log, events)
    return np.asarray(events[np.isin(log.user[events], log.user[others])])


def _hold_out(log: EventLog, usable: Mask, events: Longs, seed: int) -> Stage:
    """Hold out `events`. If nearly all leave a cart event behind, a model would only learn to copy
    the cart, so for some users all events on that item are hidden."""
    target_mask = np.zeros(len(log), bool)
    target_mask[events] = True
    on_item = _get_same_item_mask(log, events)
    before = usable & ~_get_subsequent_mask(log, events)
    before &= ~(on_item & np.isin(log.behavior, log.behavior[events[:1]]) & (log.time == UNTIMED))
    touched = len(sort_unique(log.user[before & on_item])) / max(len(events), 1)
    fraction = 1 - (1 - TARGET_UNTOUCHED) / touched if touched > 1 - MIN_UNTOUCHED else 0
    hide = hash_to_uniform(log, events, seed + 1) < fraction
    return Stage(before & ~_get_same_item_mask(log, events[hide]), target_mask)


def _get_same_item_mask(log: EventLog, events: Longs) -> Mask:
    """Every event that shares user and item with one of these, of which a user has at most one."""
    item = np.full(len(log.users), -1, np.int32)
    item[log.user[events]] = log.item[events]
    return np.asarray(item[log.user] == log.item)


def _get_subsequent_mask(log: EventLog, events: Longs) -> Mask:
    """What each user did at or after their timed event."""
    events = events[log.time[events] != UNTIMED]
    timestamps = np.full(len(log.users), FOREVER)
    timestamps[log.user[events]] = log.time[events]
    return log.time >= timestamps[log.user]
