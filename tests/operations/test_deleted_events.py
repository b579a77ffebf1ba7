"""An event that a deletion erased is not stored again, whatever its timestamp."""

import polars as pl
import pytest

from mgat import clock
from mgat.domain.events import Event
from mgat.maintenance.backup import create_backup, restore_backup
from mgat.maintenance.erasure import erase_user
from mgat.maintenance.user_events import read_page
from mgat.storage.import_erasure import erase_imports
from mgat.storage.log_writer import append_events, delete_user, merge_visitor
from tests.support.shops import import_frames, open_test_store, read_stored_events


@pytest.fixture
def advance_clock(monkeypatch):
    def advance(milliseconds):
        get_time = clock.now
        monkeypatch.setattr(clock, "now", lambda: get_time() + milliseconds)

    return advance


def import_events(store, *events):
    other = Event("other", "a", "view", clock.now())
    import_frames(store, pl.DataFrame([*events, other], orient="row", schema=Event._fields))


def post_events(store, *events):
    return append_events(store, [events])[0]


def get_stored_items(store):
    return [item for user, item, *_ in read_stored_events(store) if user != "other"]


@pytest.mark.parametrize("store_first", [post_events, import_events])
@pytest.mark.parametrize("store_again", [post_events, import_events])
def test_future_dated_event_stays_deleted(any_store, advance_clock, store_first, store_again):
    event = Event("u", "erased", "view", clock.now() + clock.HOUR)
    store_first(any_store, event)
    erase_user(any_store, "u")
    for delay in (clock.MINUTE, 2 * clock.HOUR):
        advance_clock(delay)
        store_again(any_store, event, Event("u", f"new-{delay}", "view", clock.now()))
    assert get_stored_items(any_store) == ["new-60000", "new-7200000"]


@pytest.mark.parametrize("field", ["event_id", "order_id"])
def test_retry_with_server_timestamp_stays_deleted(any_store, advance_clock, field):
    def build_event(user_id, identifier):
        return Event(user_id, "a", "buy", clock.now(), **{field: identifier})

    post_events(any_store, build_event("u", "1"), build_event("visitor", "2"))
    merge_visitor(any_store, "u", "visitor")
    erase_user(any_store, "u")
    advance_clock(clock.MINUTE)
    assert post_events(any_store, build_event("u", "1"), build_event("visitor", "2")) == 0
    assert post_events(any_store, build_event("u", "3"), build_event("other", "1")) == 2


def test_delayed_erasure_removes_future_dated_imported_event(store, advance_clock):
    import_events(store, Event("u", "erased", "view", clock.now() + clock.HOUR))
    advance_clock(clock.SECOND)
    delete_user(store, "u")
    advance_clock(2 * clock.HOUR)
    assert read_page(store, "u", (0, 0), 10).events == []
    erase_imports(store)
    assert get_stored_items(store) == []


@pytest.mark.parametrize("is_database_lost", [False, True])
def test_restore_keeps_future_dated_events_deleted(
    store, tmp_path, advance_clock, is_database_lost
):
    posted, imported, after_backup = (
        Event("u", str(hours), "view", clock.now() + hours * clock.HOUR) for hours in (1, 2, 3)
    )
    post_events(store, posted)
    import_events(store, imported)
    create_backup(store, tmp_path / "backup")
    post_events(store, after_backup)
    advance_clock(clock.SECOND)
    erase_user(store, "u")
    advance_clock(4 * clock.HOUR)
    retried = [posted, imported, after_backup]
    if is_database_lost:
        store = open_test_store(
            tmp_path / "new", artifacts_url=str(store.settings.home / "artifacts")
        )
        retried.remove(after_backup)
    restore_backup(store, tmp_path / "backup", replace=True)
    assert post_events(store, *retried) == 0
    assert get_stored_items(store) == []
