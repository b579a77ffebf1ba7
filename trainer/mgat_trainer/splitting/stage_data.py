"""The events and the catalogue that one stage is fitted on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mgat.clock import FOREVER, UNTIMED
from mgat.domain.items import Item
from mgat.kernels.arrays import Indexes, Longs, Mask, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import build_indptr
from mgat.storage.event_log import EventLog, StoreSnapshot
from mgat_trainer.splitting.sessionization import rank_from_end

MAX_EDGES = 2000
"""Per user and behaviour, the latest items that count. A bot cannot outweigh the shoppers."""
MAX_RECENT, MAX_RECENT_PER_USER, MAX_REPEATS = 4_000_000, 600, 30


@dataclass(frozen=True)
class StageData:
    """A stage's events, reindexed so that nothing leaks from later events."""

    log: EventLog
    n_positive: int
    items: list[Item]

    @classmethod
    def from_contents(cls, contents: StoreSnapshot, keep: Mask, n_positive: int) -> StageData:
        log = contents.log.select_events(keep)
        users, user = _compact_indexes(log.user, len(log.users))
        items, item = _compact_indexes(log.item, len(log.items))
        ids = log.users.select_subset(users), log.items.select_subset(items)
        log = replace(log, users=ids[0], items=ids[1], user=user, item=item)
        return cls(log, n_positive, get_items_before(contents, keep))

    @property
    def positive(self) -> list[str]:
        return self.log.behaviors[: self.n_positive]

    @cached_property
    def counted(self) -> Mask:
        """Mask of positive events, excluding refunded purchases."""
        return (self.log.behavior < self.n_positive) & ~get_refunded_mask(self.log)

    @cached_property
    def edges(self) -> Mask:
        """A user counts once per item and positive behaviour, at their last time."""
        log, mask = self.log, np.zeros(len(self.log), bool)
        for behavior in range(self.n_positive):
            mask[find_latest_pairs(log, self.counted & (log.behavior == behavior), MAX_EDGES)] = (
                True
            )
        return mask

    @cached_property
    def interactions(self) -> list[sp.csr_array]:
        """A users x items matrix of ones per positive behaviour."""
        log, matrices = self.log, []
        for behavior in range(self.n_positive):
            indexes = np.flatnonzero(self.edges & (log.behavior == behavior))
            indptr = build_indptr(np.bincount(log.user[indexes], minlength=len(log.users)))
            layout = log.item[indexes], indptr.astype(sp.get_index_dtype(maxval=len(indexes)))
            shape = len(log.users), len(log.items)
            matrices.append(sp.csr_array((np.ones(len(indexes), np.float32), *layout), shape))
            matrices[-1].sort_indices()
        return matrices

    @cached_property
    def recent(self) -> EventLog:
        """The latest counted events that have a time, repeats too, but only so many of one user."""
        timed = self.counted & (self.log.time != UNTIMED)
        if timed.sum() > MAX_RECENT:
            timed &= self.log.time >= np.partition(self.log.time[timed], -MAX_RECENT)[-MAX_RECENT]
        log = self.log.select_events(timed)
        log = log.select_events(rank_from_end(log.user) < MAX_RECENT_PER_USER)
        by_pair = np.argsort(log.encode_pairs(), kind="stable")
        pairs = np.cumsum(np.diff(log.encode_pairs()[by_pair], prepend=-1) != 0) - 1
        return log.select_events(np.sort(by_pair[rank_from_end(pairs) < MAX_REPEATS]))


def get_items_before(contents: StoreSnapshot, keep: Mask) -> list[Item]:
    """Return the catalogue without item observations that events outside `keep` could have
    contributed."""
    log = contents.log
    return contents.get_items_at(int(log.time[~keep & ~log.held_out].min(initial=FOREVER)))


def get_refunded_mask(log: EventLog) -> Mask:
    """The purchases whose user's next purchase or refund of that item is a refund."""
    mask = np.zeros(len(log), bool)
    if {"buy", "refund"} <= set(log.behaviors):
        buy, refund = log.behaviors.index("buy"), log.behaviors.index("refund")
        if (log.behavior == refund).any():
            indexes = np.flatnonzero((log.behavior == buy) | (log.behavior == refund))
            indexes = indexes[np.argsort(log.encode_pairs()[indexes], kind="stable")]
            undone = (np.diff(log.encode_pairs()[indexes]) == 0) & (
                log.behavior[indexes[1:]] == refund
            )
            mask[indexes[:-1][undone]] = log.behavior[indexes[:-1][undone]] == buy
    return mask


def find_latest_pairs(log: EventLog, eligible: Mask, limit: int) -> Longs:
    """The last event of each (user, item), for each user's `limit` latest items, in log order."""
    columns = as_readonly(log.user), as_readonly(log.item)
    return np.flatnonzero(
        _mark_latest_pairs(*columns, as_readonly(eligible), len(log.items), limit)
    )


@kernel
def _mark_latest_pairs(
    users: Indexes, items: Indexes, eligible: Mask, n_items: int, limit: int
) -> Mask:
    latest, last_user = np.zeros(len(users), np.bool_), np.zeros(n_items, np.int32) - 1
    user, count = -1, 0
    for index in range(len(users) - 1, -1, -1):
        if users[index] != user:
            user, count = users[index], 0
        if eligible[index] and last_user[items[index]] != user:
            last_user[items[index]] = user
            latest[index] = count < limit
            count += 1
    return latest


def find_last_occurrences(keys: Longs) -> Longs:
    """The position of each distinct key's last occurrence, in ascending order."""
    return np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])


def _compact_indexes(indexes: Indexes, size: int) -> tuple[Mask, Indexes]:
    present = np.zeros(size, bool)
    present[indexes] = True
    if present.all():
        return present, indexes
    return present, (present.cumsum(dtype=np.int32) - 1)[indexes]
