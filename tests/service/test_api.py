"""The API over real HTTP, with two workers that share Redis."""

import shutil
from urllib.parse import quote

import httpx
import polars as pl
import pytest
import redis

from mgat.storage import registry
from tests.support.processes import Redis, Service, extract_item_ids, run_mgat, wait_until
from tests.support.shops import (
    SHOP,
    copy_store,
    get_interacted_items,
    get_recommended_ids,
    load_live_state,
    skip_unless_installed,
)

UNUSUAL_IDS = [
    "007",
    "N.A.",
    "a/b",
    "é ü",
    "1515915625519429853",
    "a,b",
    "50%+?#&=",
    "'; DROP TABLE events; --",
]


@pytest.fixture(scope="module")
def api(trained_store, tmp_path_factory):
    skip_unless_installed(shutil.which("redis-server"), "Redis")
    store = copy_store(trained_store, tmp_path_factory.mktemp("api") / "home")
    with (
        Redis() as cache,
        Service(store.settings.home, "--workers", 2, MGAT_REDIS_URL=cache.url) as service,
    ):
        # A new connection for each request, so that both workers get some.
        service.http.headers["Connection"] = "close"
        wait_until(lambda: service.log().count("startup complete") == 2)
        service.store, service.redis = store, redis.from_url(cache.url)
        yield service


def make_event(user, item, behavior="cart", **fields):
    return {"user_id": user, "item_id": item, "behavior": behavior, **fields}


def get_cached_items(api, user, **parameters):
    """Request the list until it is a cache hit, and return its item ids."""
    wait_until(
        lambda: api.http.get(f"/recommend/{user}", params=parameters).headers["x-cache"] == "hit"
    )
    return api.items(user, **parameters)


def test_list_response_shape_and_report(api):
    response = api.get("/recommend/42", behavior="purchase", model="", exclude="", min_price="")
    assert list(response) == ["user", "behavior", "model", "version", "items"]
    assert (response["user"], response["behavior"], response["model"]) == ("42", "buy", "ranker")
    assert [list(entry) for entry in response["items"]] == [["item", "score", "reason"]] * 10
    assert api.get("/recommend/42", behavior="pv")["model"] == "mgat"
    assert (
        api.get("/eval/report")
        == api.get("/eval/report", version=response["version"])
        == registry.read_report(api.store)
    )
    assert api.items("nobody") == extract_item_ids(api.get("/popular"))


@pytest.mark.parametrize("model", ["ranker", "mgat"])
def test_http_and_export_give_the_same_lists(api, tmp_path, model):
    api.send("POST", "/events", [make_event("1", "5"), make_event("newcomer", "6")])
    run_mgat(
        api.store.settings.home, "export", tmp_path / "out.parquet", "-k", 20, "--model", model
    )
    exported = pl.read_parquet(tmp_path / "out.parquet")
    for user in [*map(str, range(20)), "newcomer"]:
        rows = exported.filter(user_id=user)
        assert rows["rank"].to_list() == list(range(1, 21))
        assert rows["item_id"].to_list() == api.items(user, k=20, model=model)
        assert (
            rows["item_id"].to_list()
            == get_recommended_ids(load_live_state(api.store), [user], k=20, model=model)[0]
        )


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ("k=0", "1 to 1000"),
        ("k=1001", "1 to 1000"),
        ("k=ten", "1 to 1000"),
        ("offset=-1", "0 to"),
        ("behavior=share", "view, fav, cart, buy"),
        ("model=bpr", "ranker, blend, mgat"),
        ("exclude=everything", "all, none"),
        ("diversity=2", "0 to 1"),
        ("min_price=nan", "finite"),
        ("behavior=view&model=ranker", "mgat, history"),
    ],
)
def test_a_bad_parameter_lists_what_is_allowed(api, query, expected_message):
    response = api.http.get(f"/recommend/42?{query}")
    assert response.status_code == 422
    assert expected_message in response.text


def test_event_changes_the_next_response_on_every_worker(api):
    for _ in range(8):
        first = get_cached_items(api, "50")[0]
        api.send("POST", "/events", [make_event("50", first, "Order Completed")])
        assert all(first not in api.items("50") for _ in range(4))
    assert all(0 < api.redis.ttl(key) <= 600 for key in api.redis.scan_iter())


@pytest.mark.parametrize("user", ["51", "nobody"])
def test_a_sold_out_item_leaves_cached_lists_at_once(api, user):
    before = get_cached_items(api, user)
    [entry] = api.get("/items", item_id=before[0])
    api.send("PUT", "/items", [{"item_id": before[0], "available": False}])
    assert all(before[0] not in api.items(user) for _ in range(4))
    api.send("PUT", "/items", [{"item_id": before[0], "available": True}])
    assert api.items(user) == before
    assert api.get("/items", item_id=before[0]) == [entry]


def test_query_filters_restrict_the_list(api):
    expected = SHOP.items.filter(
        "available", pl.col("category").is_in(["tea", "toys"]), pl.col("price").is_between(10, 30)
    )
    for category in ("tea,toys", ["tea", "toys"]):
        assert set(
            api.items("52", k=1000, category=category, min_price=10, max_price=30, exclude="none")
        ) == set(expected["item_id"])
    assert api.items("52", brand="unheard-of") == []
    excluded_ids = ",".join(map(str, range(10, 5010)))
    assert {int(item) for item in api.items("52", exclude_items=excluded_ids, k=50)} <= set(
        range(10)
    )


@pytest.mark.parametrize("name", UNUSUAL_IDS)
def test_unusual_ids_round_trip(api, name):
    api.send("POST", "/events", [make_event(name, name), make_event("a second user", name)])
    path = quote(name, safe="")
    response = api.get(f"/recommend/{path}", model="history")
    assert (response["user"], response["items"][0]["item"]) == (name, name)
    assert name not in api.items(path, model="history", exclude_items=name)
    assert api.get(f"/items/{path}/similar")["item"] == name
    assert api.get(f"/users/{path}/history")["events"][0]["item_id"] == name


def test_events_are_idempotent_and_a_bad_batch_stores_nothing(api):
    batch = [
        make_event(9001, 5, event_id="a"),
        make_event("9001", "6", "share", event_id="b", timestamp="2025-12-31T10:00:00+02:00"),
    ]
    for invalid_fields in (
        {"timestamp": "2999-01-01"},
        {"user_id": ""},
        {"item_id": 1.5},
        {"user_id": "a\0"},
        {"timestmap": 1},
    ):
        response = api.http.post("/events", json=[*batch, make_event("9001", "7") | invalid_fields])
        assert (response.status_code, response.json()["detail"][0]["loc"]) == (
            422,
            ["body", 2, *invalid_fields],
        )
    assert api.send("POST", "/events", batch) == {
        "accepted": 2,
        "duplicates": 0,
        "undeclared_behaviors": ["share"],
    }
    assert api.send("POST", "/events", batch)["duplicates"] == 2


def test_oversized_requests_are_rejected(api):
    assert api.http.post("/events", json=[make_event("u", "i")] * 10_001).status_code == 422
    assert (
        api.http.post(
            "/recommend", json={"events": [{"item_id": "1", "behavior": "view"}] * 1001}
        ).status_code
        == 422
    )
    assert api.http.get("/recommend/" + "u" * 257).status_code == 422
    for content in (b" " * (9 << 20), iter([b" " * (1 << 20)] * 9)):
        with httpx.Client(headers=api.http.headers, trust_env=False) as client:
            assert client.post(f"{api.url}/events", content=content).status_code == 413


def test_anonymous_session_is_personalized_and_merged_at_login(api):
    tea = SHOP.items.filter("available", category="tea")["item_id"].to_list()
    session_events = [{"item_id": item, "behavior": "view"} for item in tea[:4]]
    item_ids = extract_item_ids(
        api.send("POST", "/recommend", {"events": session_events, "exclude": "all", "k": 5})
    )
    assert len(set(item_ids) & set(tea[4:])) >= 3
    new_item = next(
        item
        for item in tea
        if item not in get_cached_items(api, "53") and item not in get_interacted_items("53")
    )
    api.send("POST", "/events", [make_event("cookie", new_item)])
    api.send("POST", "/users/53/merge", {"visitor": "cookie"})
    assert new_item in api.items("53")
    assert api.http.post("/users/54/merge", json={"visitor": "cookie"}).status_code == 409


def test_candidates_are_ranked_like_the_users_recommendations(api):
    expected_ids = api.items("55", k=12)
    response = api.send(
        "POST",
        "/recommend",
        {"user": "55", "candidates": ["unheard-of", *reversed(expected_ids), expected_ids[0]]},
    )
    assert extract_item_ids(response) == [*expected_ids, "unheard-of"]


def test_similar_and_bought_together(api):
    category = dict(SHOP.items.select("item_id", "category").iter_rows())
    item = api.items("nobody")[0]
    similar = extract_item_ids(api.get(f"/items/{item}/similar"))
    assert item not in similar
    assert sum(category[item_id] == category[item] for item_id in similar) >= 7
    purchases = SHOP.events.filter(behavior="buy")
    co_purchased_ids = set(
        purchases.join(purchases.filter(item_id=item), "user_id", "semi")["item_id"]
    )
    together = api.get(f"/items/{item}/bought-together")["items"]
    assert sum(entry["item"] in co_purchased_ids for entry in together) >= 7
    assert all(
        entry["item"] in co_purchased_ids
        for entry in together
        if entry["reason"] == "bought_together"
    )
    api.send("PUT", "/items", [{"item_id": "new-kettle", "category": "kitchen"}])
    assert {
        category.get(item_id) for item_id in extract_item_ids(api.get("/items/new-kettle/similar"))
    } == {"kitchen"}
    assert api.http.get("/items/unheard-of/similar").status_code == 404


def test_deleted_user_is_immediately_unknown(api):
    assert get_cached_items(api, "56") != api.items("nobody")
    api.send("DELETE", "/users/56")
    assert all(api.items("56") == api.items("nobody") for _ in range(4))
    assert api.get("/users/56/history")["total"] == 0
    assert "56" not in pl.read_parquet(api.store.artifacts.root / "imports/*/*.parquet")["user_id"]


def test_missing_resources_return_404(api):
    for method, path in (
        ("GET", "/jobs/missing-id"),
        ("GET", "/eval/report?version=missing-id"),
        ("POST", "/versions/missing-id/promote"),
    ):
        response = api.http.request(method, path, headers=api.admin_headers)
        assert response.status_code == 404
        assert "missing-id" in response.json()["detail"]  # An unknown route is a 404 too.


def test_metrics_sum_over_workers_and_logs_omit_user_ids(api):
    def read_metric(name):
        lines = api.http.get("/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    before = read_metric("mgat_answers_total"), read_metric("mgat_fallback_answers_total")
    for user in ["57", "secret-unknown-user"] * 10:
        response = api.http.get(f"/recommend/{user}", headers={"X-Request-Id": "trace-1"})
    assert (read_metric("mgat_answers_total"), read_metric("mgat_fallback_answers_total")) == (
        before[0] + 20,
        before[1] + 10,
    )
    assert read_metric("mgat_cache_hits_total") > 0
    assert read_metric("mgat_model_age_seconds") > 0
    assert response.headers["x-request-id"] == "trace-1"
    wait_until(
        lambda: '"request_id":"trace-1","method":"GET","route":"/recommend/{user}"' in api.log()
    )
    assert "secret-unknown-user" not in api.log()
