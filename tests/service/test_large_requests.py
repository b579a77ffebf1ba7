"""Ordinary list requests do not wait for expensive ones."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice
from types import SimpleNamespace

import pytest

from mgat.errors import MgatError
from mgat.settings import load_settings
from mgat.storage.catalogue import put_items
from mgat_service import app
from mgat_service.lists import pacing, recommendation_service
from mgat_service.middleware import admission
from tests.support.event_loop import run_in_event_loop
from tests.support.processes import extract_item_ids
from tests.support.serving import start_service
from tests.support.shops import copy_store, get_recommended_ids, load_live_state


def test_cache_hit_bypasses_a_running_miss_and_state_update_waits_for_it(shop_store, monkeypatch):
    compute, computing, released = (
        recommendation_service.compute_lists,
        threading.Event(),
        threading.Event(),
    )

    def compute_after_release(*arguments):
        computing.set()
        assert released.wait(60)
        return compute(*arguments)

    with start_service(shop_store) as api, ThreadPoolExecutor(2) as pool:
        cached, before = api.items("1"), api.items("2", k=5)
        monkeypatch.setattr("mgat_service.lists.state_synchronizer.POLL_INTERVAL_SECONDS", 600)
        monkeypatch.setattr(recommendation_service, "compute_lists", compute_after_release)
        miss = pool.submit(api.items, "2")
        assert computing.wait(60)
        try:
            assert api.items("1") == cached
            purchase = {"user_id": "2", "item_id": before[0], "behavior": "buy"}
            api.send("POST", "/events", [purchase])
            later = pool.submit(api.items, "2")
        finally:
            released.set()
        assert miss.result()[:5] == before
        assert before[0] not in later.result() == api.items("2")


class SliceGate:
    """Suspends a large request at its pause number `pause_index`, until `released` is set."""

    def __init__(self, monkeypatch, pause_index):
        self.reached, self.released = threading.Event(), threading.Event()
        self._remaining_count = pause_index
        monkeypatch.setattr(recommendation_service, "pause_between_slices", self._pause_at_gate)

    async def _pause_at_gate(self):
        if pacing.current_pacer.get():
            self._remaining_count -= 1
            if self._remaining_count == -1:
                self.reached.set()
                await asyncio.to_thread(self.released.wait, 60)


def request_large_list(api, user="1", **parameters):
    parameters |= {"user": user, "k": 600}
    return api.http.get("/lists/for-you", params=parameters, headers=api.admin_headers)


def test_large_lists_equal_the_librarys_and_are_cached(shop_store):
    with start_service(shop_store) as api:
        first, second = request_large_list(api), request_large_list(api)
        excluded = [*extract_item_ids(first.json())[:3], *(f"none{n}" for n in range(2000))]
        posted = api.send("POST", "/recommend", {"user": "1", "exclude_items": excluded})
        assert (
            api.items("1", k=600)
            == get_recommended_ids(load_live_state(shop_store), ["1"], k=600)[0]
        )
        assert extract_item_ids(posted) == api.items("1", exclude_items=excluded[:3])
    assert (first.headers["x-cache"], second.headers["x-cache"]) == ("miss", "hit")
    assert first.json()["items"] == second.json()["items"]


def test_full_large_queue_rejects_only_large_requests(trained_store, tmp_path, monkeypatch):
    store = copy_store(trained_store, tmp_path / "shop", max_pending=4)
    gate = SliceGate(monkeypatch, pause_index=2)
    monkeypatch.setattr(admission, "REJECTION_DELAY_SECONDS", 0.05)
    with start_service(store) as api, ThreadPoolExecutor(10) as pool:
        api.send("PUT", "/placements/long", {"kind": "for-you", "k": 600})
        responses = as_completed([pool.submit(request_large_list, api, n) for n in range(10)])
        try:
            assert [future.result().status_code for future in islice(responses, 6)] == [503] * 6
            assert gate.reached.wait(60)
            for path in ("/lists/long", "/explain?candidate=1"):
                assert (
                    "large list" in api.http.get(path, headers=api.admin_headers).json()["detail"]
                )
            assert len(api.items("2")) == 10
        finally:
            gate.released.set()
        assert [future.result().status_code for future in responses] == [200] * 4


def test_timeout_ends_running_and_queued_requests_but_keeps_the_lock(shop_store, monkeypatch):
    run_next_slice, released = recommendation_service.run_next_slice, threading.Event()

    def run_blocked_slice(slices):
        assert released.wait(60)
        return run_next_slice(slices)

    synchronizer = app.StateSynchronizer(shop_store)
    monkeypatch.setattr(app, "StateSynchronizer", lambda store: synchronizer)
    with start_service(shop_store) as api, ThreadPoolExecutor(2) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(admission, "LARGE_TIMEOUT_SECONDS", 1)
            patch.setattr(recommendation_service, "run_next_slice", run_blocked_slice)
            try:
                responses = list(pool.map(lambda user: request_large_list(api, user), "12"))
                assert synchronizer.ranking_lock.locked()
            finally:
                released.set()
        assert [response.status_code for response in responses] == [503, 503]
        assert all("within 1 seconds" in response.json()["detail"] for response in responses)
        assert request_large_list(api).status_code == 200


def test_list_is_not_cached_if_an_item_changes_between_its_slices(shop_store, monkeypatch):
    gate = SliceGate(
        monkeypatch, pause_index=3
    )  # After ranking, before the cache validator is built.
    with start_service(shop_store) as api, ThreadPoolExecutor(1) as pool:
        first_item = extract_item_ids(api.get("/lists/for-you", user="1"))[0]
        suspended = pool.submit(request_large_list, api)
        try:
            assert gate.reached.wait(60)
            put_items(shop_store, [{"item_id": first_item, "available": False}])
            assert first_item not in api.items("1")
        finally:
            gate.released.set()
        assert first_item in extract_item_ids(suspended.result().json())
        assert first_item not in extract_item_ids(request_large_list(api).json())


@run_in_event_loop
async def test_pause_is_proportional_to_the_slice_and_only_beside_ordinary_requests(monkeypatch):
    clock, pauses = SimpleNamespace(now=100.0), []

    async def record_pause(seconds):
        pauses.append(seconds)

    async def run_slice(seconds):
        clock.now += seconds
        await pacing.pause_between_slices()

    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(sleep=record_pause))
    pacer = pacing.Pacer()
    with pacer.pace_request():
        await run_slice(0.01)
        pacer.record_ordinary_request()
        for seconds in (0.01, 0.5, 2):
            await run_slice(seconds)
    await run_slice(0.01)
    assert pauses == pytest.approx([0, 0.03, pacing.MAX_PAUSE_SECONDS, 0])


def test_removed_overflow_setting_is_named_in_the_error(tmp_path):
    (tmp_path / "mgat.toml").write_text("overflow = false")
    with pytest.raises(MgatError, match=r"overflow: .* no such setting: remove it"):
        load_settings(home=tmp_path)
