"""Looks up a user's history: their row in the version, their visitors' rows and live events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from mgat import clock
from mgat.kernels.arrays import Indexes, Longs
from mgat.kernels.csr import build_csr_rows, build_indptr
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.events import (
    EVENT_DTYPE,
    MAX_EVENTS_PER_BEHAVIOR,
    NO_RECORDS,
    EventRecords,
    LiveEvents,
    select_latest_events,
)
from mgat.recommendation.state.identity_map import IdentityMap
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.histories import EncodedEvent, Events, Users


class _History(NamedTuple):
    rows: list[int]
    """The version's user indexes that an id resolves to, the primary one first."""
    live_records: EventRecords


class UserHistoryLookup:
    def __init__(
        self,
        snapshot: Snapshot,
        catalogue: Catalogue,
        identity_map: IdentityMap,
        events: LiveEvents,
    ) -> None:
        self._snapshot, self._catalogue = snapshot, catalogue
        self._identity_map, self._events = identity_map, events

    def get_revision(self, user_id: str) -> int:
        """Return a hash of the changes to the user's history since the version, or 0 if none."""
        if not self._events and not self._identity_map:
            return 0
        linked_ids = self._identity_map.get_linked_ids(user_id)
        live_records = self._get_live_records(linked_ids)
        payload = b""
        if len(linked_ids) > 1 or linked_ids[0][0] in self._identity_map.deleted_keys:
            payload = repr(
                [(key, key in self._identity_map.deleted_keys) for key, _ in linked_ids]
            ).encode()
        if len(live_records):
            items = self._catalogue.hashes.take(live_records["item"])
            payload += (
                items.tobytes()
                + live_records["time"].tobytes()
                + live_records["behavior"].tobytes()
            )
        return xxh3_64_intdigest(payload) if payload else 0

    def load_users(
        self,
        user_ids: Sequence[str | None],
        session_events: Sequence[Sequence[EncodedEvent]],
        anchors: Sequence[Sequence[int]],
    ) -> Users:
        histories = [self._get_history(user_id) for user_id in user_ids]
        records_by_user = [
            self._merge_events(history, events)
            for history, events in zip(histories, session_events, strict=True)
        ]
        records = np.frombuffer(
            b"".join(
                user_records.tobytes() for user_records in records_by_user if len(user_records)
            ),
            EVENT_DTYPE,
        )
        columns = (records[name].copy() for name in ("item", "behavior", "time"))
        return Users(
            np.array([history.rows[0] if history.rows else -1 for history in histories], np.int64),
            Events(build_indptr([len(user_records) for user_records in records_by_user]), *columns),
            np.full(len(histories), clock.FOREVER),
            build_csr_rows(anchors),
        )

    def _get_history(self, user_id: str | None) -> _History:
        if user_id is None:
            return _History([], NO_RECORDS)
        linked_ids = (
            self._identity_map.get_linked_ids(user_id)
            if self._events or self._identity_map
            else [(0, user_id)]
        )
        rows = [
            self._snapshot.users.find_index(linked_id)
            for key, linked_id in linked_ids
            if key not in self._identity_map.deleted_keys
        ]
        return _History([row for row in rows if row >= 0], self._get_live_records(linked_ids))

    def _get_live_records(self, linked_ids: list[tuple[int, str]]) -> EventRecords:
        if len(linked_ids) == 1:
            return self._events.get_user_records(linked_ids[0][0])
        return np.frombuffer(
            b"".join(self._events.get_user_records(key).tobytes() for key, _ in linked_ids),
            EVENT_DTYPE,
        )

    def _merge_events(
        self, history: _History, session_events: Sequence[EncodedEvent]
    ) -> EventRecords:
        """Return the deduplicated events that supplement the user's primary row in the version."""
        records = history.live_records
        if len(history.rows) > 1:
            stored_events = self._snapshot.history.take(np.array(history.rows[1:]))
            records = np.append(
                records,
                _build_records(stored_events.items, stored_events.behaviors, stored_events.times),
            )
        if session_events:
            records = np.append(records, _build_records(*np.array(session_events, np.int64).T))
        if len(records) > MAX_EVENTS_PER_BEHAVIOR:
            purchase = self._snapshot.purchase
            records = records[select_latest_events(records["behavior"], records["time"], purchase)]
        if len(records) > 1 and records["origin"].any():
            records = records[np.lexsort([records[name] for name in ("behavior", "item", "time")])]
            event = records[["time", "item", "behavior"]]
            records = records[np.append(True, event[1:] != event[:-1])]
        return records


def _build_records(items: Indexes, behaviors: Any, times: Longs) -> EventRecords:
    records = np.zeros(len(items), EVENT_DTYPE)
    records["item"], records["behavior"], records["time"] = items, behaviors, times
    return records
