"""Attribution and experiments end to end over HTTP."""

import polars as pl
import pytest

from mgat import clock
from mgat.storage import registry
from tests.support.processes import extract_item_ids
from tests.support.serving import start_service
from tests.support.shops import import_frames, open_test_store, republish_version

ARMS = {"control": None, "short": {"k": 2}}


def post_event(api, user, item, behavior, **fields):
    api.send(
        "POST", "/events", [{"user_id": user, "item_id": item, "behavior": behavior, **fields}]
    )


def get_status_code(api, method, path, body=None):
    return api.http.request(method, path, json=body, headers=api.admin_headers).status_code


def start_experiment(api, placement, arms=ARMS):
    return api.send("PUT", f"/experiments/{placement}", {"placement": placement, "arms": arms})


def get_arm(api, placement, user):
    return api.get(f"/lists/{placement}", user=user)["arm"]


def find_user_in_arm(api, placement, arm, prefix):
    users = (f"{prefix}{placement}-{number}" for number in range(99))
    return next(user for user in users if get_arm(api, placement, user) == arm)


def test_lists_clicks_and_orders_appear_in_stats_and_user_lists(api, placement):
    first, second, _ = (api.get(f"/lists/{placement}", user="7", offset=n) for n in (0, 0, 4))
    api.get(f"/lists/{placement}")
    item = extract_item_ids(second)[1]
    post_event(api, "7", item, "click", list_id=second["list_id"])
    post_event(api, "7", item, "buy", price=4.5, quantity=2)
    stats = api.get("/stats", placement=placement)
    assert [stats[name] for name in ("lists", "clicks", "orders", "revenue")] == [4, 1, 1, 9]
    assert [position["shown"] for position in stats["positions"]] == [3] * 4 + [1] * 4
    assert api.get("/stats")["placements"][placement]["revenue"] == 9
    page = api.get("/users/7/lists", limit=1)
    assert (page["lists"][0]["list_id"], page["lists"][0]["items"]) == (
        first["list_id"],
        extract_item_ids(first),
    )
    assert len(api.get("/users/7/lists", after=page["next"])["lists"]) == 2
    assert api.http.get("/users/7/lists").status_code == 403
    api.get(f"/lists/{placement}", user="7")  # Still in memory when the user is deleted.
    api.send("DELETE", "/users/7")
    assert api.get("/users/7/lists")["lists"] == []
    assert api.get("/stats", placement=placement)["lists"] == 5
    assert get_status_code(api, "GET", "/stats?placement=misspelt") == 404


def test_a_worker_writes_its_lists_before_it_stops(api, placement):
    with start_service(api.store) as other_worker:
        other_worker.get(f"/lists/{placement}")
    assert api.get("/stats", placement=placement)["lists"] == 1


def test_a_user_keeps_their_arm_on_every_worker_and_after_login(api, placement):
    start_experiment(api, placement)
    responses = {f"v{n}": api.get(f"/lists/{placement}", user=f"v{n}") for n in range(24)}
    assert {(response["arm"], len(response["items"])) for response in responses.values()} == {
        ("control", 0),
        ("short", 2),
    }
    assert "arm" not in api.get(f"/lists/{placement}")
    with start_service(api.store) as other_worker:
        for number, (visitor, response) in enumerate(responses.items()):
            other_worker.send("POST", f"/users/login{number}/merge", {"visitor": visitor})
            assert get_arm(other_worker, placement, f"login{number}") == response["arm"]
    user, visitor = (
        find_user_in_arm(api, placement, "short", "known"),
        find_user_in_arm(api, placement, "control", "phone"),
    )
    before = api.get(f"/experiments/{placement}")["arms"]
    api.send("POST", f"/users/{user}/merge", {"visitor": visitor})
    assert get_arm(api, placement, visitor) == get_arm(api, placement, user) == "short"
    after = api.get(f"/experiments/{placement}")["arms"]
    assert [after[arm]["users"] - before[arm]["users"] for arm in ARMS] == [-1, 0]
    assert api.get(f"/users/{visitor}/lists")["arms"] == {placement: "short"}


def test_result_counts_orders_after_exposure_and_is_frozen_on_stop(api, placement):
    assert start_experiment(api, placement)["verdict"] == "too early"
    post_event(api, f"b{placement}-0", "1", "buy", price=500)  # Before the first exposure.
    holdout_user, treatment_user = (
        find_user_in_arm(api, placement, "control", "b"),
        find_user_in_arm(api, placement, "short", "c"),
    )
    post_event(api, "never-exposed", "1", "buy", price=99)
    for _ in range(2):
        post_event(api, holdout_user, "1", "buy", price=10, quantity=3, order_id="o1")
    post_event(api, holdout_user, "1", "buy", quantity=-1, order_id="o1")
    line = {"user_id": treatment_user, "item_id": "2", "behavior": "buy", "price": 30}
    import_frames(
        api.store,
        pl.DataFrame([line | {"timestamp": clock.now() + ms} for ms in (-99 * clock.DAY, 1000)]),
    )
    result = api.get(f"/experiments/{placement}")
    assert [(arm["buyers"], arm["revenue"]) for arm in result["arms"].values()] == [
        (1, 20),
        (1, 30),
    ]
    lift = result["lift"]["short"]["revenue"]
    assert lift["low"] < 0 < lift["high"]
    assert "more users are needed" in result["conclusion"]
    assert (
        get_status_code(api, "POST", f"/experiments/{placement}/stop", {"winner": "control"}) == 409
    )
    stopped = api.send("POST", f"/experiments/{placement}/stop")
    assert (stopped["status"], stopped["arms"]) == ("stopped", result["arms"])
    post_event(api, holdout_user, "3", "buy", price=1000)
    assert len(api.get(f"/lists/{placement}", user=holdout_user)["items"]) == 4
    assert api.get(f"/experiments/{placement}") == stopped == api.get("/experiments")[0]
    assert (
        api.send("POST", f"/experiments/{placement}/stop", {"winner": "short"})["winner"] == "short"
    )
    assert api.get(f"/placements/{placement}") == {"kind": "for-you", "model": "mgat", "k": 2}
    api.send("DELETE", f"/experiments/{placement}")
    assert get_status_code(api, "GET", f"/experiments/{placement}") == 404


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        ({"a": {}}, 422),
        ({"a": {}, "b": {"colour": None}}, 422),
        ({"a": {}, "b": {"k": 0}}, 422),
        ({"a": {}, "b": {"model": "oracle"}}, 422),
        ({"a": {}, "b": {"filter": {"smell": ["sweet"]}}}, 422),
        ({"a": {}, "b": {"version": 7}}, 422),
        ({"a": {}, "b": {"version": "../gone"}}, 404),
    ],
)
def test_invalid_experiment_is_rejected(api, arms, expected):
    assert (
        get_status_code(api, "PUT", "/experiments/bad", {"placement": "new", "arms": arms})
        == expected
    )
    assert get_status_code(api, "GET", "/experiments/bad") == 404


def test_a_placement_has_one_experiment_whose_arms_cannot_change(api, placement):
    design = {"placement": placement, "arms": ARMS}
    assert api.http.put(f"/experiments/{placement}", json=design).status_code == 403
    assert (
        start_experiment(api, placement)["started_at"]
        == start_experiment(api, placement)["started_at"]
    )
    assert get_status_code(api, "PUT", "/experiments/second", design) == 409
    assert (
        get_status_code(
            api, "PUT", f"/experiments/{placement}", design | {"arms": {"a": {}, "b": {}}}
        )
        == 409
    )
    assert (
        get_status_code(api, "PUT", "/experiments/second", design | {"placement": "nowhere"}) == 404
    )


def test_an_arm_serves_its_version_which_is_not_pruned_and_can_win(any_shop):
    settings, version = any_shop.settings, registry.load_last_good(any_shop)
    pruning_store = open_test_store(
        settings.home, database_url=settings.database_url, keep_versions=1
    )
    pinned, unpinned, _ = (republish_version(any_shop, version, "never") for _ in range(3))
    with start_service(any_shop) as api:
        start_experiment(api, "for-you", {"now": {}, "next": {"version": pinned}})
        assert registry.prune_versions(pruning_store) == [unpinned]
        users = {arm: find_user_in_arm(api, "for-you", arm, "u") for arm in ("now", "next")}
        responses = [api.get("/lists/for-you", user=user) for user in users.values()]
        assert [response["version"] for response in responses] == [version.manifest.id, pinned]
        post_event(api, users["next"], extract_item_ids(responses[1])[0], "buy", price=3)
        assert extract_item_ids(responses[1])[0] not in extract_item_ids(
            api.get("/lists/for-you", user=users["next"])
        )
        api.send("POST", f"/users/{users['next']}/merge", {"visitor": users["now"]})
        assert get_arm(api, "for-you", users["now"]) in users
        result = api.send("POST", "/experiments/for-you/stop", {"winner": "next"})
        assert sum(arm["revenue"] for arm in result["arms"].values()) == 3
    assert registry.get_entry(any_shop).id == pinned
