"""An experiment is rejected, or excludes requests, unless its arms produce different lists."""

import pytest

from mgat import Shop
from mgat.errors import ConflictError
from mgat.storage import registry, schema
from tests.support.serving import start_service
from tests.support.shops import republish_version

USER_COUNT = 12
MODEL_ARMS = {"a": {}, "b": {"model": "popular"}}


def send_request(api, method, path, body=None):
    return api.http.request(method, path, json=body, headers=api.admin_headers)


def start_experiment(api, placement, arms):
    api.send("PUT", f"/experiments/{placement}", {"placement": placement, "arms": arms})


def request_lists(api, placement, **options):
    """Request a list for each of `USER_COUNT` users, and return the experiment's result."""
    responses = [
        api.get(f"/lists/{placement}", user=f"user{index}", **options)
        for index in range(USER_COUNT)
    ]
    assert all(("arm" in response) != ("excluded" in response) for response in responses)
    return api.get(f"/experiments/{placement}")


def count_users(result):
    return sum(arm["users"] for arm in result["arms"].values())


def assert_all_excluded(result, reason):
    assert (result["verdict"], count_users(result)) == ("invalid", 0)
    assert result["excluded_requests"] == {reason: USER_COUNT}
    assert f"{USER_COUNT} requests were excluded" in result["conclusion"]


@pytest.mark.parametrize(
    "arms",
    [
        {"a": {}, "b": {}},
        {"a": None, "b": None},
        {"a": None, "b": {}, "c": {"k": 10}},
        {"a": {}, "b": {"model": "ranker"}},
        {"a": {}, "b": {"fatigue": False, "one_per_group": True, "behavior": "buy"}},
        {"a": {}, "b": {"exclude": ["buy"]}},
        {"a": {}, "b": {"boost": [{"filter": {"item_id": "1"}, "factor": 1}]}},
        {"a": {}, "b": {"pin": [{"item": "1", "position": 1, "until": "2020-01-01"}]}},
    ],
)
@pytest.mark.parametrize("placement", ["for-you", "cart"])
def test_equivalent_arms_are_rejected(api, placement, arms):
    response = send_request(api, "PUT", "/experiments/same", {"placement": placement, "arms": arms})
    assert (response.status_code, "the same lists" in response.text) == (422, True)


def test_arm_that_only_pins_the_current_version_is_rejected(api, placement):
    arms = {"a": {}, "b": {"version": registry.get_entry(api.store).id}}
    response = send_request(api, "PUT", "/experiments/same", {"placement": placement, "arms": arms})
    assert response.status_code == 422


@pytest.mark.parametrize(
    ("arms", "options"),
    [
        (MODEL_ARMS, {"model": "popular"}),
        ({"a": None, "b": {}}, {"model": "popular"}),
        ({"a": {}, "b": {"k": 2}}, {"k": 3}),
        ({"a": {}, "b": {"exclude": ["view"]}}, {"exclude": "all"}),
        ({"a": {}, "b": {"fields": ["price"]}}, {"fields": "price"}),
    ],
)
def test_calls_that_override_the_arms_are_excluded(api, placement, arms, options):
    start_experiment(api, placement, arms)
    assert_all_excluded(request_lists(api, placement, **options), "call_override")
    result = request_lists(api, placement)
    assert (result["verdict"], count_users(result)) == ("too early", USER_COUNT)
    assert "overrode the arms" in result["conclusion"]
    stopped = api.send("POST", f"/experiments/{placement}/stop")
    assert stopped["excluded_requests"] == {"call_override": USER_COUNT}


def test_calls_that_keep_the_difference_are_counted(api, placement):
    start_experiment(api, placement, MODEL_ARMS)
    result = request_lists(api, placement, k=3, exclude="view", fields="price", offset=3)
    assert (count_users(result), result["excluded_requests"]) == (USER_COUNT, {})


def test_an_edit_that_makes_the_arms_identical_excludes_requests(api, placement):
    start_experiment(api, placement, MODEL_ARMS)
    api.send("PUT", f"/placements/{placement}", {"kind": "for-you", "model": "popular"})
    assert_all_excluded(request_lists(api, placement), "identical_arms")


def test_a_damaged_pinned_version_excludes_every_arm(shop_store):
    pinned = republish_version(shop_store, registry.load_last_good(shop_store), "never")
    with start_service(shop_store) as api:
        start_experiment(api, "for-you", {"a": {}, "b": {"version": pinned}})
    (shop_store.artifacts.fetch_directory(f"versions/{pinned}") / "report.json").write_text(
        "damaged"
    )
    with start_service(shop_store) as api:
        assert_all_excluded(request_lists(api, "for-you"), "version_unavailable")


def test_a_version_without_the_model_of_an_arm_excludes_requests(shop_store):
    with start_service(shop_store) as api:
        start_experiment(api, "for-you", {"a": None, "b": {"model": "history"}})
    version = registry.load_last_good(shop_store)
    models = [name for name in version.manifest.models if name != "history"]
    republish_version(shop_store, version.with_updates(models=models))
    with start_service(shop_store) as api:
        assert_all_excluded(request_lists(api, "for-you"), "model_unavailable")


def test_the_placement_cannot_be_deleted_or_change_kind(api, placement):
    start_experiment(api, placement, {"a": {}, "b": {"kind": "trending", "model": None}})
    assert send_request(api, "DELETE", f"/placements/{placement}").status_code == 409
    assert send_request(api, "PUT", f"/placements/{placement}", {"kind": "new"}).status_code == 409
    with pytest.raises(ConflictError, match="Stop the experiment first"):
        Shop.from_store(api.store).put_placements({placement: None})
    api.send("POST", f"/experiments/{placement}/stop", {"winner": "b"})
    assert api.get(f"/placements/{placement}")["kind"] == "trending"
    api.send("DELETE", f"/placements/{placement}")


def test_an_experiment_stored_without_its_placement_is_invalid(api, placement):
    start_experiment(api, placement, MODEL_ARMS)
    with api.store.engine.begin() as connection:
        connection.execute(schema.placements.delete().where(schema.placements.c.name == placement))
    result = api.get(f"/experiments/{placement}")
    assert (result["verdict"], "was deleted" in result["conclusion"]) == ("invalid", True)
