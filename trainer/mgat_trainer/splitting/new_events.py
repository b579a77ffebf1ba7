"""The events that a log has and a version lacks.

They are found event by event and not by time, since one event dated ahead, or one that came live
before a lagging export, moves a version's end past them.
"""

from typing import NamedTuple

import numpy as np

from mgat.clock import UNTIMED
from mgat.domain.ids import find_hash_indexes
from mgat.kernels.arrays import Codes, Indexes, Longs, Mask, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import build_indptr
from mgat.storage.event_log import EventLog
from mgat.storage.version import Version
from mgat_trainer.splitting.split import Stage

_Events = tuple[Longs, Indexes, Codes, Longs]
"""Each user's row of events, and their items, behaviours and times."""
_BACKFILL_QUANTILE = 0.8
"""An added event older than this quantile of a version's timestamps is backfill."""
_SAMPLE_SIZE = 1_000_000


class CurrentVersion(NamedTuple):
    """The version that is serving, and the log's events that it lacks."""

    version: Version
    added: Mask


def get_added_mask(version: Version, log: EventLog) -> Mask:
    arrays, names = version.arrays, version.manifest.behaviors
    events = {name: as_readonly(column) for name, column in version.get_arrays("events").items()}
    indptr = build_indptr(np.bincount(log.user, minlength=len(log.users)))
    matched = _match_events(
        (indptr, as_readonly(log.item), as_readonly(log.behavior), as_readonly(log.time)),
        (events["indptr"], events["items"], events["behaviors"], events["times"]),
        find_hash_indexes(arrays["users.hashes"], log.users.hashes),
        find_hash_indexes(arrays["items.hashes"], log.items.hashes),
        np.array([names.index(name) if name in names else -1 for name in log.behaviors]),
    )
    return ~matched & ~log.held_out


def get_recent_mask(version: Version, log: EventLog, added: Mask) -> Mask:
    """Mask the `added` events that are not backfill."""
    times = version.arrays["events.times"]
    sample = times[:: len(times) // _SAMPLE_SIZE + 1]
    return added & (log.time >= int(np.quantile(sample, _BACKFILL_QUANTILE, method="lower")))


def build_stage_after(version: Version, log: EventLog, added: Mask) -> Stage:
    """The version's own events, and the recent target events that it lacks."""
    target = np.array([name == version.manifest.target for name in log.behaviors])
    answers = get_recent_mask(version, log, added) & target[log.behavior] & (log.time != UNTIMED)
    cut = int(log.time[answers].min()) if answers.any() else version.manifest.until
    return Stage(~added & ~log.held_out, answers, cut)


@kernel
def _match_events(
    log: _Events, version: _Events, users: Longs, items: Longs, behaviors: Longs
) -> Mask:
    """`users`, `items` and `behaviors` turn the log's indexes into the version's, or -1. Both have
    a user's events in the order of time and item, so one pass finds those that they share."""
    indptr, item, behavior, time = log
    version_indptr, version_item, version_behavior, version_time = version
    matched = np.zeros(len(item), np.bool_)
    for user in range(len(users)):
        if users[user] < 0:
            continue
        start, end = version_indptr[users[user]], version_indptr[users[user] + 1]
        for index in range(indptr[user], indptr[user + 1]):
            key = time[index], items[item[index]]
            while start < end and (version_time[start], np.int64(version_item[start])) < key:
                start += 1
            for other in range(start, end):
                if (version_time[other], np.int64(version_item[other])) != key:
                    break
                matched[index] |= version_behavior[other] == behaviors[behavior[index]]
    return matched
