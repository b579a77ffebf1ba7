"""A model version combined with the log entries written after it."""

from collections.abc import Sequence
from concurrent.futures import wait
from typing import Any

import numpy as np
from cachetools import LRUCache

from mgat import clock
from mgat.domain.ids import PLACEHOLDERS
from mgat.domain.options import Kind
from mgat.kernels.arrays import Longs, sort_unique
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.recommender import Recommender
from mgat.recommendation.state import events
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.events import EVENT_DTYPE, EventRecords, LiveEvents, compute_user_key
from mgat.recommendation.state.identity_map import IdentityMap, Merge
from mgat.recommendation.state.item_support import ItemSupportTracker
from mgat.recommendation.state.pending_imports import PendingImports, compute_origin
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.state.trends import Trends
from mgat.recommendation.state.unknown_items import UnknownItems
from mgat.recommendation.state.user_histories import UserHistoryLookup
from mgat.recommendation.users.histories import EncodedEvent, Users
from mgat.storage import experiments, placements
from mgat.storage.log_reader import LogTail, read_tail
from mgat.storage.recent_events import iter_posted_pages
from mgat.storage.store import Store
from mgat.storage.version import Version


class LiveState:
    """Not thread-safe: `apply_tail` and `run_maintenance_step` must not run during any other call.

    With `keep_user_ids`, it stores the ids of users absent from the version, which only
    `partition_users` needs.
    """

    def __init__(
        self, store: Store, version: Version, *, gpu: bool = False, keep_user_ids: bool = False
    ) -> None:
        self.snapshot, self.manifest = Snapshot(version), version.manifest
        self.seq = self.manifest.log_seq
        self.catalogue = Catalogue(self.snapshot.items, self.seq)
        self.unknown_items = UnknownItems(self.catalogue)
        self.trends = Trends(self.snapshot, self.catalogue)
        self.recommender = Recommender(self.snapshot, self.catalogue, gpu=gpu, trends=self.trends)
        self.placements = placements.apply_changes({}, {})
        self.experiments = experiments.apply_changes({}, {})
        self.query_cache: LRUCache[object, Any] = LRUCache(1024)
        """Recently resolved queries: see `serving.requests`."""
        self.settings = store.settings
        self.identity_map, self.events = IdentityMap(), LiveEvents(self.snapshot.purchase)
        self.imports = PendingImports(
            store, self.snapshot, self.identity_map, keep_user_ids=keep_user_ids
        )
        self._history_lookup = UserHistoryLookup(
            self.snapshot, self.catalogue, self.identity_map, self.events
        )
        self._item_support = ItemSupportTracker(self.snapshot, self.catalogue.availability)
        self._behaviors = {name: index for index, name in enumerate(self.manifest.behaviors)}
        self._user_ids: dict[int, str] | None = {} if keep_user_ids else None

    @property
    def event_count(self) -> int:
        return len(self.events)

    def apply_tail(self, tail: LogTail) -> None:
        """Apply the log entries in `tail`. Imports are only queued: `run_maintenance_step` or
        `apply_pending_imports` applies them."""
        # Deletions first: all other entries of those users in `tail` are newer.
        self._delete_users([events.parse_user_key(row.digest) for row in tail.deletions])
        for import_id in tail.undone:
            self._undo_import(import_id)
        self._apply_unmerges(tail.unmerges)
        for row in sorted(tail.merges, key=lambda row: row.seq):
            self.identity_map.add_merge(Merge(row.visitor_id, row.user_id, row.import_id))
        self.catalogue.update_items(tail.items)
        self.add_event_rows(tail.events)
        for import_id in tail.imports:
            self.imports.enqueue_import(import_id)
        if tail.placements:
            self.placements = placements.apply_changes(self.placements, tail.placements)
        if tail.experiments:
            self.experiments = experiments.apply_changes(self.experiments, tail.experiments)
        self.seq = tail.seq

    def add_event_rows(self, rows: Sequence[Any]) -> None:
        """Add `rows` of the events table: sequence number, user, item, behaviour and time."""
        rows = [
            row for row in rows if row[3] in self._behaviors and PLACEHOLDERS.isdisjoint(row[1:3])
        ]
        if not rows:
            return
        _, user_ids, item_ids, behaviors, times = zip(*rows, strict=True)
        keys = {user_id: compute_user_key(user_id) for user_id in set(user_ids)}
        unique_item_ids = list(dict.fromkeys(item_ids))
        indexes = {item_id: -1 - index for index, item_id in enumerate(unique_item_ids)}
        records = np.zeros(len(rows), EVENT_DTYPE)
        records["user"], records["time"] = [keys[user_id] for user_id in user_ids], times
        records["item"] = [indexes[item_id] for item_id in item_ids]
        records["behavior"] = [self._behaviors[behavior] for behavior in behaviors]
        self._add_records(records, unique_item_ids, {key: user_id for user_id, key in keys.items()})

    def run_maintenance_step(self, *, wait: bool = False) -> bool:
        """Expire some events and apply one import chunk. Return whether a chunk was applied."""
        if (days := self.settings.retention_days) is not None:
            cutoff = clock.now() - days * clock.DAY
            self.events.expire_next_shards(
                lambda records: (records["time"] < cutoff) & (records["time"] != clock.UNTIMED)
            )
        chunk = self.imports.pop_chunk(wait=wait)
        if chunk is not None:
            self._add_records(
                chunk.records, chunk.item_ids, chunk.user_ids, is_reloaded=chunk.is_reloaded
            )
        return chunk is not None

    def apply_pending_imports(self, timeout_seconds: float | None = None) -> None:
        """Apply pending imports. With `timeout_seconds`, defer any that fails or exceeds it to
        `run_maintenance_step`."""
        while self.imports:
            self.imports.start_next_read()
            if timeout_seconds is not None and (future := self.imports.current_read):
                wait([future], timeout_seconds)
            if not self.run_maintenance_step(wait=timeout_seconds is None):
                break

    def refresh_trends(self, kind: Kind, *, force: bool = False) -> None:
        """Refresh `trends` if lists of `kind` read them."""
        if LIST_KINDS[kind].uses_trends:
            self.trends.refresh_ranking(force=force)

    def get_history_revision(self, user_id: str) -> int:
        return self._history_lookup.get_revision(user_id)

    def load_users(
        self,
        user_ids: Sequence[str | None],
        session_events: Sequence[Sequence[EncodedEvent]] | None = None,
        anchors: Sequence[Sequence[int]] | None = None,
    ) -> Users:
        """Return the histories of `user_ids`, where None is an anonymous visitor. `session_events`
        apply to this call only."""
        empty_rows = [()] * len(user_ids)
        return self._history_lookup.load_users(
            user_ids, session_events or empty_rows, anchors or empty_rows
        )

    def encode_event(self, item_id: str, behavior: str, time: int) -> EncodedEvent | None:
        """Return the event as indexes, or None if the item or behaviour is unknown."""
        item = self.catalogue.find_index(item_id)
        is_known = item >= 0 and behavior in self._behaviors
        return (item, self._behaviors[behavior], time) if is_known else None

    def partition_users(self) -> tuple[Longs, list[str]]:
        """Return the indexes of users unchanged since the version, and the ids of all others."""
        assert self._user_ids is not None
        active_keys = {key for shard in self.events for key in sort_unique(shard["user"]).tolist()}
        changed_users = {key: self._user_ids[key] for key in sorted(active_keys)}
        changed_users |= {
            compute_user_key(user_id): user_id for user_id in self.identity_map.merged_user_ids
        }
        unchanged = np.ones(len(self.snapshot.users), bool)
        if changed_users or self.identity_map:
            for row, key in enumerate(
                map(compute_user_key, self.snapshot.users.to_series().to_list())
            ):
                if (
                    key in changed_users
                    or key in self.identity_map.deleted_keys
                    or self.identity_map.is_visitor(key)
                ):
                    unchanged[row] = False
        for row in map(self.snapshot.users.find_index, PLACEHOLDERS):
            if row >= 0:
                unchanged[row] = False
        changed_ids = [
            user_id
            for key, user_id in changed_users.items()
            if not self.identity_map.is_visitor(key)
        ]
        return np.flatnonzero(unchanged), changed_ids

    def _add_records(
        self,
        records: EventRecords,
        item_ids: list[str],
        user_ids: dict[int, str],
        *,
        is_reloaded: bool = False,
    ) -> None:
        """Item -1 - n in `records` is `item_ids[n]`."""
        records = self.unknown_items.resolve_items(records, item_ids)
        self.events.add_partitions(events.partition_by_shard(records))
        if not is_reloaded:
            self._item_support.record_events(records)
            self.trends.record_events(records)
        if self._user_ids is not None:
            self._user_ids |= user_ids

    def _delete_users(self, keys: list[int]) -> None:
        needs_recount = False
        for key in keys:
            self.identity_map.delete_user(key)
            self.imports.delete_user(key)
            needs_recount |= self._item_support.affects_support(self.events.drop_user(key))
        if keys:
            self.trends.drop_events(
                lambda records: np.isin(records["user"], np.array(keys, np.uint64))
            )
        if needs_recount:
            self._item_support.recount_support(self.events)

    def _apply_unmerges(self, rows: Sequence[Any]) -> None:
        """Apply rows of `unmerges`. A version that was built during a merge has one row for all
        the ids, so their histories are reloaded from the store, each under its own id."""
        stale_user_ids = []
        for row in rows:
            key = compute_user_key(row.user_id)
            if row.detached:
                self.identity_map.remove_merge(key)
            if (
                row.merged_seq <= self.manifest.log_seq
                and key not in self.identity_map.deleted_keys
            ):
                self.identity_map.deleted_keys.add(key)
                stale_user_ids.append(row.user_id)
        if user_ids := [user_id for user_id in stale_user_ids if user_id not in PLACEHOLDERS]:
            self.imports.reload_histories(user_ids)

    def _undo_import(self, import_id: str) -> None:
        origin = compute_origin(import_id)
        self.imports.cancel_import(import_id)
        self.identity_map.undo_import(import_id)
        self.events.drop_origin(origin)
        self.trends.drop_events(lambda records: records["origin"] == origin)
        self._item_support.recount_support(self.events)


def open_state(
    store: Store,
    version: Version,
    *,
    gpu: bool = False,
    keep_user_ids: bool = False,
    timeout_seconds: float | None = None,
) -> LiveState:
    state = LiveState(store, version, gpu=gpu, keep_user_ids=keep_user_ids)
    version_seq = state.seq
    state.apply_tail(read_tail(store, version_seq, full_state=True))
    for rows in iter_posted_pages(store, version_seq, state.seq):
        state.add_event_rows(rows)
    state.apply_pending_imports(timeout_seconds)
    return state
