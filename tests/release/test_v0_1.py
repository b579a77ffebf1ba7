"""A home written by release 0.1.0 opens without data loss."""

import pytest

from mgat.storage import catalogue, imports, registry
from tests.support.releases import (
    assert_contains,
    move_to_postgresql,
    open_home,
    read_recording,
    start_client,
    unpack_home,
)
from tests.support.shops import read_stored_events
from tests.support.training import train_store

RESPONSES = read_recording("v0_1")


@pytest.fixture
def home(tmp_path):
    return unpack_home("v0_1", tmp_path / "home")


def assert_recorded_responses(store, path_fragment=""):
    responses = {path: response for path, response in RESPONSES.items() if path_fragment in path}
    assert responses
    with start_client(store) as get:
        for path, response in responses.items():
            assert_contains(get(path), response, path)


@pytest.mark.parametrize(
    "path_fragment",
    ["/history", "/items?", "/popular", "/recommend", "/similar", "/bought-together"],
)
def test_responses_equal_the_recording(home, path_fragment):
    assert_recorded_responses(open_home(home, new_item_every=0), path_fragment)


def test_retraining_keeps_every_history(home):
    store = open_home(home)
    before = registry.load_last_good(store).manifest.id
    run = train_store(store, may_warm=True)
    assert run.promoted
    with start_client(store) as get:
        assert get("/recommend/0")["version"] == run.version != before
        assert len(get("/recommend/0")["items"]) == 10
    assert_recorded_responses(store, "/history")
    users = {user for user, *_ in read_stored_events(store)}
    assert {"2", "5", "newcomer"} <= users
    assert not users & {"3", "6", "visitor-1", "visitor-2"}


def test_an_import_can_still_be_undone(home):
    store = open_home(home)
    with store.engine.connect() as connection:
        last = imports.list_imports(connection)[-1]
    n_events = len(read_stored_events(store))
    [before] = catalogue.read_listed_items(store, ["9"])
    imports.undo_import(store, last.id)
    [after] = catalogue.read_listed_items(store, ["9"])
    assert before["price"] == 999 != after["price"] > 0
    assert after | {"price": 999} == before
    assert len(read_stored_events(store)) == n_events - 1


def test_the_same_rows_migrate_on_postgresql(home, postgres):
    url = postgres.create_test_database()
    move_to_postgresql(home, url, "0001")
    store = open_home(home, database_url=url, new_item_every=0)
    assert_recorded_responses(store)
    store.engine.dispose()
