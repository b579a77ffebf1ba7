"""The data request, deletion and retention."""

import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from mgat import clock
from mgat.domain.events import Event
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.maintenance.erasure import erase_user
from mgat.maintenance.retention import expire_events
from mgat.storage import imports
from mgat.storage.log_writer import append_events, delete_user, merge_visitor
from tests.support.processes import wait_until
from tests.support.serving import start_service
from tests.support.shops import (
    find_files_containing,
    import_frames,
    open_test_store,
    read_stored_events,
)

TIMESTAMP = 1_700_000_000_000


def build_event_frame(*rows):
    return pl.DataFrame(rows, ["user_id", "item_id", "behavior", "timestamp"], orient="row")


@pytest.mark.parametrize("limit", [1, 2, 3, 6, 7])
def test_a_data_request_gives_every_stored_event_once(any_store, limit):
    rows = build_event_frame(
        ("u", "a", "view", TIMESTAMP),
        ("other", "x", "view", TIMESTAMP),
        ("cookie", "b", "share", TIMESTAMP),
    )
    _, first = import_frames(any_store, rows)
    append_events(any_store, [[Event("u", "c", "buy", TIMESTAMP, order_id="o", price=2.5)]])
    _, second = import_frames(
        any_store, build_event_frame(*[("u", item, "cart", TIMESTAMP) for item in "def"])
    )
    merge_visitor(any_store, "u", "cookie")
    with start_service(any_store) as api:
        pages = [api.get("/users/cookie/events", limit=limit)]
        while pages[-1]["next"]:
            pages.append(api.get("/users/cookie/events", limit=limit, after=pages[-1]["next"]))
        assert api.get("/users/nobody/events")["events"] == []
    events = [event for page in pages for event in page["events"]]
    assert len(pages) == -(-6 // limit)
    assert (pages[0]["user"], pages[0]["visitors"]) == ("u", ["cookie"])
    assert [event["item_id"] for event in events] == list("abcdef")
    assert [event["import_id"] for event in events] == [first.id] * 2 + [None] + [second.id] * 3
    assert (events[2]["price"], events[2]["timestamp"]) == (2.5, "2023-11-14T22:13:20Z")


def test_deleted_item_is_not_recommended_until_it_is_put_again(shop_store):
    with start_service(shop_store) as api:
        item = api.items("1")[0]
        assert api.send("DELETE", f"/items/{item}") == {"deleted": item}
        assert item not in api.items("1", k=1000, exclude="none")
        assert api.get("/items", item_id=item) == []
        api.send("PUT", "/items", [{"item_id": item}])
        assert item in api.items("1")


def test_deletion_during_sqlite_read_blocks_no_write_and_leaves_no_data(store):
    event = {"user_id": "private-person", "item_id": "a", "behavior": "view"}
    with start_service(store) as api:
        api.send("POST", "/events", [event])
        with closing(sqlite3.connect(store.engine.url.database)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM events").fetchall()
            # A call that waited for the reader would get a 503.
            api.send("DELETE", "/users/private-person")
            assert api.send("POST", "/events", [event | {"user_id": "u"}])["accepted"] == 1
            assert find_files_containing("private-", store.settings.home) == ["mgat.db-wal"]
        wait_until(lambda: not find_files_containing("private-", store.settings.home), 20)


def test_a_deletion_that_does_not_wait_is_finished_in_the_background(store):
    import_frames(
        store,
        build_event_frame(
            ("private-person", "a", "view", TIMESTAMP), ("u", "a", "view", TIMESTAMP)
        ),
    )
    [directory] = (store.artifacts.root / "imports").iterdir()
    with start_service(store) as api:
        api.send("DELETE", "/users/private-person?wait=false")
        assert api.get("/users/private-person/events")["events"] == []
        wait_until(lambda: not directory.exists())
    assert find_files_containing("private-", store.settings.home) == []


def test_a_worker_finishes_a_deletion_whose_process_was_killed(store, monkeypatch):
    monkeypatch.setattr("mgat_service.background.maintenance._DELETION_GRACE_PERIOD", 0)
    import_frames(
        store,
        build_event_frame(
            ("private-person", "a", "view", TIMESTAMP), ("u", "a", "view", TIMESTAMP)
        ),
    )
    [directory] = (store.artifacts.root / "imports").iterdir()
    delete_user(store, "private-person")
    with start_service(store):
        wait_until(lambda: not directory.exists())
    assert find_files_containing("private-", store.settings.home) == []


def test_deletion_erases_rejected_rows(store, tmp_path):
    lines = [f"u{number},a,view,2024-01-01" for number in range(50)]
    lines += ["private-person,a,view,never", "private-person,a,view,2024-01-01,1,2", "v,a,view,no"]
    (tmp_path / "log.csv").write_text("\n".join(["user_id,item_id,behavior,timestamp", *lines]))
    summary, _ = run_import(store, ImportRequest([str(tmp_path / "log.csv")], []))
    assert sum(rejected.rows for rejected in summary.set_aside) == 3
    erase_user(store, "private-person")
    assert find_files_containing("private-", store.settings.home) == []
    [file] = Path(store.artifacts.root).rglob(imports.REJECTED_ROWS_FILE)
    assert 54 in pl.read_csv(file)["line"]


def test_retention_deletes_old_events_everywhere_and_by_default_nothing(any_store):
    old, recent = clock.now() - 31 * clock.DAY, clock.now() // 1000 * 1000 - 29 * clock.DAY
    import_frames(
        any_store, build_event_frame(("private-a", "a", "view", old), ("a", "a", "view", recent))
    )
    import_frames(any_store, build_event_frame(("private-b", "a", "view", old)))
    import_frames(any_store, build_event_frame(("untimed", "a", "view", None)).drop("timestamp"))
    append_events(
        any_store, [[Event("private-c", "a", "buy", old), Event("c", "a", "buy", recent)]]
    )
    expire_events(any_store)
    assert len(read_stored_events(any_store)) == 6
    settings = any_store.settings
    limited = open_test_store(settings.home, database_url=settings.database_url, retention_days=30)
    expire_events(limited)
    assert [user for user, *_ in read_stored_events(any_store)] == ["a", "c", "untimed"]
    with any_store.engine.connect() as connection:
        assert [record.summary["rows_kept"] for record in imports.list_imports(connection)] == [
            1,
            0,
            1,
        ]
    assert find_files_containing("private-", settings.home) == []
