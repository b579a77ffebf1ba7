"""Synchronization of a worker's `LiveState` with the database's log and current version."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import NamedTuple

import sqlalchemy as sa

from mgat.errors import MgatError
from mgat.recommendation.live import LiveState, open_state
from mgat.storage import deletion_journal, log_continuity, registry
from mgat.storage.log_reader import LogHead, LogTail, read_head, read_tail
from mgat.storage.store import Store
from mgat_service.http.errors import UnavailableError
from mgat_service.lists.state import warm_up_state

logger = logging.getLogger(__name__)
POLL_INTERVAL_SECONDS = 0.25
DATABASE_TIMEOUT_SECONDS = 2.0
"""How long a batch waits for the database before it is served from the last state read."""
RELOAD_BACKOFF_SECONDS = 5.0
ARTIFACT_TIMEOUT_SECONDS = 5.0
_STORAGE_ERRORS = (MgatError, OSError, sa.exc.SQLAlchemyError)


class LogUpdate(NamedTuple):
    live: LiveState | None
    """The state to which `tail` applies."""
    head: LogHead
    tail: LogTail | None = None
    is_restored: bool = False


class StateSynchronizer:
    def __init__(self, store: Store, pinned_version_id: str | None = None) -> None:
        self.store, self._pinned_version_id = store, pinned_version_id
        """The version to serve instead of the current one, if any."""
        self.live: LiveState | None = None
        self.lock = asyncio.Lock()
        """Held to modify the live state, or to read it on the event loop."""
        self.ranking_lock = asyncio.Lock()
        """Held while a thread reads the live state. To hold both, acquire `lock` first."""
        self.change_count = 0
        """Incremented whenever the live state may have changed."""
        self.degraded = False
        self.load_error: str | None = None
        """Why the current version is not the one being served."""
        self.has_pending_deletion = True
        """Cleared by `maintenance.finish_deletions`."""
        self._current_version_id: str | None = None
        self._pending_read: asyncio.Future[LogUpdate] | None = None
        self._read_executor, self._load_executor = ThreadPoolExecutor(1), ThreadPoolExecutor(2)
        self._last_load_failure: tuple[str | None, float] = (None, 0.0)
        """The id of the last version that failed to load, and the monotonic time of the failure."""

    async def synchronize_state(self, *, run_maintenance: bool = False) -> None:
        """Apply everything committed before this call, or set `degraded`. The caller holds `lock`.

        Wait for `ranking_lock` only if there are changes to apply, or with `run_maintenance`.
        """
        if self._pending_read is not None:  # An earlier read timed out.
            if not self._pending_read.done():
                return
            await self._apply_pending_read()
        loop = asyncio.get_running_loop()
        self._pending_read = loop.run_in_executor(self._read_executor, self._read_update, self.live)
        await asyncio.wait(
            [self._pending_read], timeout=0.1 if self.degraded else DATABASE_TIMEOUT_SECONDS
        )
        if self._pending_read.done():
            await self._apply_pending_read()
        else:
            self._set_degraded("the read timed out")
        if self.live and not self.degraded and (run_maintenance or self.live.imports):
            async with self._lock_for_update():
                await _apply_imports(self.live)

    async def refresh_periodically(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            try:
                await self.refresh_version()
            except Exception:
                logger.exception("Could not look for a new version")

    async def refresh_version(self) -> None:
        """Synchronize, and switch to the current version. Lists are served while it loads."""
        async with self.lock:
            await self.synchronize_state(run_maintenance=True)
        if self.degraded:
            return
        failed_id, failed_at = self._last_load_failure
        is_backing_off = (
            failed_id == self._current_version_id
            and time.monotonic() - failed_at < RELOAD_BACKOFF_SECONDS
        )
        if self._current_version_id == (self.live.manifest.id if self.live else None):
            self.load_error = None
        elif not is_backing_off and (live := await self._load_current_version()):
            async with self.lock:
                self.live = live
            gc.collect()

    @asynccontextmanager
    async def _lock_for_update(self) -> AsyncIterator[None]:
        async with self.ranking_lock:
            self.change_count += 1
            yield

    def _read_update(self, live: LiveState | None) -> LogUpdate:
        head = read_head(self.store)
        if live is None or head.seq == live.seq:
            return LogUpdate(live, head)
        tail = read_tail(self.store, live.seq)
        if log_continuity.is_continuous(self.store, live.seq):
            return LogUpdate(live, head, tail)
        if log_continuity.is_being_restored(self.store):
            raise UnavailableError("it is being restored")
        return LogUpdate(live, read_head(self.store), is_restored=True)

    async def _apply_pending_read(self) -> None:
        future, self._pending_read = self._pending_read, None
        assert future is not None
        try:
            update = future.result()
        except _STORAGE_ERRORS as error:
            self._set_degraded(str(getattr(error, "orig", error)))
            return
        if self.degraded:
            logger.info("The database is back")
        self._current_version_id, self.degraded = (
            self._pinned_version_id or update.head.version_id,
            False,
        )
        if update.is_restored or (update.tail and update.tail.deletions):
            self.has_pending_deletion = True
        if update.live and update.tail:
            async with self._lock_for_update():
                update.live.apply_tail(update.tail)
        if update.is_restored and update.live is self.live:
            # Block lists during the reload: the state may hold changes that the restore undid.
            logger.warning("The database was restored. Reloading.")
            self.live = None
            self.live = await self._load_current_version()

    def _set_degraded(self, reason: str) -> None:
        if not self.degraded:
            logger.error("Answering from the last state read, without the database: %s", reason)
        self.degraded = True

    async def _load_current_version(self) -> LiveState | None:
        loop, version_id = asyncio.get_running_loop(), self._current_version_id
        if self.live is None:
            # A stalled S3 must not keep a worker from serving the version that it has on disk.
            recovery = loop.run_in_executor(self._load_executor, self._recover_deletions)
            await asyncio.wait([recovery], timeout=ARTIFACT_TIMEOUT_SECONDS)
        try:
            live = await loop.run_in_executor(self._load_executor, self._load_version, version_id)
        except _STORAGE_ERRORS as error:
            logger.error("Not switching versions: %s", error)
            self.load_error, self._last_load_failure = str(error), (version_id, time.monotonic())
            return None
        self.load_error = None if live.manifest.id == version_id else "It is damaged."
        logger.info("Serving", extra={"fields": {"version": live.manifest.id}})
        return live

    def _recover_deletions(self) -> None:
        try:
            deletion_journal.reconcile_deletions(self.store)
        except _STORAGE_ERRORS as error:
            logger.error("Could not read the deletions in the artifact store: %s", error)

    def _load_version(self, version_id: str | None) -> LiveState:
        if version_id is None or not (self.live or self._pinned_version_id):
            version = registry.load_last_good(self.store)
        else:
            version = registry.load_version(self.store, version_id)
        live = open_state(self.store, version, gpu=True, timeout_seconds=ARTIFACT_TIMEOUT_SECONDS)
        warm_up_state(live)
        return live


async def _apply_imports(live: LiveState) -> None:
    """Apply pending imports. A small one affects the next list; lists are served while a large one
    is read."""
    live.run_maintenance_step()
    while import_future := live.imports.start_next_read():
        await asyncio.wait([asyncio.wrap_future(import_future)], timeout=DATABASE_TIMEOUT_SECONDS)
        if not live.run_maintenance_step():
            break
