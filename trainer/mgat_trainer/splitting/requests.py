"""Requests with known targets, for validation, ranker training and the report."""

from dataclasses import dataclass, replace

import numpy as np

from mgat.clock import FOREVER
from mgat.domain.options import Scenario
from mgat.kernels.arrays import Indexes, Longs, Mask, Rows
from mgat.kernels.csr import expand_row_indexes, select_entries, select_rows, take_rows
from mgat.storage.event_log import EventLog


@dataclass(frozen=True)
class Requests:
    """Requests in the log's indexes. Request q has the targets indptr[q]:indptr[q + 1]."""

    scenario: Scenario
    users: Longs
    as_of: Longs
    """`UNTIMED` makes a request anonymous, since nothing is earlier."""
    anchors: Rows
    indptr: Longs
    targets: Indexes
    seen: Mask
    """Whether the user had interacted with the target before."""
    bought: Mask
    """Whether the user had purchased the target before."""

    @classmethod
    def from_history(
        cls,
        scenario: Scenario,
        history: EventLog,
        user_timestamps: tuple[Longs | Indexes, Longs],
        targets: Rows,
        anchors: Rows | None = None,
    ) -> Requests:
        """Build requests at `user_timestamps`. `history` holds all events a request may see."""
        (users, as_of), (indptr, items) = user_timestamps, targets
        user_history = history.select_events(np.isin(history.user, users))
        purchases = np.array([name == "buy" for name in history.behaviors])[user_history.behavior]
        rows = expand_row_indexes(indptr)
        pairs = users[rows].astype(np.int64) * len(history.items) + items
        seen = _get_first_timestamps(user_history, pairs) < as_of[rows]
        bought = _get_first_timestamps(user_history.select_events(purchases), pairs) < as_of[rows]
        anchors = anchors or (np.zeros(len(users) + 1, np.int64), np.zeros(0, np.int32))
        users, items = users.astype(np.int64), items.astype(np.int32)
        return cls(scenario, users, as_of, anchors, indptr, items, seen, bought)

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Longs) -> Requests:
        return replace(
            self._select_targets(*select_rows(self.indptr, rows)),
            users=self.users[rows],
            as_of=self.as_of[rows],
            anchors=take_rows(self.anchors, rows),
        )

    def where(self, keep: Mask) -> Requests:
        return self.take(np.flatnonzero(keep))

    def filter_targets(self, keep: Mask) -> Requests:
        """Keep the targets in `keep`, dropping requests left without one."""
        subset = self._select_targets(*select_entries(self.indptr, keep))
        return subset.where(np.diff(subset.indptr) > 0)

    def filter_unseen(self) -> Requests:
        return self.filter_targets(~self.seen)

    def filter_eligible(self, hide_purchased: bool) -> Requests:
        return self.filter_targets(~self.bought) if hide_purchased else self

    def sample(self, size: int, seed: int = 0) -> Requests:
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:size]))

    def _select_targets(self, indptr: Longs, indexes: Longs) -> Requests:
        targets, seen, bought = self.targets[indexes], self.seen[indexes], self.bought[indexes]
        return replace(self, indptr=indptr, targets=targets, seen=seen, bought=bought)


def _get_first_timestamps(log: EventLog, pairs: Longs) -> Longs:
    known, first = np.unique(log.encode_pairs(), return_index=True)
    indexes = known.searchsorted(pairs)
    return np.where(
        np.append(known, -1)[indexes] == pairs, np.append(log.time[first], 0)[indexes], FOREVER
    )


def sample_request_sets(request_sets: list[Requests], size: int, seed: int) -> list[Requests]:
    """Sample `size` requests in total, as evenly across the sets as their sizes allow."""
    sizes, remaining = [0] * len(request_sets), size
    for rank, index in enumerate(
        sorted(range(len(request_sets)), key=lambda index: len(request_sets[index]))
    ):
        sizes[index] = min(len(request_sets[index]), remaining // (len(request_sets) - rank))
        remaining -= sizes[index]
    return [
        requests.sample(count, seed) for requests, count in zip(request_sets, sizes, strict=True)
    ]
