"""Cached lists are never stale, and an edit invalidates only the lists that it can affect."""

from contextlib import suppress

import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa

from mgat import clock
from mgat.domain.events import Event
from mgat.domain.filters import Filter
from mgat.domain.options import Query
from mgat.domain.rules import KINDS, parse_placements
from mgat.errors import ConflictError
from mgat.recommendation.serving.cache_keys import CacheKeyBuilder, validate_cache_entry
from mgat.recommendation.serving.requests import ListRequest, build_plan
from mgat.storage import imports, placements
from mgat.storage.catalogue import delete_item, put_items
from mgat.storage.log_reader import read_head, read_tail
from mgat.storage.log_writer import append_events, delete_user, merge_visitor
from mgat_service.lists.compute import compute_lists
from tests.support.catalogue import COLOURS, ITEMS, get_placement_item_ids
from tests.support.shops import copy_store, import_frames, load_live_state

USERS = ["1", "2", "3", "a", "b"]
NEW_ITEM_IDS = ["n1", "n2", "n3"]
RULES = {
    "ruled": {
        "kind": "for-you",
        "filter": {"colour": {"not": "red"}, "price": {"max": 60}},
        "boost": [{"filter": {"eco": True}, "factor": 3}],
        "pin": [{"item": "n1", "position": 2}, {"item": "17", "position": 4}],
        "fields": ["title", "price"],
    },
    "diverse": {"kind": "for-you", "model": "mgat", "diversity": 0.5},
    "alike": {"kind": "similar", "filter": {"colour": {"same": True}}},
}
REQUESTS = [
    *(
        ListRequest(
            Query(k=0), user, ("5", "n2") * (name in ("similar", "cart", "alike")), (), name
        )
        for name in (*KINDS, *RULES)
        for user in (*USERS[::2], None)
    ),
    *(ListRequest(Query(model=model), user) for model in ("ranker", "mgat") for user in USERS),
    ListRequest(Query(filter=Filter(("tea",), max_price=30)), "2"),
    ListRequest(Query(candidates=("5", "17", *NEW_ITEM_IDS)), "b"),
    ListRequest(Query(kind="similar", scenario="together"), None, ("5",)),
]


class Worker:
    def __init__(self, store, cache):
        self.store, self.cache, self.live = store, cache, load_live_state(store)

    def serve_requests(self, requests):
        """Return each request's recomputed body, and its cached body if there is a valid one."""
        live = self.live
        live.apply_tail(read_tail(self.store, live.seq))
        live.apply_pending_imports()
        live.trends.refresh_ranking(force=True)
        plans = [build_plan(live, request) for request in requests]
        keys, computed = (
            list(map(CacheKeyBuilder(live).build_key, plans)),
            compute_lists(live, plans),
        )
        cached = [
            key in self.cache and validate_cache_entry(live.catalogue, self.cache[key])
            for key in keys
        ]
        for key, result, hit in zip(keys, computed, cached, strict=True):
            if not hit:
                self.cache[key] = result.validator + result.body
        return [result.body for result in computed], cached


def apply_random_change(store, rng, listed_items):
    def choose_value(*values):
        return values[rng.integers(len(values))]

    item = choose_value(
        choose_value(*listed_items),
        choose_value(*listed_items),
        choose_value(*ITEMS),
        choose_value(*NEW_ITEM_IDS),
        "5",
        "17",
    )
    user, action = choose_value(*USERS), rng.random()
    if action < 0.6:
        edit = choose_value(
            {"available": False},
            {"available": choose_value(True, False)},
            {"price": choose_value(1, 29, 500)},
            {"title": choose_value("tea pot", "toy car")},
            {"category": choose_value("tea.modern", "toys.classic")},
            {"brand": choose_value("Elm", "Rowan")},
            {
                "group": choose_value(
                    None,
                    ITEMS[choose_value(*ITEMS)]["group"],
                    ITEMS.get(choose_value(*listed_items), {}).get("group"),
                )
            },
            {"attributes": {"colour": choose_value(*COLOURS)}},
            {"attributes": {"eco": choose_value(True, None)}},
        )
        put_items(store, [{"item_id": item, **edit}])
    elif action < 0.75:
        append_events(
            store, [[Event(user, item, choose_value("view", "cart", "buy"), clock.now() + 1)]]
        )
    elif action < 0.8:
        row = {"user_id": user, "item_id": item, "behavior": "buy", "timestamp": clock.now() + 1}
        import_frames(store, pl.DataFrame([row]))
    elif action < 0.84:
        with store.engine.connect() as connection:
            later_imports = imports.list_imports(connection)[1:]
        if later_imports:
            imports.undo_import(store, choose_value(*later_imports).id)
    elif action < 0.89:
        with suppress(ConflictError):
            merge_visitor(store, user, choose_value(*USERS))
    elif action < 0.93:
        delete_user(store, user)
    elif action < 0.96:
        delete_item(store, item)
    else:
        updates = [
            {"item_id": item_id, "available": choose_value(True, False)}
            for item_id in list(ITEMS)[:300]
        ]
        put_items(store, updates)


@pytest.mark.parametrize(("seed", "new_item_every"), [(0, 0), (1, 5)])
def test_no_cached_list_is_stale(merchandised_store, tmp_path, seed, new_item_every):
    """Two workers share a cache, and each misses some of the states that the other sees."""
    store = copy_store(merchandised_store, tmp_path / "home", new_item_every=new_item_every)
    placements.write_changes(store, parse_placements(RULES))
    rng, cache, hit_count = np.random.default_rng(seed), {}, 0
    workers = [Worker(store, cache), Worker(store, cache)]
    listed_items = [
        item
        for name in ("ruled", "for-you")
        for item in get_placement_item_ids(workers[0].live, name, "1")
    ]
    for step in range(80):
        apply_random_change(store, rng, listed_items)
        computed, cached = workers[rng.integers(2)].serve_requests(REQUESTS)
        for request, computed_body, cached_body in zip(REQUESTS, computed, cached, strict=True):
            assert not cached_body or cached_body == computed_body, (step, request)
        hit_count += sum(map(bool, cached))
        if step % 20 == 19:
            assert Worker(store, {}).serve_requests(REQUESTS)[0] == computed
    assert hit_count > 0.3 * 80 * len(REQUESTS)


@pytest.mark.parametrize("model", ["ranker", "mgat"])
def test_item_edit_invalidates_only_dependent_lists(shop_store, model):
    worker = Worker(shop_store, {})
    requests = [ListRequest(Query(model=model), str(user)) for user in range(60)]
    item = get_placement_item_ids(worker.live, "for-you", "1", model=model)[0]
    contains_item = [
        f'"item":"{item}"'.encode() in body for body in worker.serve_requests(requests)[0]
    ]
    assert 0 < sum(contains_item) < 50
    for edit in ({"title": "Renamed"}, {"available": False}, {"available": True}):
        put_items(shop_store, [{"item_id": item, **edit}])
        assert [not hit for hit in worker.serve_requests(requests)[1]] == contains_item


def test_group_change_invalidates_only_affected_lists(shop_store):
    worker = Worker(shop_store, {})
    requests = [ListRequest(Query(model="mgat"), str(user)) for user in range(60)]
    item, purchased_item = (
        get_placement_item_ids(worker.live, "for-you", "1", model="mgat")[0],
        "bought",
    )
    append_events(shop_store, [[Event("1", purchased_item, "buy", clock.now())]])
    put_items(shop_store, [{"item_id": purchased_item, "group": "pair"}])
    before = worker.serve_requests(requests)[0]
    for group, is_listed in (("pair", False), (None, True)):
        put_items(shop_store, [{"item_id": item, "group": group}])
        computed, cached = worker.serve_requests(requests)
        assert (computed[1] == before[1]) == is_listed
        assert not cached[1]
        assert sum(map(bool, cached)) > 20
        assert all(
            cached_body == computed_body
            for computed_body, cached_body in zip(computed, cached, strict=True)
            if cached_body
        )


def test_reading_one_edit_does_not_scan_the_catalogue(store):
    put_items(store, [{"item_id": str(number)} for number in range(5000)])
    position, steps = read_head(store).seq, []
    put_items(store, [{"item_id": "7", "available": False}])

    @sa.event.listens_for(store.engine, "checkout")
    def count_steps(connection, *_):
        connection.set_progress_handler(lambda: steps.append(100), 100)

    assert [item.item_id for item in read_tail(store, position).items] == ["7"]
    assert sum(steps) < 2000
