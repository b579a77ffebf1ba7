"""Buffering of served lists in memory, and their batched writing to the database."""

import asyncio
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from mgat import clock
from mgat.attribution import served_lists, totals
from mgat.storage.database import UNAVAILABLE_ERRORS
from mgat.storage.store import Store
from mgat_service.lists.experiment_assigner import Assignment

logger = logging.getLogger(__name__)
FLUSH_INTERVAL_SECONDS = 0.25
FLUSH_TIMEOUT_SECONDS = 3.0
MAX_PENDING_BYTES = 64 << 20
"""Beyond this buffer size, as while the database is down, lists are dropped and counted."""
_LISTS_PER_TRANSACTION = 2000
_LIST_OVERHEAD_BYTES = 600


class _PendingList(NamedTuple):
    record: served_lists.ServedList
    """Without its entries, which are read from `body` when it is written."""
    body: bytes
    """Empty in a holdout."""
    offset: int


class UnloggedCounts(NamedTuple):
    pending: int
    dropped: int
    """Dropped lists that are not yet in the stored totals."""


class ListRecorder:
    def __init__(self, store: Store) -> None:
        self._store, self._id_generator, self._write_executor = (
            store,
            served_lists.ListIdGenerator(),
            ThreadPoolExecutor(1),
        )
        self._pending_lists: list[_PendingList] = []
        self._pending_bytes = 0
        self._dropped_counts: Counter[tuple[str, int]] = Counter()
        """By placement and day."""
        self.is_failing = False
        self._flush_lock = asyncio.Lock()

    def record_list(self, assignment: Assignment, seq: int, body: bytes) -> str:
        """Buffer a served list, and return its id. `body` is a `ComputedList.body`."""
        list_id = self._id_generator.generate_id(now := clock.now())
        if self._pending_bytes >= MAX_PENDING_BYTES:
            self._dropped_counts[str(assignment.request.placement), now // clock.DAY] += 1
            return list_id
        request, body = assignment.request, b"" if assignment.is_holdout else body
        exposure = (
            assignment.experiment.id if assignment.experiment else None,
            assignment.arm,
            assignment.exclusion,
        )
        record = served_lists.ServedList(
            list_id,
            now,
            seq,
            assignment.user_digest,
            str(request.placement),
            None,
            assignment.uses_fatigue,
            *exposure,
        )
        self._pending_lists.append(_PendingList(record, body, request.query.offset))
        self._pending_bytes += len(body) + _LIST_OVERHEAD_BYTES
        return list_id

    async def flush_periodically(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_INTERVAL_SECONDS)
            await asyncio.shield(self._write_pending())

    async def flush(self) -> bool:
        """Write the buffered lists, and return whether that succeeded within
        `FLUSH_TIMEOUT_SECONDS`. Unwritten lists stay in the buffer."""
        if not self._pending_lists and not self._dropped_counts:
            return True
        flush_task = asyncio.create_task(self._write_pending())
        await asyncio.wait([flush_task], timeout=FLUSH_TIMEOUT_SECONDS)
        return flush_task.done() and flush_task.result()

    async def close(self) -> None:
        if not await self.flush():
            logger.error("Stopping with %d served lists not logged", sum(self.count_unlogged()))

    def count_unlogged(self, placement: str = "", days: int | None = None) -> UnloggedCounts:
        """Count the unlogged lists of `placement` (all if empty) in the last `days` (all if
        None)."""
        first_day = clock.now() // clock.DAY - days + 1 if days else 0
        pending_counts = Counter(
            _get_totals_key(pending) for pending in self._pending_lists if pending.body
        )
        return UnloggedCounts._make(
            sum(
                count
                for (name, day), count in counts.items()
                if placement in ("", name) and day >= first_day
            )
            for counts in (pending_counts, self._dropped_counts)
        )

    async def _write_pending(self) -> bool:
        async with self._flush_lock:
            try:
                for _ in range(0, len(self._pending_lists), _LISTS_PER_TRANSACTION):
                    await self._write_oldest_lists()
                await self._write_dropped_counts()
            except (OSError, sa.exc.SQLAlchemyError) as error:
                if not self.is_failing:
                    logger.error("Could not write served lists: %s", getattr(error, "orig", error))
                self.is_failing = True
            else:
                self.is_failing = False
            return not self.is_failing

    async def _write_oldest_lists(self) -> None:
        pending_lists = self._pending_lists[:_LISTS_PER_TRANSACTION]
        try:
            await asyncio.wrap_future(self._write_executor.submit(self._write_lists, pending_lists))
        except (OSError, *UNAVAILABLE_ERRORS):
            raise
        except Exception:
            logger.exception("Could not record %d served lists", len(pending_lists))
            self._dropped_counts.update(
                _get_totals_key(pending) for pending in pending_lists if pending.body
            )
        del self._pending_lists[: len(pending_lists)]
        self._pending_bytes -= sum(
            len(pending.body) + _LIST_OVERHEAD_BYTES for pending in pending_lists
        )

    async def _write_dropped_counts(self) -> None:
        if counts := self._dropped_counts.copy():
            write_future = self._write_executor.submit(
                totals.add_dropped_lists, self._store, counts
            )
            await asyncio.wrap_future(write_future)
            self._dropped_counts -= counts
            logger.error("%d served lists were not recorded", counts.total())

    def _write_lists(self, pending_lists: list[_PendingList]) -> None:
        entries = {
            key: _pack_entries(*key)
            for key in {pending[1:] for pending in pending_lists if pending.body}
        }
        batch = [
            pending.record._replace(entries=entries.get(pending[1:])) for pending in pending_lists
        ]
        served_lists.write_lists(self._store, batch)


def _get_totals_key(pending: _PendingList) -> tuple[str, int]:
    return pending.record.placement, pending.record.time // clock.DAY


def _pack_entries(body: bytes, offset: int) -> str:
    items = orjson.loads(b"{" + body[1:])["items"]
    return served_lists.serialize_entries(
        offset, [entry["item"] for entry in items], [entry["reason"] for entry in items]
    )
