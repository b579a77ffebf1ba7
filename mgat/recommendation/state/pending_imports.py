"""Reads the imports made after a version in a background thread, without blocking lists."""

import logging
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from mgat import clock
from mgat.domain.ids import PLACEHOLDERS, find_hash_indexes, hash_ids
from mgat.kernels.arrays import Codes, Indexes, Longs, Mask
from mgat.kernels.compilation import kernel
from mgat.recommendation.state.events import (
    EVENT_DTYPE,
    NO_RECORDS,
    EventRecords,
    cap_events_per_user,
    compute_user_key,
)
from mgat.recommendation.state.identity_map import IdentityMap
from mgat.recommendation.state.snapshot import Snapshot
from mgat.storage.recent_events import (
    count_imported_events,
    read_imported_events,
    read_posted_events,
)
from mgat.storage.store import Store

if TYPE_CHECKING:
    import polars as pl

logger = logging.getLogger(__name__)
MAX_ROWS = 2_000_000
"""Until the next training, only this many of an import's latest events are applied."""
MAX_BLOCKING_ROWS = 100_000
"""Callers wait for an import with up to this many events."""
CHUNK_ROWS = MAX_BLOCKING_ROWS
RETRY_SECONDS = 10.0


class ImportChunk(NamedTuple):
    """A chunk of imported events that are not in the version. Item -1 - n is `item_ids[n]`."""

    records: EventRecords
    item_ids: list[str]
    user_ids: dict[int, str]
    is_reloaded: bool = False
    """Whether the events are from `reload_histories`, and so already counted in the version."""


@dataclass
class _ReadTask:
    import_id: str
    reloaded_user_ids: list[str] | None = None
    """If set, their histories are read, and `import_id` is only a key."""
    chunks: Future[list[ImportChunk]] | None = None
    wait_future: Future[None] = field(default_factory=Future)
    """Completes when `chunks` does, or once the import is known to exceed `MAX_BLOCKING_ROWS`."""
    deleted_keys: list[int] = field(default_factory=list)
    """The users deleted since the import was stored."""
    retry_at: float = 0.0

    def release_waiters(self) -> None:
        if not self.wait_future.done():
            self.wait_future.set_result(None)


def compute_origin(import_id: str) -> int:
    return xxh32_intdigest(import_id.encode()) or 1


class PendingImports:
    def __init__(
        self, store: Store, snapshot: Snapshot, identity_map: IdentityMap, *, keep_user_ids: bool
    ) -> None:
        self._store, self._snapshot, self._identity_map, self._keeps_ids = (
            store,
            snapshot,
            identity_map,
            keep_user_ids,
        )
        self._tasks: dict[str, _ReadTask] = {}
        self._executor = ThreadPoolExecutor(1)

    def __bool__(self) -> bool:
        return bool(self._tasks)

    @property
    def current_read(self) -> Future[list[ImportChunk]] | None:
        return next((task.chunks for task in self._tasks.values()), None)

    def enqueue_import(self, import_id: str) -> None:
        self._tasks[import_id] = _ReadTask(import_id)

    def reload_histories(self, user_ids: list[str]) -> None:
        """Queue a read of the events stored under `user_ids` that the version covers."""
        key = f"histories-{secrets.token_hex(4)}"
        self._tasks[key] = _ReadTask(key, user_ids)

    def cancel_import(self, import_id: str) -> None:
        self._tasks.pop(import_id, None)

    def delete_user(self, key: int) -> None:
        for task in self._tasks.values():
            task.deleted_keys.append(key)

    def start_next_read(self) -> Future[None] | None:
        """Start reading the next import, unless a read is in progress: only one is held in memory.
        Return the future to wait for before `pop_chunk`, if any."""
        task = next(iter(self._tasks.values()), None)
        if task is None or task.chunks is not None or time.monotonic() < task.retry_at:
            return None
        task.wait_future = Future()
        task.chunks = self._executor.submit(self._read_chunks, task)
        task.chunks.add_done_callback(lambda _: task.release_waiters())
        return None if task.retry_at else task.wait_future

    def pop_chunk(self, *, wait: bool = False) -> ImportChunk | None:
        """Return the next chunk that has been read, or None. With `wait`, block and raise read
        errors."""
        task = next(iter(self._tasks.values()), None)
        if task is None or task.chunks is None or not (wait or task.chunks.done()):
            return None
        if error := task.chunks.exception():
            # Move it to the end of the queue, so that it does not block other imports.
            self._tasks[task.import_id] = self._tasks.pop(task.import_id)
            task.chunks = None
            if wait:
                raise error
            logger.error("Import %s does not count in lists yet: %s", task.import_id, error)
            task.retry_at = time.monotonic() + RETRY_SECONDS
            return None
        chunks = task.chunks.result()
        chunk = chunks.pop() if chunks else ImportChunk(NO_RECORDS, [], {})
        if not chunks:
            del self._tasks[task.import_id]
        is_deleted = np.isin(chunk.records["user"], np.array(task.deleted_keys, np.uint64))
        deleted_keys = set(task.deleted_keys)
        user_ids = {
            key: user_id for key, user_id in chunk.user_ids.items() if key not in deleted_keys
        }
        return chunk._replace(records=chunk.records[~is_deleted], user_ids=user_ids)

    def _read_chunks(self, task: _ReadTask) -> list[ImportChunk]:
        if task.reloaded_user_ids is not None:
            return list(self._read_histories(task.reloaded_user_ids))
        count = count_imported_events(self._store, task.import_id)
        if count > MAX_BLOCKING_ROWS:
            task.release_waiters()
        if not count:
            return []
        behaviors = self._snapshot.manifest.behaviors
        events = read_imported_events(self._store, task.import_id, behaviors, MAX_ROWS)
        return list(self._iter_chunks(_add_origin_column(events, compute_origin(task.import_id))))

    def _read_histories(self, user_ids: list[str]) -> Iterator[ImportChunk]:
        import polars as pl

        store, manifest = self._store, self._snapshot.manifest
        behaviors = manifest.behaviors
        by_origin = {
            compute_origin(import_id): read_imported_events(
                store, import_id, behaviors, MAX_ROWS, user_ids
            )
            for import_id in manifest.imports
        }
        by_origin[0] = read_posted_events(store, user_ids, behaviors, manifest.log_seq)
        included = ~pl.col("item_id").is_in(PLACEHOLDERS)
        if window_days := store.settings.window_days:
            included &= pl.col("timestamp") >= manifest.clock - window_days * clock.DAY
        # One frame, so that a history is applied in one step.
        events = pl.concat(_add_origin_column(rows, origin) for origin, rows in by_origin.items())
        return self._iter_chunks(
            events.filter(included).unique(maintain_order=True), is_reloaded=True
        )

    def _iter_chunks(
        self, events: pl.DataFrame, *, is_reloaded: bool = False
    ) -> Iterator[ImportChunk]:
        import polars as pl

        snapshot, behaviors = self._snapshot, self._snapshot.manifest.behaviors
        history = snapshot.history
        stored_events = history.indptr, history.items, history.behaviors, history.times
        for rows in events.iter_slices(CHUNK_ROWS):
            user_ids, item_ids = (rows[name].unique().sort().to_list() for name in rows.columns[:2])
            user, item = (rows[name].rank("dense").to_numpy() - 1 for name in rows.columns[:2])
            keys = [compute_user_key(user_id) for user_id in user_ids]
            resolved_ids = map(self._identity_map.resolve_user_id, user_ids, keys, strict=False)
            users = find_hash_indexes(snapshot.users.hashes, hash_ids(resolved_ids))[user]
            items = find_hash_indexes(snapshot.items.hashes, hash_ids(item_ids))
            unknown = np.flatnonzero(items < 0)
            items[unknown] = -1 - np.arange(len(unknown))
            records = np.zeros(len(rows), EVENT_DTYPE)
            records["user"], records["item"] = np.array(keys, np.uint64)[user], items[item]
            codes = rows["behavior"].cast(pl.Enum(behaviors)).to_physical()
            records["behavior"], records["time"] = codes.to_numpy(), rows["timestamp"].to_numpy()
            records["origin"] = rows["origin"].to_numpy()
            columns = (records[name].copy() for name in ("item", "behavior", "time"))
            if not is_reloaded:
                records = records[~_find_stored_events(stored_events, users, *columns)]
            yield ImportChunk(
                cap_events_per_user(records, snapshot.purchase),
                [item_ids[index] for index in unknown.tolist()],
                dict(zip(keys, user_ids, strict=True)) if self._keeps_ids else {},
                is_reloaded,
            )


def _add_origin_column(rows: pl.DataFrame, origin: int) -> pl.DataFrame:
    return rows.with_columns(origin=np.full(len(rows), origin, np.uint32))


@kernel
def _find_stored_events(
    stored_events: tuple[Longs, Indexes, Codes, Longs],
    users: Longs,
    items: Indexes,
    behaviors: Codes,
    times: Longs,
) -> Mask:
    """Return the mask of events already in the version, as is common when exports overlap."""
    indptr, stored_items, stored_behaviors, stored_times = stored_events
    is_stored = np.zeros(len(users), np.bool_)
    for event, user in enumerate(users):
        if user >= 0:
            start, end = indptr[user], indptr[user + 1]
            user_times = stored_times[start:end]
            end = start + np.searchsorted(user_times, times[event], side="right")
            start += np.searchsorted(user_times, times[event])
            start += np.searchsorted(stored_items[start:end], items[event])
            while start < end and stored_items[start] == items[event] and not is_stored[event]:
                is_stored[event] = stored_behaviors[start] == behaviors[event]
                start += 1
    return is_stored
