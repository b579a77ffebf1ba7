"""Synchronization of a worker's state with the database. Threads block at explicit gates."""

import asyncio
import threading
from contextlib import contextmanager

import pytest

from mgat.domain.events import Event
from mgat.maintenance.backup import create_backup, restore_backup
from mgat.storage import registry
from mgat.storage.log_writer import append_events
from mgat_service.lists import state_synchronizer
from mgat_service.lists.state_synchronizer import StateSynchronizer
from mgat_trainer.synthetic.shop import END
from tests.support.event_loop import run_in_event_loop, run_ready_callbacks
from tests.support.shops import republish_version


@pytest.fixture(autouse=True)
def disable_timeouts_and_warm_up(monkeypatch):
    monkeypatch.setattr(state_synchronizer, "DATABASE_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(state_synchronizer, "warm_up_state", lambda live: None)


@contextmanager
def block_after_call(function_name):
    """Block the thread that calls `function_name` of `state_synchronizer`, after its result is
    computed, until the context exits. Yield a coroutine function that waits for the call."""
    function = getattr(state_synchronizer, function_name)
    called, released = threading.Event(), threading.Event()

    def call_and_block(*arguments, **options):
        result = function(*arguments, **options)
        called.set()
        assert released.wait(60)
        return result

    async def wait_for_call():
        assert await asyncio.to_thread(called.wait, 60)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state_synchronizer, function_name, call_and_block)
        try:
            yield wait_for_call
        finally:
            released.set()


async def start_synchronizer(store):
    synchronizer = StateSynchronizer(store)
    await synchronizer.refresh_version()
    return synchronizer


async def synchronize_with_lock(synchronizer):
    async with synchronizer.lock:
        await synchronizer.synchronize_state()


async def wait_for_reader_thread(synchronizer):
    await run_ready_callbacks()
    await asyncio.wrap_future(synchronizer._read_executor.submit(int))
    await run_ready_callbacks()


def post_view(store, item_id):
    append_events(store, [[Event("shopper", item_id, "view", END)]])


def get_viewed_items(synchronizer):
    live = synchronizer.live
    return [
        live.catalogue.get_item_id(item)
        for item in live.load_users(["shopper"]).live_events.items.tolist()
    ]


@run_in_event_loop
async def test_state_does_not_change_while_a_ranking_thread_reads_it(shop_store):
    synchronizer = await start_synchronizer(shop_store)
    change_count = synchronizer.change_count
    async with synchronizer.ranking_lock:
        await synchronize_with_lock(
            synchronizer
        )  # With nothing to apply, it needs no ranking lock.
        post_view(shop_store, "1")
        synchronize_task = asyncio.create_task(synchronize_with_lock(synchronizer))
        await wait_for_reader_thread(synchronizer)
        assert (synchronize_task.done(), get_viewed_items(synchronizer)) == (False, [])
        assert synchronizer.change_count == change_count
    await synchronize_task
    assert get_viewed_items(synchronizer) == ["1"]
    assert synchronizer.change_count > change_count


@run_in_event_loop
async def test_timed_out_read_is_applied_once_and_followed_by_a_new_read(shop_store, monkeypatch):
    synchronizer = await start_synchronizer(shop_store)
    post_view(shop_store, "1")
    with block_after_call("read_tail") as wait_for_call, monkeypatch.context() as patch:
        patch.setattr(state_synchronizer, "DATABASE_TIMEOUT_SECONDS", 0)
        await synchronize_with_lock(synchronizer)
        await wait_for_call()
        stalled_read = synchronizer._pending_read
        post_view(shop_store, "2")
        await synchronize_with_lock(synchronizer)
        assert synchronizer._pending_read is stalled_read
        assert (synchronizer.degraded, get_viewed_items(synchronizer)) == (True, [])
    await wait_for_reader_thread(synchronizer)
    await synchronize_with_lock(synchronizer)
    assert (synchronizer.degraded, get_viewed_items(synchronizer)) == (False, ["1", "2"])


@run_in_event_loop
async def test_events_committed_during_a_version_load_reach_both_versions_once(shop_store):
    synchronizer = await start_synchronizer(shop_store)
    old_state = synchronizer.live
    post_view(shop_store, "1")
    new_version_id = republish_version(shop_store, registry.load_last_good(shop_store))
    with block_after_call("open_state") as wait_for_call:
        refresh_task = asyncio.create_task(synchronizer.refresh_version())
        await wait_for_call()
        post_view(shop_store, "2")
        await synchronize_with_lock(synchronizer)
        assert (synchronizer.live, get_viewed_items(synchronizer)) == (
            old_state,
            ["1", "2"],
        )
    await refresh_task
    await synchronize_with_lock(synchronizer)
    assert (synchronizer.live.manifest.id, get_viewed_items(synchronizer)) == (
        new_version_id,
        ["1", "2"],
    )


@run_in_event_loop
async def test_version_does_not_switch_while_a_batch_holds_the_lock(shop_store):
    synchronizer = await start_synchronizer(shop_store)
    old_state, load_current, loaded = (
        synchronizer.live,
        synchronizer._load_current_version,
        asyncio.Event(),
    )

    async def load_and_acquire_lock():
        new_state = await load_current()
        await synchronizer.lock.acquire()
        loaded.set()
        return new_state

    synchronizer._load_current_version = load_and_acquire_lock
    new_version_id = republish_version(shop_store, registry.load_last_good(shop_store))
    refresh_task = asyncio.create_task(synchronizer.refresh_version())
    await loaded.wait()
    await run_ready_callbacks()
    assert synchronizer.live is old_state
    synchronizer.lock.release()
    await refresh_task
    assert synchronizer.live.manifest.id == new_version_id


@run_in_event_loop
async def test_read_that_outlasts_a_version_switch_is_not_applied_to_the_new_state(
    shop_store, monkeypatch
):
    synchronizer = await start_synchronizer(shop_store)
    post_view(shop_store, "1")
    new_state = (await start_synchronizer(shop_store)).live
    with block_after_call("read_tail") as wait_for_call, monkeypatch.context() as patch:
        patch.setattr(state_synchronizer, "DATABASE_TIMEOUT_SECONDS", 0)
        await synchronize_with_lock(synchronizer)
        await wait_for_call()
        synchronizer.live = new_state
    await wait_for_reader_thread(synchronizer)
    await synchronize_with_lock(synchronizer)
    assert get_viewed_items(synchronizer) == ["1"]


@run_in_event_loop
async def test_restore_discards_events_that_the_backup_lacks(shop_store, tmp_path):
    post_view(shop_store, "1")
    create_backup(shop_store, tmp_path / "backup")
    post_view(shop_store, "2")
    synchronizer = await start_synchronizer(shop_store)
    restore_backup(shop_store, tmp_path / "backup", replace=True)
    post_view(shop_store, "3")
    await synchronize_with_lock(synchronizer)
    assert get_viewed_items(synchronizer) == ["1", "3"]
