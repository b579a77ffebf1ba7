"""A home written by release 0.2.0 keeps its placements, lists, attribution and experiment."""

import time
from copy import deepcopy

import pytest

from mgat import clock
from mgat.storage import registry
from tests.support.releases import (
    assert_contains,
    move_to_postgresql,
    open_home,
    read_recording,
    start_client,
    unpack_home,
)
from tests.support.training import train_store

RECORDING = read_recording("v0_2")
RESPONSES = RECORDING["answers"]
STORED_STATE = ("/stats", "/experiments", "/placements", "/items", "/users")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """With the clock stopped at the time of the recording."""
    monkeypatch.setattr(clock, "now", lambda: RECORDING["now"])
    return unpack_home("v0_2", tmp_path / "home")


def assert_recorded_responses(store, path_prefixes):
    responses = {
        path: response for path, response in RESPONSES.items() if path.startswith(path_prefixes)
    }
    assert responses
    with start_client(store) as send:
        for path, response in responses.items():
            expected = deepcopy(response)
            if path.startswith("/lists"):
                del expected["list_id"]
            assert_contains(send(path), expected, path)


@pytest.mark.parametrize("path_prefix", [*STORED_STATE, "/recommend", "/lists"])
def test_responses_equal_the_recording(home, path_prefix):
    assert_recorded_responses(open_home(home), path_prefix)


def test_responses_equal_the_recording_on_postgresql(home, postgres):
    url = postgres.create_test_database()
    move_to_postgresql(home, url, "0005")
    store = open_home(home, database_url=url)
    assert_recorded_responses(store, "/")
    store.engine.dispose()


def test_stored_click_and_assignment_apply_to_new_orders(home, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: RECORDING["now"] + clock.HOUR)
    arm = RESPONSES["/lists/home?user=11"]["arm"]
    orders = [
        RECORDING["open_click"] | {"behavior": "buy", "order_id": "a", "price": 12.5},
        {"user_id": "11", "item_id": "99", "behavior": "buy", "order_id": "b", "price": 7.25},
    ]
    with start_client(open_home(home)) as send:
        send("/events", orders)
        stats, experiment = send("/stats?placement=sale"), send("/experiments/launch")
    assert stats["revenue"] == pytest.approx(RESPONSES["/stats?placement=sale"]["revenue"] + 12.5)
    arm_before = RESPONSES["/experiments/launch"]["arms"][arm]
    assert experiment["status"] == "running"
    assert experiment["arms"][arm]["revenue"] == pytest.approx(arm_before["revenue"] + 7.25)


def test_warm_training_keeps_the_stored_state(home, monkeypatch):
    offset = RECORDING["now"] - time.time_ns() // 1_000_000
    monkeypatch.setattr(clock, "now", lambda: time.time_ns() // 1_000_000 + offset)
    store = open_home(home)
    previous_version = registry.load_last_good(store).manifest.id
    run = train_store(store, may_warm=True)
    with start_client(store) as send:
        assert send("/recommend/10")["version"] == run.version != previous_version
    assert_recorded_responses(store, ("/stats", "/placements", "/items"))
