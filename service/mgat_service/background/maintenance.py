"""A worker's periodic maintenance tasks, which run outside requests."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable

import sqlalchemy as sa

from mgat import clock
from mgat.errors import MgatError
from mgat.storage import deletion_journal, registry
from mgat.storage.database import truncate_write_ahead_log
from mgat.storage.store import Store
from mgat_service.lists.state_synchronizer import StateSynchronizer
from mgat_service.store_executor import StoreExecutor

logger = logging.getLogger(__name__)
TICK_SECONDS = 0.25
HEARTBEAT_INTERVAL_SECONDS = 20.0
RETRY_INTERVAL_SECONDS = 1.0
_DELETION_GRACE_PERIOD = 5 * clock.SECOND


async def send_version_heartbeats(
    synchronizer: StateSynchronizer, store_executor: StoreExecutor
) -> None:
    """Periodically mark this worker's version as in use, so that pruning keeps it."""
    worker_id, last_version_id, next_heartbeat_at = secrets.token_hex(8), None, 0.0
    while True:
        version_id = synchronizer.live.manifest.id if synchronizer.live else None
        if version_id and (version_id != last_version_id or time.monotonic() > next_heartbeat_at):
            last_version_id, next_heartbeat_at = (
                version_id,
                time.monotonic() + HEARTBEAT_INTERVAL_SECONDS,
            )
            await _try_call(
                "mark the version as in use",
                store_executor.call_database(_record_heartbeat, worker_id, version_id),
            )
        await asyncio.sleep(TICK_SECONDS)


async def finish_deletions(synchronizer: StateSynchronizer, store_executor: StoreExecutor) -> None:
    """Periodically complete deletions whose cleanup was deferred or whose process was killed."""
    while True:
        await asyncio.sleep(RETRY_INTERVAL_SECONDS)
        if synchronizer.has_pending_deletion:
            synchronizer.has_pending_deletion = False
            if not await _try_call(
                "finish a deletion", store_executor.call_with_artifacts(_finish_deletions)
            ):
                synchronizer.has_pending_deletion = True


async def _try_call(description: str, call: Awaitable[bool]) -> bool:
    try:
        return await call
    except (MgatError, OSError, sa.exc.SQLAlchemyError) as error:
        logger.warning("Could not %s: %s", description, getattr(error, "orig", error))
        return False


def _record_heartbeat(store: Store, worker_id: str, version_id: str) -> bool:
    registry.mark_in_use(store, worker_id, version_id)
    registry.drop_stale_copies(store)
    return True


def _finish_deletions(store: Store) -> bool:
    is_log_empty = truncate_write_ahead_log(store.engine)
    if (deleted_at := deletion_journal.read_last_pending_deletion_time(store)) is None:
        return is_log_empty
    # Defer to the deleting process, which knows the user ids and is therefore much faster.
    if 0 <= clock.now() - deleted_at < _DELETION_GRACE_PERIOD:
        return False

    from mgat.storage.import_erasure import erase_imports  # Polars: a worker seldom needs it.

    erase_imports(store)
    return is_log_empty
