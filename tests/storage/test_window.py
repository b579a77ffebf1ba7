"""Reading only the latest events."""

import polars as pl
import pytest

from mgat import clock
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.storage.event_log import read_snapshot
from tests.support.shops import open_test_store

BASE_TIME = 1_700_000_000_000
TIMES = [BASE_TIME + n * 20 * clock.MINUTE for n in range(720)]  # Ten days.


def create_store_with_views(home, times, **settings):
    store = open_test_store(home, **settings)
    rows = [(f"u{n // 3}", f"i{n}", "view", time) for n, time in enumerate(times)]
    frame = pl.DataFrame(
        rows, {"user_id": str, "item_id": str, "event": str, "ts": int}, orient="row"
    )
    run_import(store, ImportRequest([frame], []))
    return store


@pytest.mark.parametrize("limit", [1, 100, 101, 102, 720])
def test_the_latest_events_are_kept(tmp_path, limit):
    contents = read_snapshot(create_store_with_views(tmp_path, [None, *TIMES]), max_events=limit)
    assert sorted(contents.log.time) == TIMES[-limit:]
    assert contents.excluded_count == 721 - limit
    assert [time for time in TIMES if time >= contents.window_start] == TIMES[-limit:]
    assert len(contents.log.items) == limit


def test_window_ends_at_last_plausible_timestamp(tmp_path):
    store = create_store_with_views(
        tmp_path, [None, *TIMES, clock.now() + 999 * clock.DAY], window_days=2
    )
    contents = read_snapshot(store)
    assert 2 * clock.DAY <= TIMES[-1] - contents.window_start < 2 * clock.DAY + clock.HOUR
    expected_times = [time for time in TIMES if time >= contents.window_start]
    assert sorted(contents.log.time) == [clock.UNTIMED, *expected_times]
    assert contents.excluded_count == 721 - len(expected_times)


def test_a_log_without_times_keeps_whole_users(tmp_path):
    store = create_store_with_views(tmp_path, [None] * 300, window_days=2)
    full_contents = read_snapshot(store, max_events=300)
    assert (len(full_contents.log), full_contents.window_start, full_contents.excluded_count) == (
        300,
        None,
        0,
    )
    sampled_contents = read_snapshot(store, max_events=100)
    assert (
        90
        <= len(sampled_contents.log)
        == 3 * len(sampled_contents.log.users)
        == 300 - sampled_contents.excluded_count
        <= 100
    )
