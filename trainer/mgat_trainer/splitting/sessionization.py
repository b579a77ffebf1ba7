"""Grouping events into steps, sessions and orders. Ids ascend along the log, except order ids,
which are only distinct."""

import numpy as np

from mgat.clock import MINUTE
from mgat.kernels.arrays import Indexes, Longs, Mask
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import build_indptr
from mgat.storage.event_log import EventLog

SESSION_GAP = 30 * MINUTE


def assign_step_ids(log: EventLog) -> Longs:
    """Return each event's step id. A step is all of a user's events at one timestamp."""
    return _assign_run_ids(log, 0)


def assign_session_ids(log: EventLog) -> Longs:
    return _assign_run_ids(log, SESSION_GAP)


def assign_order_ids(log: EventLog) -> Longs:
    """Return each event's order id. Without one, a user's events at one timestamp form an order."""
    if not log.order.any():
        return assign_step_ids(log)
    keys = np.where(log.order == 0, assign_step_ids(log), log.order)
    return np.unique(keys, return_inverse=True)[1]


def rank_from_end(groups: Longs | Indexes) -> Longs:
    """For ascending groups, how many later entries each entry's group has."""
    return np.asarray(np.bincount(groups).cumsum()[groups] - np.arange(len(groups)) - 1)


def find_history_ranges(log: EventLog, users: Indexes, timestamps: Longs) -> tuple[Longs, Longs]:
    """Return the start and end offsets of each user's events before their timestamp."""
    indptr = build_indptr(np.bincount(log.user, minlength=len(log.users)))
    return indptr[users], search_rows(
        np.array(log.time), indptr[users], indptr[users + 1], timestamps
    )


def _assign_run_ids(log: EventLog, gap: int) -> Longs:
    starts: Mask = np.ones(len(log), bool)
    starts[1:] = (np.diff(log.user) != 0) | (np.diff(log.time) > gap)
    return np.cumsum(starts) - 1


@kernel
def search_rows(times: Longs, starts: Longs, ends: Longs, timestamps: Longs) -> Longs:
    """Binary-search each range of ascending `times` for the end of those before its timestamp."""
    low = starts.copy()
    for row in range(len(starts)):
        high = ends[row]
        while low[row] < high:
            middle = (low[row] + high) // 2
            if times[middle] < timestamps[row]:
                low[row] = middle + 1
            else:
                high = middle
    return low
