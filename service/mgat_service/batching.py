"""Micro-batching of concurrent requests, without delaying a single request."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

_MAX_UPSTREAM_WAITS = 3


class Batcher[Job, Result]:
    """Runs one batch at a time. Jobs submitted meanwhile form the next batch.

    `upstream_batcher` is a batcher whose results become jobs of this one. While it is busy, a
    partial batch waits for up to `_MAX_UPSTREAM_WAITS` upstream batches, since the cost of a batch
    is nearly independent of its size.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Job]], Awaitable[Sequence[Result | Exception]]],
        max_batch_size: int,
        get_job_size: Callable[[Job], int] = lambda job: 1,
        upstream_batcher: Batcher[Any, Any] | None = None,
    ) -> None:
        self._process_batch, self._max_batch_size, self._get_job_size = (
            process_batch,
            max_batch_size,
            get_job_size,
        )
        self._pending_jobs: deque[tuple[Job, asyncio.Future[Result]]] = deque()
        self._runner_task: asyncio.Task[None] | None = None
        self._upstream_batcher, self._batch_lock = upstream_batcher, asyncio.Lock()

    def submit(self, job: Job) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._pending_jobs.append((job, future))
        if self._runner_task is None:
            self._runner_task = asyncio.create_task(self._run_batches())
        return future

    async def _run_batches(self) -> None:
        while batch := await self._collect_batch():
            try:
                async with self._batch_lock:
                    results = await self._process_batch([job for job, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            for (_, future), result in zip(batch, results, strict=True):
                if future.done():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
        self._runner_task = None

    async def _collect_batch(self) -> list[tuple[Job, asyncio.Future[Result]]]:
        for _ in range(_MAX_UPSTREAM_WAITS):
            if (
                not self._upstream_batcher
                or not self._pending_jobs
                or len(self._pending_jobs) >= self._max_batch_size
            ):
                break
            if self._upstream_batcher._runner_task is None:
                break
            await asyncio.sleep(0)
            async with self._upstream_batcher._batch_lock:
                pass
        return self._pop_batch()

    def _pop_batch(self) -> list[tuple[Job, asyncio.Future[Result]]]:
        batch, batch_size = [], 0
        while self._pending_jobs and batch_size < self._max_batch_size:
            job, future = self._pending_jobs.popleft()
            if not future.done():
                batch.append((job, future))
                batch_size += self._get_job_size(job)
        return batch
