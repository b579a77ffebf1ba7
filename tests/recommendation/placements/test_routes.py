"""Placements over HTTP, on two workers, and in a file."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

from mgat import Shop
from mgat.cli.main import app
from mgat.domain.rules import KINDS, parse_placements
from mgat.errors import ConflictError, MgatError
from mgat.storage import placements
from mgat_trainer.synthetic.shop import END
from tests.support.catalogue import ITEMS
from tests.support.processes import extract_item_ids
from tests.support.serving import start_service
from tests.support.shops import copy_store, import_frames

SALE = {
    "kind": "for-you",
    "k": 4,
    "filter": {"colour": ["red"], "margin": {"min": 0.2}, "brand": {"not": ["Elm"]}},
    "fields": ["title", "colour"],
    "boost": [{"filter": {"eco": [True]}, "factor": 2.0}],
    "pin": [{"item": "nothing", "position": 1, "from": "2020-01-01T00:00:00Z"}],
}


@pytest.fixture(scope="module")
def api(merchandised_store, tmp_path_factory):
    with start_service(
        copy_store(merchandised_store, tmp_path_factory.mktemp("routes") / "home")
    ) as api:
        yield api


def send_admin_request(api, method, path, body=None):
    return api.http.request(method, path, json=body, headers=api.admin_headers)


def test_placement_change_is_visible_on_every_worker_immediately(api):
    with start_service(api.store) as other:
        assert other.http.get("/lists/sale").status_code == 404
        assert api.http.put("/placements/sale", json=SALE).status_code in (401, 403)
        assert send_admin_request(api, "PUT", "/placements/sale", SALE).json() == SALE
        assert send_admin_request(other, "GET", "/placements/sale").json() == SALE
        entries = other.get("/lists/sale", user="7")["items"]
        assert [list(entry) for entry in entries] == [
            ["item", "score", "reason", "title", "colour"]
        ] * 4
        assert [entry["title"] for entry in entries] == [
            ITEMS[entry["item"]]["title"] for entry in entries
        ]
        send_admin_request(api, "PUT", "/placements/sale", SALE | {"filter": {"colour": "blue"}})
        assert {entry["colour"] for entry in other.get("/lists/sale", k=20)["items"]} == {"blue"}
        send_admin_request(api, "DELETE", "/placements/sale")
        assert other.http.get("/lists/sale").status_code == 404
        assert send_admin_request(api, "DELETE", "/placements/sale").status_code == 404


def test_built_in_placement_can_be_overridden_and_reset(api):
    assert list(send_admin_request(api, "GET", "/placements").json()) == list(KINDS)
    send_admin_request(api, "PUT", "/placements/trending", {"kind": "trending", "k": 3})
    assert len(api.get("/lists/trending")["items"]) == 3
    send_admin_request(api, "DELETE", "/placements/trending")
    assert len(api.get("/lists/trending")["items"]) == 10


def test_cached_response_has_a_unique_list_id(api):
    first, second = (api.http.get("/lists/cart?user=8&item=5&item=6") for _ in range(2))
    assert (first.headers["x-cache"], second.headers["x-cache"]) == ("miss", "hit")
    first, second = first.json(), second.json()
    assert first.pop("list_id") != second.pop("list_id")
    assert first == second
    assert list(first) == ["user", "placement", "behavior", "model", "version", "items"]


def test_equivalent_routes_return_the_same_lists(api):
    assert extract_item_ids(api.get("/lists/for-you", user="9")) == api.items(
        "9", one_per_group=True
    )
    assert extract_item_ids(api.get("/lists/similar", item="5")) == extract_item_ids(
        api.get("/items/5/similar")
    )
    assert extract_item_ids(api.get("/lists/cart", item="5")) == extract_item_ids(
        api.get("/items/5/bought-together")
    )
    options = {name: SALE[name] for name in ("k", "filter", "fields")} | {"user": "9"}
    by_post = api.send("POST", "/recommend", options | {"one_per_group": True})["items"]
    assert by_post == api.send("POST", "/lists/for-you", options)["items"]
    assert {entry["colour"] for entry in by_post} == {"red"}
    tea = api.get("/lists/for-you", category="tea", fields="category,attributes", k=5)["items"]
    assert [entry["category"][:4] for entry in tea] == ["tea."] * 5
    assert tea[0]["attributes"] == ITEMS[tea[0]["item"]]["attributes"]


def test_item_is_available_by_default(api):
    api.send("PUT", "/items", [{"item_id": "plain"}])
    body = {"filter": {"available": True, "item_id": "plain"}, "fields": ["available", "url"]}
    [entry] = api.send("POST", "/recommend", body)["items"]
    assert (entry["item"], entry["available"], entry["url"]) == ("plain", True, None)


def test_import_affects_the_next_list(api):
    first = api.items("10")[0]
    order = {"user_id": "10", "item_id": first, "behavior": "buy", "timestamp": END + 1}
    import_frames(api.store, pl.DataFrame([order]))
    assert first not in api.items("10")
    assert "mgat_live_events 1.0" in api.http.get("/metrics").text


@pytest.mark.parametrize(
    ("rules", "expected_message"),
    [
        ({"filter": {"color": ["red"]}}, "colour, description, eco"),
        ({"fields": ["titel"]}, "title"),
        ({"boost": [{"filter": {"x'; DROP TABLE items; --": 1}, "factor": 2}]}, "No item has"),
        ({"boost": [{"filter": {}, "factor": 0}]}, "greater than 0"),
        ({"boost": [{"filter": {}, "factor": 2}] * 21}, "at most 20 boosts"),
        ({"filter": {"colour": list(range(101))}}, "at most 100 values"),
        ({"filter": {"margin": {"min": 2, "max": 1}}}, "min is above max"),
        ({"filter": {"margin": {"over": 2}}}, "over"),
        ({"pin": [{"item": "1", "position": 0}]}, "position"),
        (
            {"pin": [{"item": "1", "position": 1, "from": "2030-01-02", "until": "2030-01-01"}]},
            "before",
        ),
        ({"kind": "best"}, "buy-again"),
        ({"model": "bpr"}, "ranker"),
    ],
)
def test_invalid_placement_is_rejected_with_the_cause(api, rules, expected_message):
    for method, path in (("PUT", "/placements/bad"), ("POST", "/placements/bad/preview")):
        response = send_admin_request(api, method, path, {"kind": "for-you"} | rules)
        assert (response.status_code, expected_message in response.text) == (422, True), (
            response.text
        )
    assert send_admin_request(api, "GET", "/placements/bad").status_code == 404


def test_invalid_request_is_rejected_with_the_cause(api):
    response = api.http.post("/recommend", json={"filter": {"color": "red"}})
    assert (response.status_code, "colour" in response.text) == (422, True)
    for path, status, expected_message in (
        ("/lists/similar", 422, "needs an item"),
        ("/lists/similar?item=unheard-of", 404, "unheard-of"),
        ("/lists/home", 404, "for-you"),
        ("/lists/new?usr=7", 422, "user"),
        ("/lists/cart?" + "item=1&" * 101, 422, "100"),
    ):
        response = api.http.get(path)
        assert (response.status_code, expected_message in response.text) == (status, True), (
            response.text
        )


def test_explain_and_preview_routes_match_the_library(api):
    shop, item = (
        Shop.from_store(api.store),
        extract_item_ids(api.get("/lists/for-you", user="7"))[2],
    )
    explanation = api.get("/explain", placement="for-you", user="7", candidate=item)
    assert explanation == shop.explain(item, "7", placement="for-you")
    assert (explanation["listed"], explanation["position"]) == (True, 3)
    rules = {"kind": "recently-viewed", "k": 2}
    cost = send_admin_request(api, "POST", "/placements/recently-viewed/preview", rules).json()
    assert cost == shop.preview("recently-viewed", rules)
    assert len(api.get("/lists/recently-viewed", user="7")["items"]) > 2


def test_placement_changes_are_atomic(any_store, monkeypatch):
    monkeypatch.setattr(placements, "MAX_PLACEMENTS", 2)
    rules = {"kind": "new", "filter": {"price": {"max": 5.0}}}
    Shop.from_store(any_store).put_placements({"a": rules, "b": rules})
    with pytest.raises(ConflictError, match="At most 2"):
        placements.write_changes(any_store, parse_placements({"a": {"kind": "cart"}, "c": rules}))
    placements.write_changes(any_store, parse_placements({"b": None, "c": rules}))
    assert Shop.from_store(any_store).placements() == {kind: {"kind": kind} for kind in KINDS} | {
        "a": rules,
        "c": rules,
    }


def test_placements_round_trip_through_a_file(shop_store, tmp_path):
    def run_cli(*arguments):
        variables = {"MGAT_HOME": str(shop_store.settings.home)}
        command = ["placements", *map(str, arguments)]
        return CliRunner().invoke(app, command, env=variables, catch_exceptions=False).stdout

    shop, file = Shop.from_store(shop_store), tmp_path / "placements.json"
    shop.put_placements({"sale": SALE, "old": {"kind": "new"}})
    run_cli("export", file)
    assert "Nothing differs" in run_cli("apply", file)
    exported_placements = json.loads(run_cli("export"))
    del exported_placements["old"]
    exported_placements["sale"]["k"] = 8
    file.write_text(json.dumps(exported_placements), "utf-8-sig")
    assert "of hits" in run_cli("apply", file, "--dry-run")
    assert shop.placements()["sale"] == SALE
    assert run_cli("apply", file, "--prune") == "old: deleted\nsale: stored\n"
    assert shop.placements() == exported_placements
    file.write_text(json.dumps({"good": {"kind": "new"}, "bad": {"kind": "new", "fields": ["x"]}}))
    with pytest.raises(MgatError, match="No item has"):
        run_cli("apply", file)
    assert shop.placements() == exported_placements


@pytest.mark.parametrize(
    ("option", "limit"),
    [("exclude_items", 10_000), ("category", 100), ("brand", 100), ("item", 100), ("exclude", 100)],
)
def test_list_option_above_its_limit_is_rejected(api, option, limit):
    response = api.http.post("/lists/cart", json={option: ["view"] * (limit + 1)})
    assert (response.status_code, f"at most {limit} " in response.text) == (422, True)
