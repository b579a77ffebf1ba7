"""Blocking store calls, run on thread pools from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from mgat.domain.events import Event
from mgat.storage.log_writer import append_events
from mgat.storage.store import Store
from mgat_service.batching import Batcher
from mgat_service.http.errors import UnavailableError
from mgat_service.schemas.requests import MAX_BATCH_SIZE

DATABASE_TIMEOUT_SECONDS = 10.0
ARTIFACT_TIMEOUT_SECONDS = 600.0
_THREAD_COUNT = 4


class StoreExecutor:
    def __init__(self, store: Store) -> None:
        self.store = store
        # Each kind of call has its own threads, so that stalled S3 calls block no event write.
        self._database_executor = ThreadPoolExecutor(_THREAD_COUNT)
        self._artifact_executor = ThreadPoolExecutor(_THREAD_COUNT)
        self._write_executor = ThreadPoolExecutor(1)
        # Concurrent batches of events share a transaction, and so one flush to the disk.
        self._event_batcher: Batcher[list[Event], int] = Batcher(
            self._append_batches, MAX_BATCH_SIZE, len
        )

    async def call_database[Result](
        self, function: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Run `function(store, *arguments)` on a thread. It may use only the database."""
        return await _wait_for_result(
            DATABASE_TIMEOUT_SECONDS,
            self._database_executor.submit(function, self.store, *arguments),
        )

    async def call_with_artifacts[Result](
        self, function: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Like `call_database`, for a `function` that reads or writes the artifact store."""
        return await _wait_for_result(
            ARTIFACT_TIMEOUT_SECONDS,
            self._artifact_executor.submit(function, self.store, *arguments),
        )

    def submit_with_artifacts(self, function: Callable[..., object], *arguments: Any) -> None:
        """Like `call_with_artifacts`, but return immediately and ignore errors."""
        self._artifact_executor.submit(function, self.store, *arguments)

    async def append_events(self, events: list[Event]) -> int:
        """Store `events` durably, and return the number of new ones."""
        return await self._event_batcher.submit(events)

    async def _append_batches(self, batches: list[list[Event]]) -> list[int]:
        return await _wait_for_result(
            DATABASE_TIMEOUT_SECONDS,
            self._write_executor.submit(append_events, self.store, batches),
        )


async def _wait_for_result[Result](timeout_seconds: float, future: Future[Result]) -> Result:
    try:
        return await asyncio.wait_for(asyncio.wrap_future(future), timeout_seconds)
    except TimeoutError:
        raise UnavailableError(
            "Storage did not answer in time. A write may still take effect; repeat it."
        ) from None
