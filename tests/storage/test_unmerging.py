"""Undoing merges in the store, and the migration that undoes those of placeholder ids."""

import pytest
import sqlalchemy as sa

import mgat_migrations
from mgat.clock import HOUR
from mgat.domain.events import Event
from mgat.errors import NotFoundError
from mgat.maintenance.backup import create_backup, restore_backup
from mgat.maintenance.erasure import erase_user
from mgat.storage import schema
from mgat.storage.database import migrate_schema
from mgat.storage.log_reader import read_tail
from mgat.storage.log_writer import append_events, merge_visitor
from mgat.storage.unmerging import unmerge_visitor
from tests.attribution.test_attribution import (
    compute_totals,
    make_click,
    make_purchase,
    record_list,
)
from tests.support.shops import read_stored_events


def get_owners(store):
    return {row.visitor_id: row.user_id for row in read_tail(store, 0).merges}


def test_unmerged_visitor_keeps_the_ids_merged_into_it(any_store):
    for user_id, visitor_id in (
        ("bob", "phone"),
        ("ann", "laptop"),
        ("ann", "bob"),
        ("bob", "tablet"),
        ("phone", "watch"),
    ):
        merge_visitor(any_store, user_id, visitor_id)
    with pytest.raises(NotFoundError, match="not merged"):
        unmerge_visitor(any_store, "carol", "bob")
    unmerge_visitor(any_store, "ann", "bob")
    expected = {"laptop": "ann", "phone": "bob", "tablet": "bob", "watch": "bob"}
    assert get_owners(any_store) == expected
    unmerge_visitor(any_store, "bob", "phone")
    assert get_owners(any_store) == {"laptop": "ann", "tablet": "bob", "watch": "phone"}


def test_training_and_deletion_follow_unmerge(any_store, tmp_path):
    append_events(any_store, [[Event("ann", "a", "buy", 1), Event("bob", "b", "buy", 2)]])
    merge_visitor(any_store, "ann", "bob")
    unmerge_visitor(any_store, "ann", "bob")
    assert [event[:2] for event in read_stored_events(any_store)] == [("ann", "a"), ("bob", "b")]
    create_backup(any_store, tmp_path / "backup")
    erase_user(any_store, "ann")
    assert [row.user_id for row in read_tail(any_store, 0).unmerges] == ["bob"]
    restore_backup(any_store, tmp_path / "backup", replace=True)
    assert [row.user_id for row in read_tail(any_store, 0).unmerges] == ["bob"]
    assert [event[:2] for event in read_stored_events(any_store)] == [("bob", "b")]


def test_unmerge_withdraws_credit_that_depended_on_the_merge(any_store):
    record_list(any_store, "cookie")
    append_events(any_store, [[make_click("a", 1, user="cookie"), make_purchase("a", HOUR)]])
    merge_visitor(any_store, "u", "cookie")
    assert compute_totals(any_store) == (1, 1, 10)
    unmerge_visitor(any_store, "u", "cookie")
    assert compute_totals(any_store) == (1, 0, 0)
    merge_visitor(any_store, "u", "cookie")
    assert compute_totals(any_store) == (1, 1, 10)


def test_migration_undoes_merges_that_involve_a_placeholder(any_store):
    rows = [
        ("earlier", "ann", 1, None),
        ("undefined", "ann", 2, None),
        ("later", "ann", 3, None),
        ("imported", "ann", 4, "an-import"),
        ("orphan", "null", 5, None),
        ("unrelated", "bob", 6, None),
    ]
    with any_store.engine.begin() as connection:
        schema.metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
        mgat_migrations.upgrade(connection, "0005")
        columns = map(sa.column, ("visitor_id", "user_id", "seq", "import_id"))
        connection.execute(sa.table("merges", *columns).insert().values(rows))
    migrate_schema(any_store.engine)
    assert get_owners(any_store) == {"earlier": "ann", "imported": "ann", "unrelated": "bob"}
    tail = read_tail(any_store, 6)
    assert {row.seq for row in tail.unmerges} == {tail.seq}
    assert {row.user_id: row.detached for row in tail.unmerges} == {
        **dict.fromkeys(["undefined", "later", "orphan"], True),
        **dict.fromkeys(["ann", "earlier", "imported", "null"], False),
    }
