"""Histories, cached lists and exports after a merge is undone."""

import pytest

from mgat import Shop
from mgat_trainer.synthetic.shop import END, generate_synthetic_shop
from tests.support.serving import start_service
from tests.support.shops import MGAT_TRAINING, import_frames, open_test_store
from tests.support.training import train_store


def get_history(api, user_id):
    events = api.get(f"/users/{user_id}/history", k=1000)["events"]
    return sorted(tuple(event.values()) for event in events)


def get_state(api, user_ids):
    return [(get_history(api, user_id), api.items(user_id)) for user_id in user_ids]


def test_unmerge_restores_histories_and_lists_on_every_worker(shop_store):
    with start_service(shop_store) as api, start_service(shop_store) as other_worker:
        expected = get_state(other_worker, ["7", "8"])
        api.send("POST", "/users/7/merge", {"visitor": "8"})
        assert other_worker.items("8") == other_worker.items("7")
        api.send("POST", "/users/7/unmerge", {"visitor": "8"})
        assert get_state(other_worker, ["7", "8"]) == expected
        assert api.http.post("/users/7/unmerge", json={"visitor": "8"}).status_code == 404
        api.send("POST", "/users/9/merge", {"visitor": "8"})
        assert get_history(other_worker, "8") == get_history(other_worker, "9")


@pytest.mark.slow
def test_unmerge_separates_histories_that_the_version_holds_as_one(tmp_path):
    store = open_test_store(tmp_path, train=MGAT_TRAINING | {"epochs": 2, "sequences": "off"})
    import_frames(
        store, generate_synthetic_shop(n_users=200, n_items=80, n_views=4000, seed=1).events
    )
    train_store(store)
    event = {"user_id": "8", "item_id": "3", "behavior": "cart", "timestamp": END}
    with start_service(store) as api:
        api.send("POST", "/events", [event])
        original_histories = {user_id: get_history(api, user_id) for user_id in ("7", "8", "9")}
        for visitor_id in ("8", "9"):
            api.send("POST", "/users/7/merge", {"visitor": visitor_id})
    train_store(store)
    expected = [sorted(original_histories["7"] + original_histories["9"]), original_histories["8"]]
    with start_service(store) as api:
        assert get_history(api, "8") == sorted(
            original_histories["7"] + original_histories["8"] + original_histories["9"]
        )
        merged_list = api.items("8")
        api.send("POST", "/users/7/unmerge", {"visitor": "8"})
        assert [get_history(api, "7"), get_history(api, "8")] == expected
        assert api.items("8") != merged_list
    assert {"7", "8"} <= set(Shop.from_store(store).recommend(k=1)["user_id"])
    with start_service(store) as restarted:
        assert [get_history(restarted, "7"), get_history(restarted, "8")] == expected
        restarted.send("POST", "/users/7/unmerge", {"visitor": "9"})
        assert {
            user_id: get_history(restarted, user_id) for user_id in original_histories
        } == original_histories
        restarted.send("DELETE", "/users/8")
    with start_service(store) as restarted:
        assert {
            user_id: get_history(restarted, user_id) for user_id in original_histories
        } == original_histories | {"8": []}
