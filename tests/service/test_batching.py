"""The batcher's concurrency. Each test decides when a batch ends, so none depends on timing."""

import asyncio

import pytest

from mgat_service.batching import Batcher
from tests.support.event_loop import run_in_event_loop, run_ready_callbacks


class ManualBatchProcessor:
    """A `process_batch` function that blocks until `finish_batch`."""

    def __init__(self):
        self.batches, self._outcomes = [], asyncio.Queue()

    async def __call__(self, jobs):
        self.batches.append(jobs)
        outcome = await self._outcomes.get()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome or [job.upper() for job in jobs]

    async def finish_batch(self, outcome=None):
        self._outcomes.put_nowait(outcome)
        await run_ready_callbacks()


async def submit_jobs(batcher, jobs):
    futures = [batcher.submit(job) for job in jobs]
    await run_ready_callbacks()
    return futures


@run_in_event_loop
async def test_single_job_starts_at_once_and_later_jobs_form_the_next_batch():
    batcher = Batcher(processor := ManualBatchProcessor(), max_batch_size=10)
    [first] = await submit_jobs(batcher, "a")
    later = await submit_jobs(batcher, "b") + await submit_jobs(batcher, "c")
    assert processor.batches == [["a"]]
    await processor.finish_batch()
    assert (first.result(), later[0].done()) == ("A", False)
    await processor.finish_batch()
    assert processor.batches == [["a"], ["b", "c"]]
    assert [future.result() for future in later] == ["B", "C"]

    await submit_jobs(batcher, "d")
    assert processor.batches[-1] == ["d"]


@run_in_event_loop
async def test_batch_closes_when_job_sizes_reach_the_limit():
    batcher = Batcher(processor := ManualBatchProcessor(), max_batch_size=3, get_job_size=len)
    await submit_jobs(batcher, ["aa", "b", "cccc", "d"])
    for _ in range(3):
        await processor.finish_batch()
    assert processor.batches == [["aa", "b"], ["cccc"], ["d"]]


@run_in_event_loop
async def test_returned_error_fails_one_job_and_raised_error_fails_one_batch():
    batcher = Batcher(processor := ManualBatchProcessor(), max_batch_size=2)
    futures = await submit_jobs(batcher, "abcde")
    job_error, batch_error = ValueError(), OSError()
    for outcome in ([job_error, "B"], batch_error, None):
        await processor.finish_batch(outcome)
    outcomes = [future.exception() or future.result() for future in futures]
    assert outcomes == [job_error, "B", batch_error, batch_error, "E"]


@run_in_event_loop
async def test_cancelled_jobs_are_skipped_and_affect_no_other_job():
    batcher = Batcher(processor := ManualBatchProcessor(), max_batch_size=2)
    running, first_active, queued, *other_active = await submit_jobs(batcher, "abcde")
    running.cancel()
    queued.cancel()
    for _ in range(2):
        await processor.finish_batch()
    assert processor.batches == [["a", "b"], ["d", "e"]]
    assert [future.result() for future in (first_active, *other_active)] == ["B", "D", "E"]


@pytest.mark.parametrize(("upstream_batch_count", "expected_wait"), [(0, 0), (2, 2), (6, 3)])
@run_in_event_loop
async def test_partial_batch_waits_for_at_most_three_upstream_batches(
    upstream_batch_count, expected_wait
):
    upstream = Batcher(upstream_processor := ManualBatchProcessor(), max_batch_size=1)
    batcher = Batcher(
        processor := ManualBatchProcessor(), max_batch_size=10, upstream_batcher=upstream
    )
    await submit_jobs(upstream, "u" * upstream_batch_count)
    await submit_jobs(batcher, "a")
    for _ in range(expected_wait):
        assert processor.batches == []
        batcher.submit("b")
        await upstream_processor.finish_batch()
    assert processor.batches == [["a", *"b" * expected_wait]]


@run_in_event_loop
async def test_full_batch_does_not_wait_for_upstream():
    upstream = Batcher(ManualBatchProcessor(), max_batch_size=1)
    batcher = Batcher(
        processor := ManualBatchProcessor(), max_batch_size=2, upstream_batcher=upstream
    )
    await submit_jobs(upstream, "u")
    await submit_jobs(batcher, "ab")
    assert processor.batches == [["a", "b"]]
