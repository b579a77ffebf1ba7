"""Historical requests with known targets, on which a placement is evaluated."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from mgat.clock import HOUR, UNTIMED
from mgat.domain.options import Scenario
from mgat.kernels.arrays import Indexes, Longs, Rows, sort_unique
from mgat.kernels.csr import build_csr_rows, take_rows
from mgat.recommendation.lists import CATALOGUE, Lists
from mgat.recommendation.live import LiveState
from mgat.recommendation.state.events import compute_user_key
from mgat.recommendation.users.histories import EncodedEvent, Users
from mgat.storage.version import Arrays, add_prefix

MAX_REQUESTS = 2000
Basis = Literal["since_training", "test", "fitted"]
_MAX_USERS, _MAX_EVENTS = 10_000, 500
_UNKNOWN_TARGET = -2


@dataclass(frozen=True)
class Sample:
    basis: Basis
    users: Users
    targets: Rows
    rankings: Indexes | None = None
    """Precomputed rankings, if they come from a fit that the version does not contain."""

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Longs) -> Sample:
        rankings = None if self.rankings is None else self.rankings[rows]
        return Sample(self.basis, self.users.take(rows), take_rows(self.targets, rows), rankings)

    def get_precomputed_ranking(self) -> Lists | None:
        return None if self.rankings is None else Lists.from_unscored(self.rankings, CATALOGUE)


def build_sample_arrays(
    scenario: Scenario, rankings: Indexes, anchors: Rows, targets: Rows
) -> Arrays:
    """Return the arrays that store test requests in a version, with the rankings of the fit that
    held them out. Items are that version's indexes, or -1. They contain no user ids."""
    rows_by_name = {"anchors": anchors, "answers": targets}
    arrays: Arrays = {f"{name}.indptr": rows[0] for name, rows in rows_by_name.items()}
    arrays |= {f"{name}.items": rows[1].astype(np.int32) for name, rows in rows_by_name.items()}
    return add_prefix(f"sample.{scenario}", arrays | {"rankings": rankings.astype(np.int32)})


def load_test_sample(live: LiveState, scenario: Scenario) -> Sample | None:
    arrays = live.snapshot.version.get_arrays(f"sample.{scenario}")
    if not arrays:
        return None
    anchors, targets = (
        (arrays[f"{name}.indptr"], arrays[f"{name}.items"]) for name in ("anchors", "answers")
    )
    anchor_lists = [row[row >= 0].tolist() for row in np.split(anchors[1], anchors[0][1:-1])]
    users = Users.from_indexes([-1] * len(anchor_lists), [[]] * len(anchor_lists), anchor_lists)
    mapped_targets = (
        targets[0],
        np.where(targets[1] < 0, _UNKNOWN_TARGET, targets[1]).astype(np.int32),
    )
    return Sample("test", users, mapped_targets, arrays["rankings"])


def sample_live_orders(live: LiveState, scenario: Scenario, row_by_key: dict[int, int]) -> Sample:
    """Sample the last order of each user who purchased after the version was built. `row_by_key`
    maps user keys to the version's user indexes."""

    def iter_histories() -> Iterator[tuple[int, list[EncodedEvent]]]:
        for shard in live.events:
            is_target = shard["behavior"] == live.manifest.target_index
            for key in sort_unique(shard["user"][is_target & (shard["time"] != UNTIMED)]).tolist():
                events = np.sort(live.events.get_user_records(key), order="time")[-_MAX_EVENTS:]
                row = -1 if key in live.identity_map.deleted_keys else row_by_key.get(key, -1)
                yield row, events[["item", "behavior", "time"]].tolist()

    return _sample_last_orders(
        "since_training", iter_histories(), scenario, live.manifest.target_index
    )


def sample_training_orders(live: LiveState, scenario: Scenario) -> Sample:
    """Sample the last orders in the training data. Each user is treated as a visitor with the
    events before that order, but the item vectors and tables were trained on it."""
    history, users = live.snapshot.history, live.snapshot.users
    target = live.manifest.target_index

    def iter_histories() -> Iterator[tuple[int, list[EncodedEvent]]]:
        for row in range(len(users)):  # Users are sorted by hash.
            end = history.indptr[row + 1]
            span = slice(max(history.indptr[row], end - _MAX_EVENTS), end)
            if (
                target in history.behaviors[span]
                and compute_user_key(users[row]) not in live.identity_map.deleted_keys
            ):
                columns = history.items[span], history.behaviors[span], history.times[span]
                yield -1, list(zip(*(column.tolist() for column in columns), strict=True))

    return _sample_last_orders("fitted", iter_histories(), scenario, target)


def _sample_last_orders(
    basis: Basis,
    histories: Iterable[tuple[int, list[EncodedEvent]]],
    scenario: Scenario,
    target: int,
) -> Sample:
    rows, input_histories, anchors, targets = [], [], [], []
    for row, events in islice(histories, _MAX_USERS):
        history, request_anchors, request_targets = _split_last_order(events, scenario, target)
        if request_targets and (request_anchors or scenario == "next"):
            rows.append(row)
            input_histories.append(history)
            anchors.append(request_anchors)
            targets.append(request_targets)
        if len(rows) == MAX_REQUESTS:
            break
    return Sample(
        basis, Users.from_indexes(rows, input_histories, anchors), build_csr_rows(targets)
    )


def _split_last_order(
    events: list[EncodedEvent], scenario: Scenario, target: int
) -> tuple[list[EncodedEvent], list[int], list[int]]:
    """Return the history, anchors and targets of a request for the last order in `events`.

    The history ends an hour before the order. For a cart, the anchors are the first half of the
    order. For `similar`, the anchor is the last other item that the user interacted with before the
    order.
    """
    purchases = [(item, time) for item, behavior, time in events if behavior == target]
    if not purchases:
        return [], [], []
    last_time = purchases[-1][1]
    if last_time == UNTIMED:
        order = [item for item, _ in purchases[-(1 if scenario in ("next", "similar") else 2) :]]
        earlier_events = history = [
            event for event in events if event[0] not in order or event[1] != target
        ]
    else:
        order = list(dict.fromkeys(item for item, time in purchases if time > last_time - HOUR))
        history = [event for event in events if event[2] <= last_time - HOUR]
        earlier_events = [event for event in events if event[2] < last_time]
    if scenario == "next":
        return history, [], order
    if scenario == "similar":
        return history, [item for item, _, _ in earlier_events if item not in order][-1:], order
    return history, order[: len(order) // 2], order[len(order) // 2 :]
