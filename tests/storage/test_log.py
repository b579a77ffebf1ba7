"""The ordered log, on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import mgat_migrations
from mgat import clock
from mgat.domain.events import Event
from mgat.errors import ConflictError, MgatError
from mgat.storage import catalogue, imports, schema
from mgat.storage.database import hold_lock
from mgat.storage.import_erasure import erase_imports
from mgat.storage.log_reader import read_head, read_tail
from mgat.storage.log_writer import append_events, delete_user, merge_visitor
from mgat.storage.store import open_store
from tests.support.shops import import_frames, open_test_store, read_stored_events

BASE_TIME = 1_700_000_000_000


def build_event_frame(*rows):
    return pl.DataFrame([Event(*row) for row in rows], orient="row", schema=Event._fields)


def test_migrations_match_the_schema(any_store):
    with any_store.engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == mgat_migrations.HEAD


def test_database_from_newer_release_is_rejected(store):
    with store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(MgatError, match="newer"):
        open_store(store.settings)


def test_events_are_deduplicated_by_event_id(any_store):
    first, second = (
        Event("u", "a", "view", BASE_TIME, "e1"),
        Event("u", "b", "view", BASE_TIME, "e2"),
    )
    assert append_events(any_store, [[first, first], [first, second]]) == [1, 1]
    head_seq = read_head(any_store).seq
    assert append_events(any_store, [[second]]) == [0]
    assert read_head(any_store).seq == head_seq


def test_a_reader_misses_nothing_among_concurrent_writers(any_store):
    def write_events(writer_index):
        append_events(
            any_store,
            [
                [
                    Event(f"u{writer_index}", str(n), "view", BASE_TIME)
                    for n in range(1 + writer_index % 40)
                ]
            ],
        )
        return 1 + writer_index % 40

    read_seqs, position = [], 0
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(write_events, writer_index) for writer_index in range(120)]
        for all_done in iter(lambda: all(write.done() for write in writes), None):
            tail = read_tail(any_store, position)
            read_seqs, position = read_seqs + [row.seq for row in tail.events], tail.seq
            if all_done:
                break
    assert read_seqs == sorted(set(read_seqs))
    assert len(read_seqs) == sum(write.result() for write in writes)


def test_live_and_imported_events_are_deduplicated(any_store):
    append_events(
        any_store,
        [[Event("u", "a", "view", BASE_TIME + 900, "e1"), Event("u", "b", "buy", BASE_TIME)]],
    )
    import_frames(
        any_store,
        build_event_frame(("u", "a", "view", BASE_TIME, "e1"), ("u", "b", "buy", BASE_TIME, None)),
    )
    assert read_stored_events(any_store) == [
        ("u", "a", "view", BASE_TIME),
        ("u", "b", "buy", BASE_TIME),
    ]


def test_merges_are_transitive_and_apply_to_later_imports(any_store):
    merge_visitor(any_store, "b", "a")
    merge_visitor(any_store, "c", "b")
    merge_visitor(any_store, "a", "c")  # Already the same identity.
    with pytest.raises(ConflictError):
        merge_visitor(any_store, "someone-else", "a")
    import_frames(
        any_store, build_event_frame(("a", "x", "view", BASE_TIME), ("b", "y", "view", BASE_TIME))
    )
    assert {user for user, *_ in read_stored_events(any_store)} == {"c"}


def test_deletion_erases_all_user_data_and_survives_reimport(any_store):
    deleted_user, visitor = "private-person", "private-cookie"
    rows = build_event_frame(
        (deleted_user, "a", "buy", BASE_TIME),
        (visitor, "a", "view", BASE_TIME),
        (deleted_user, None, "view", BASE_TIME),
        ("u", "a", "buy", BASE_TIME),
    )
    import_frames(any_store, rows)
    append_events(any_store, [[Event(deleted_user, "b", "view", BASE_TIME)]])
    merge_visitor(any_store, deleted_user, visitor)
    delete_user(any_store, deleted_user)
    erase_imports(any_store)
    import_frames(any_store, rows)
    assert append_events(any_store, [[Event(deleted_user, "b", "view", BASE_TIME)]]) == [0]
    assert read_stored_events(any_store) == [("u", "a", "buy", BASE_TIME)]
    for file in any_store.settings.home.rglob("*.*"):
        text = (
            pl.read_parquet(file).write_csv().encode()
            if file.suffix == ".parquet"
            else file.read_bytes()
        )
        assert b"private-" not in text, file
    assert append_events(any_store, [[Event(deleted_user, "c", "view", clock.now() + 1)]]) == [1]


def test_undo_restores_the_catalogue_but_keeps_later_changes(any_store):
    catalogue.put_items(any_store, [{"item_id": "a", "price": 1.0, "brand": "old"}])
    items = pl.DataFrame({"item_id": ["a", "b"], "price": [2.0, 3.0], "brand": ["new", "new"]})
    _, stored_import = import_frames(
        any_store, build_event_frame(("u", "a", "buy", BASE_TIME)), items
    )
    catalogue.put_items(any_store, [{"item_id": "a", "price": 5.0}])
    imports.undo_import(any_store, stored_import.id)
    [item] = catalogue.read_listed_items(any_store, ["a", "b"])
    assert (item["item_id"], item["price"], item["brand"]) == ("a", 5.0, "old")
    assert read_stored_events(any_store) == []


def test_training_lock_is_exclusive(any_store):
    other_store = open_store(any_store.settings)
    with hold_lock(any_store.engine, "training", wait=False):  # noqa: SIM117
        with pytest.raises(ConflictError), hold_lock(other_store.engine, "training", wait=False):
            pass
    with hold_lock(other_store.engine, "training", wait=True):
        pass


def test_missing_import_files_raise_an_error(tmp_path):
    import_frames(open_test_store(tmp_path), build_event_frame(("u", "a", "buy", BASE_TIME)))
    with pytest.raises(MgatError, match="missing"):
        read_stored_events(open_test_store(tmp_path, artifacts_url=str(tmp_path / "elsewhere")))
