"""Backups, and database restores under a running worker."""

import shutil
import sqlite3
from contextlib import closing

import polars as pl
import pytest

from mgat.domain.events import Event
from mgat.errors import ConflictError, MgatError
from mgat.maintenance.backup import create_backup, restore_backup
from mgat.maintenance.erasure import erase_user
from mgat.storage import catalogue, registry
from mgat.storage.log_writer import append_events, merge_visitor
from tests.support.processes import run_mgat, wait_until
from tests.support.serving import start_service
from tests.support.shops import (
    find_files_containing,
    get_recommended_ids,
    import_frames,
    load_live_state,
    open_test_store,
    read_stored_events,
)

TIMESTAMP = 1_700_000_000_000


def build_views(*users):
    return pl.DataFrame(
        {"user_id": users, "item_id": "a", "behavior": "view", "timestamp": TIMESTAMP}
    )


def read_user_ids(store):
    return {user for user, *_ in read_stored_events(store)}


def post_purchase(api, user, item):
    api.send("POST", "/events", [{"user_id": user, "item_id": item, "behavior": "buy"}])


@pytest.fixture
def dump_database(any_shop, tmp_path, request):
    """A function that dumps the database with its native tools and returns a restore function."""
    url = any_shop.engine.url

    def dump_postgres():
        server = request.getfixturevalue("postgres")
        address = ["-h", url.host, "-p", url.port, "-U", url.username, "-d", url.database]
        server.run("pg_dump", *address, "--format=custom", "--file=dump")
        return lambda: server.run("pg_restore", *address, "--clean", "dump")

    def dump_sqlite():
        with closing(sqlite3.connect(url.database)) as connection:
            connection.execute(f"VACUUM INTO '{tmp_path}/dump.db'")

        def restore_sqlite():
            for file in any_shop.settings.home.glob("mgat.db-*"):
                file.unlink()
            (tmp_path / "dump.db").rename(url.database)

        return restore_sqlite

    return dump_sqlite if any_shop.engine.name == "sqlite" else dump_postgres


@pytest.mark.parametrize("is_log_longer", [False, True])
def test_a_worker_reloads_after_a_dump_is_restored(
    any_shop, dump_database, is_log_longer, monkeypatch
):
    monkeypatch.setattr("mgat_service.lists.state_synchronizer.POLL_INTERVAL_SECONDS", 600)
    with start_service(any_shop) as api:
        first, second = api.items("1")[:2]
        post_purchase(api, "2", first)
        restore_dump = dump_database()
        post_purchase(api, "1", first)
        api.send("DELETE", "/users/2")
        assert first not in api.items("1")
        restore_dump()
        if is_log_longer:  # The log passes its previous length before the worker polls.
            append_events(any_shop, [[Event("other", "1", "view", TIMESTAMP)] * 20])
        post_purchase(api, "1", second)
        assert api.items("1") == get_recommended_ids(load_live_state(any_shop), ["1"])[0]
        assert {first, second} & set(api.items("1")) == {first}
        assert api.get("/users/2/history")["total"] == 0
        api.send("DELETE", "/users/3")
        assert api.items("3") == api.items("nobody")
        assert api.get("/health/ready")["status"] == "ready"
    assert {"1", "2", "3"} & read_user_ids(any_shop) == {"1"}


def test_log_sequence_numbers_are_not_reused_after_a_restore(any_shop, dump_database):
    """Cache keys contain sequence numbers, and Redis entries survive a restore."""

    def append_and_get_sequence():
        append_events(any_shop, [[Event("1", "1", "view", TIMESTAMP)]])
        return load_live_state(any_shop).seq

    restore_dump = dump_database()
    discarded_sequence = append_and_get_sequence()
    restore_dump()
    assert append_and_get_sequence() > discarded_sequence


@pytest.mark.parametrize("older", ["mgat.db", "artifacts"])
def test_a_deletion_between_copies_of_the_database_and_the_artifacts(store, tmp_path, older):
    import_frames(store, build_views("private-person", "u"))
    store.engine.dispose()
    shutil.copytree(store.settings.home, tmp_path / "before")
    erase_user(store, "private-person")
    store.engine.dispose()
    (store.settings.home / older).rename(tmp_path / "discarded")
    (tmp_path / "before" / older).rename(store.settings.home / older)
    import_frames(store, build_views("v"))
    assert read_user_ids(store) == {"u", "v"}
    assert find_files_containing("private-", store.settings.home) == []


def test_a_restore_undoes_everything_but_deletions(any_shop, tmp_path):
    import_frames(any_shop, build_views("private-person"))
    append_events(
        any_shop,
        [[Event("private-cookie", "1", "view", TIMESTAMP), Event("u", "1", "buy", TIMESTAMP)]],
    )
    merge_visitor(any_shop, "private-person", "private-cookie")
    create_backup(any_shop, tmp_path / "backup")
    events = [event for event in read_stored_events(any_shop) if event[0] != "private-person"]
    with start_service(any_shop) as api:
        before = api.items("1")
        api.send("PUT", "/items", [{"item_id": before[0], "available": False}])
        import_frames(any_shop, build_views("private-latecomer"))
        api.send("DELETE", "/users/private-person")
        with pytest.raises(ConflictError, match="--replace"):
            restore_backup(any_shop, tmp_path / "backup", replace=False)
        assert before[0] not in api.items("1")
        restore_backup(any_shop, tmp_path / "backup", replace=True)
        assert api.items("1") == before
        assert api.get("/users/private-cookie/events")["events"] == []
    assert read_stored_events(any_shop) == events
    wait_until(lambda: not find_files_containing("private-", any_shop.settings.home), 10)


def test_the_commands_move_a_shop_to_postgresql_and_s3(shop_store, tmp_path, postgres, s3):
    s3.put("restored")
    target_settings = {
        "database_url": postgres.create_test_database(),
        "artifacts_url": "s3://restored/mgat",
    }
    variables = {f"MGAT_{name.upper()}": value for name, value in target_settings.items()}
    catalogue.put_items(shop_store, [{"item_id": "1", "attributes": {"sizes": ["S", "M"]}}])
    (shop_store.settings.home / "mgat.toml").write_text("port = 1")
    run_mgat(shop_store.settings.home, "backup", tmp_path / "backup")
    assert (
        "saved-settings"
        in run_mgat(tmp_path / "a", "restore", tmp_path / "backup", **variables).stdout
    )
    migrated_store = open_test_store(tmp_path / "b", **target_settings)
    assert read_stored_events(migrated_store) == read_stored_events(shop_store)
    assert registry.read_report(migrated_store) == registry.read_report(shop_store)
    assert get_recommended_ids(load_live_state(migrated_store), ["1", "2"]) == get_recommended_ids(
        load_live_state(shop_store), ["1", "2"]
    )
    assert catalogue.read_listed_items(migrated_store, ["1"]) == catalogue.read_listed_items(
        shop_store, ["1"]
    )

    create_backup(migrated_store, tmp_path / "second")
    erase_user(migrated_store, "1")
    recovered_store = open_test_store(
        tmp_path / "c", artifacts_url=target_settings["artifacts_url"]
    )
    restore_backup(recovered_store, tmp_path / "second", replace=False)
    assert {"1", "2"} & read_user_ids(recovered_store) == {"2"}


@pytest.mark.parametrize("damaged", ["mgat.db", "events-*.parquet", "mgat.items.npy"])
def test_a_damaged_backup_is_refused_and_changes_nothing(trained_store, store, tmp_path, damaged):
    create_backup(trained_store, tmp_path / "backup")
    with pytest.raises(ConflictError, match="not empty"):
        create_backup(trained_store, tmp_path / "backup")
    next((tmp_path / "backup").rglob(damaged)).write_bytes(b"half of it" * 100)
    import_frames(store, build_views("u"))
    with pytest.raises(MgatError, match=r"damaged|checksum"):
        restore_backup(store, tmp_path / "backup", replace=True)
    assert read_user_ids(store) == {"u"}
