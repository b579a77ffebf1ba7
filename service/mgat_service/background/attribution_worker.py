"""Attribution, experiment results and expiry of served lists, run off the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from mgat.attribution import personal_data, recompute
from mgat.errors import MgatError
from mgat.experiments import results
from mgat.storage.database import UNAVAILABLE_ERRORS
from mgat.storage.store import Store
from mgat_service.lists.list_recorder import ListRecorder

logger = logging.getLogger(__name__)
TICK_SECONDS, MAINTENANCE_INTERVAL_SECONDS = 1.0, 600.0
BACKLOG_TIMEOUT_SECONDS, RESULT_TIMEOUT_SECONDS = 3.0, 0.4
"""How long a request waits for pending events to be attributed, and then for a new result."""


class AttributionWorker:
    def __init__(self, store: Store, recorder: ListRecorder) -> None:
        self._store, self._recorder = store, recorder
        # A separate executor, so that attribution never waits for a large result or for expiry.
        self._attribution_executor, self._maintenance_executor = (
            ThreadPoolExecutor(1),
            ThreadPoolExecutor(1),
        )
        self._future_by_key: dict[object, Future[bool]] = {}
        self._is_stopping = self._has_more_to_expire = False
        self._last_error = ""

    async def run_forever(self) -> None:
        next_maintenance_at = 0.0
        try:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                await asyncio.wait([self._submit_attribution_update()])
                if time.monotonic() > next_maintenance_at:
                    await asyncio.wait(
                        [expiry := self._submit_task("expire", self._expire_personal_data)]
                    )
                    if not self._has_more_to_expire or not expiry.result():
                        await asyncio.wait([self._submit_result_refresh(None)])
                        next_maintenance_at = time.monotonic() + MAINTENANCE_INTERVAL_SECONDS
        finally:
            self._is_stopping = True

    async def process_backlog(self, timeout_seconds: float = BACKLOG_TIMEOUT_SECONDS) -> bool:
        """Flush this worker's served lists and attribute all stored events. Return whether both
        succeeded, the latter within `timeout_seconds`."""
        is_flushed = await self._recorder.flush()
        await asyncio.wait([update := self._submit_attribution_update()], timeout=timeout_seconds)
        return is_flushed and update.done() and update.result()

    async def refresh_results(self, name: str | None) -> None:
        """Recompute the result of experiment `name`, or of all if None. A result that takes longer
        than `RESULT_TIMEOUT_SECONDS` is available to a later request."""
        await self.process_backlog()
        await asyncio.wait([self._submit_result_refresh(name)], timeout=RESULT_TIMEOUT_SECONDS)

    def _submit_attribution_update(self) -> asyncio.Future[bool]:
        return self._submit_task(
            "count", partial(recompute.update_attribution, self._store, lambda: self._is_stopping)
        )

    def _submit_result_refresh(self, name: str | None) -> asyncio.Future[bool]:
        return self._submit_task(
            ("result", name), partial(results.refresh_results, self._store, name)
        )

    def _expire_personal_data(self) -> None:
        """Delete expired rows for about `TICK_SECONDS`, so that other tasks can run in between."""
        deadline, self._has_more_to_expire = time.monotonic() + TICK_SECONDS, True
        while self._has_more_to_expire and time.monotonic() < deadline:
            self._has_more_to_expire = personal_data.expire_batch(self._store)

    def _submit_task(self, key: object, task: Callable[[], Any]) -> asyncio.Future[bool]:
        """Queue `task`, and return a future of whether it succeeded. Calls with the same `key`
        share a task that has not started."""
        future = self._future_by_key.get(key)
        if future is None or future.running() or future.done():
            self._future_by_key = {
                other_key: other_future
                for other_key, other_future in self._future_by_key.items()
                if not other_future.done()
            }
            executor = self._attribution_executor if key == "count" else self._maintenance_executor
            future = self._future_by_key[key] = executor.submit(self._run_task, task)
        return asyncio.wrap_future(future)

    def _run_task(self, task: Callable[[], Any]) -> bool:
        if self._is_stopping:
            return False
        try:
            task()
        except Exception as error:
            message = str(getattr(error, "orig", error))
            if message != self._last_error:
                is_expected = isinstance(error, (MgatError, OSError, *UNAVAILABLE_ERRORS))
                logger.error("Could not update attribution: %s", message, exc_info=not is_expected)
            self._last_error = message
            return False
        self._last_error = ""
        return True
