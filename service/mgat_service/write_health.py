"""Tracking of whether this worker can write to the database."""

import asyncio
import logging
from contextlib import suppress

import sqlalchemy as sa

from mgat.storage.store import Store
from mgat.storage.write_probe import is_write_failure, probe_write

logger = logging.getLogger(__name__)
PROBE_INTERVAL_SECONDS = 1.0


class WriteHealth:
    """Any failed write clears `is_writable`. A successful probe sets it again, so that recovery
    does not depend on traffic."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.is_writable = True
        sa.event.listen(store.engine, "handle_error", self._observe_error)

    async def probe_periodically(self) -> None:
        while True:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            if not self.is_writable:
                with suppress(OSError, sa.exc.SQLAlchemyError):
                    await asyncio.to_thread(probe_write, self._store)
                    self.is_writable = True
                    logger.info("The database accepts writes again")

    def _observe_error(self, context: sa.engine.ExceptionContext) -> None:
        if self.is_writable and is_write_failure(context.original_exception):
            self.is_writable = False
            logger.error("The database accepts no writes: %s", context.original_exception)
