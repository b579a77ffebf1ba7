"""Placeholders such as `undefined` are not treated as ids: over HTTP, in the library and in
files."""

from urllib.parse import quote

import polars as pl
import pytest

from mgat import Shop
from mgat.domain.events import Event
from mgat.domain.ids import PLACEHOLDERS
from mgat.storage.log_writer import append_events
from tests.support.processes import extract_item_ids
from tests.support.serving import start_service
from tests.support.shops import (
    copy_store,
    get_recommended_ids,
    import_frames,
    load_live_state,
    read_stored_events,
)

EXAMPLES = ["undefined", "null", "[object Object]", "NaN", " None "]


@pytest.fixture(scope="module")
def api(trained_store, tmp_path_factory):
    with start_service(
        copy_store(trained_store, tmp_path_factory.mktemp("placeholders") / "home")
    ) as api:
        yield api


@pytest.mark.parametrize("placeholder", EXAMPLES)
def test_placeholder_user_gets_anonymous_list(api, placeholder):
    expected = api.get("/lists/for-you")
    for response in (
        api.get("/lists/for-you", user=placeholder),
        api.send("POST", "/lists/for-you", {"user": placeholder}),
        api.send("POST", "/recommend", {"user": placeholder, "one_per_group": True}),
        api.get(f"/recommend/{quote(placeholder)}", one_per_group=True),
    ):
        assert response.get("user") is None
        assert extract_item_ids(response) == extract_item_ids(expected)


def test_placeholder_user_joins_no_experiment(api):
    api.send("PUT", "/placements/tested", {"kind": "for-you"})
    design = {"placement": "tested", "arms": {"a": {}, "b": {"model": "popular"}}}
    api.send("PUT", "/experiments/trial", design)
    assert api.get("/lists/tested", user="7")["arm"] in ("a", "b")
    assert api.get("/lists/tested", user="undefined").get("arm") is None


def test_placeholder_items_are_dropped_from_list_requests(api):
    assert extract_item_ids(api.get("/lists/cart", item=["1", "null"])) == extract_item_ids(
        api.get("/lists/cart", item="1")
    )
    assert api.http.get("/items/undefined/similar").status_code == 422
    assert extract_item_ids(api.send("POST", "/recommend", {"candidates": ["undefined", "1"]})) == [
        "1"
    ]
    assert extract_item_ids(api.send("POST", "/recommend", {"candidates": ["undefined"]})) == []


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/users/7/merge", {"visitor": "undefined"}),
        ("POST", "/users/null/merge", {"visitor": "cookie"}),
        ("POST", "/users/7/unmerge", {"visitor": "[object Object]"}),
        ("GET", "/users/undefined/history", None),
        ("GET", "/users/undefined/events", None),
        ("GET", "/users/undefined/lists", None),
        ("DELETE", "/users/undefined", None),
    ],
)
def test_user_routes_reject_placeholders(api, method, path, body):
    response = api.http.request(method, path, json=body, headers=api.admin_headers)
    assert response.status_code == 422
    assert "placeholder" in response.json()["detail"][0]["msg"]


def test_event_batch_stores_valid_rows_and_reports_the_others(api):
    optional_ids = {"event_id": "undefined", "order_id": "null", "list_id": "undefined"}
    event = {"user_id": "poster", "item_id": "1", "behavior": "view"} | optional_ids
    batch = [event, event | {"user_id": "undefined"}, event, event | {"item_id": "null"}]
    receipt = api.send("POST", "/events", batch)
    assert (receipt["accepted"], receipt["duplicates"]) == (2, 0)
    skipped = [(entry["index"], entry["reason"].split()[0]) for entry in receipt["skipped"]]
    assert skipped == [(1, "user_id"), (3, "item_id")]
    events = api.get("/users/poster/events")["events"]
    assert [[entry[name] for name in optional_ids] for entry in events] == [[None] * 3] * 2
    assert "skipped" not in api.send("POST", "/events", [event])


def test_item_batch_skips_placeholder_ids_and_groups(api):
    batch = [{"item_id": "undefined"}, {"item_id": "added", "group": "undefined"}]
    receipt = api.send("PUT", "/items", batch)
    assert (receipt["accepted"], [entry["index"] for entry in receipt["skipped"]]) == (1, [0])
    [item] = api.get("/items", item_id=["undefined", "added"])
    assert (item["item_id"], item["group"]) == ("added", None)


def test_library_treats_placeholders_as_missing(shop_store, tmp_path):
    shop = Shop.from_store(shop_store)
    assert shop.recommend(["undefined"]).equals(shop.recommend([None]))
    (tmp_path / "users.txt").write_text("7\nundefined\n[object Object]\n")
    shop.export(tmp_path / "lists.parquet", tmp_path / "users.txt")
    assert set(pl.read_parquet(tmp_path / "lists.parquet")["user_id"]) == {"7"}


def test_import_keeps_no_placeholder_user(store):
    user_ids = [*sorted(PLACEHOLDERS), *["real"] * 100]
    items = [f"item{index}" for index in range(len(user_ids))]
    frame = pl.DataFrame({"user_id": user_ids, "item_id": items, "behavior": "view"})
    summary, _ = import_frames(store, frame)
    assert summary.rows_kept == 100


def test_stored_placeholder_events_reach_neither_lists_nor_training(shop_store):
    expected = read_stored_events(shop_store)
    events = [Event(user_id, "undefined", "buy", 0) for user_id in ("7", "8", "9")]
    append_events(shop_store, [[*events, Event("null", "1", "buy", 0)]])
    assert read_stored_events(shop_store) == expected
    live = load_live_state(shop_store)
    assert live.event_count == 0
    assert "undefined" not in get_recommended_ids(live, ["10"], k=1000)[0]
