"""The effect of live events on lists."""

import numpy as np
import polars as pl
import pytest

from mgat import clock
from mgat.clock import HOUR, SECOND
from mgat.domain.events import Event
from mgat.domain.options import Query
from mgat.recommendation.query import resolve_query
from mgat.recommendation.sources.candidates import generate_candidates
from mgat.recommendation.sources.ranker import collect_features
from mgat.recommendation.state import events
from mgat.recommendation.state.snapshot import Histories
from mgat.recommendation.users.histories import Events
from mgat.recommendation.users.profiles import build_profiles
from mgat.storage.catalogue import put_items
from mgat.storage.imports import undo_import
from mgat.storage.log_reader import read_tail
from mgat.storage.log_writer import append_events, delete_user, merge_visitor
from mgat_trainer.synthetic.shop import END
from tests.support.shops import (
    SHOP,
    copy_store,
    get_interacted_items,
    get_recommended_ids,
    import_frames,
    load_live_state,
)
from tests.support.training import train_store

CATEGORY = dict(SHOP.items.select("item_id", "category").iter_rows())


def post_events(store, user, items, behavior="view", time=END + HOUR):
    append_events(store, [[Event(user, item, behavior, time) for item in items]])


def test_history_order_matches_a_worked_example():
    view, cart, buy, remove = range(4)
    interactions = [
        (0, cart, 1),
        (1, cart, 2),
        (2, cart, 3),
        (3, view, 4),
        (4, view, 4),
        (5, cart, 5),
        (2, remove, 6),
        (5, buy, 7),
        (6, remove, 8),
        (6, cart, 9),
    ]
    ranks = np.array([6, 5, 4, 3, 2, 1, 0], np.int32)
    profiles = build_profiles(Events.from_rows([interactions]), ["view", "cart", "buy"], 4, ranks)
    assert profiles.items.tolist() == [6, 1, 0, 5, 4, 3, 2]
    assert profiles.counts[-1].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("model", ["ranker", "mgat"])
def test_a_new_user_gets_discoveries_from_the_first_event(shop_store, model):
    first_items = get_recommended_ids(load_live_state(shop_store), ["nobody"], k=30)[0]
    for item in first_items:
        post_events(shop_store, f"new-{item}", [item])
    lists = get_recommended_ids(
        load_live_state(shop_store),
        [f"new-{item}" for item in first_items],
        model=model,
        exclude=("all",),
        k=5,
    )
    is_same_category = [
        CATEGORY[item_id] == CATEGORY[item]
        for item, item_ids in zip(first_items, lists, strict=True)
        for item_id in item_ids
    ]
    assert np.mean(is_same_category) > 0.6


@pytest.mark.parametrize("model", ["ranker", "history", "mgat"])
def test_cart_event_promotes_an_item_and_removal_demotes_it(shop_store, model):
    def get_rank():
        return get_recommended_ids(load_live_state(shop_store), ["7"], model=model, k=1000)[
            0
        ].index(item)

    item = get_recommended_ids(
        load_live_state(shop_store), ["7"], model=model, exclude=("all",), k=30
    )[0][-1]
    before = get_rank()
    post_events(shop_store, "7", [item], "cart")
    carted = get_rank()
    post_events(shop_store, "7", [item], "remove_from_cart", END + 2 * HOUR)
    assert carted < before
    assert carted < get_rank()


def test_duplicate_events_with_clock_skew_barely_change_features(shop_store):
    def compute_user_features():
        shop = load_live_state(shop_store)
        query = resolve_query(Query(candidates=tuple(map(str, range(300)))), shop.manifest)
        context, eligibility = shop.recommender.prepare_retrieval(shop.load_users(["7"]), query)
        return collect_features(context, generate_candidates(context, eligibility))

    before = compute_user_features()
    rows = SHOP.events.filter(user_id="7").with_columns(pl.col("timestamp") + 2 * SECOND)
    append_events(shop_store, [[Event(*row) for row in rows.iter_rows()]])
    after = compute_user_features()
    assert not [name for name in before if not np.allclose(after[name], before[name], 0.03, 1e-3)]


def test_exclude_adds_to_the_default_and_none_clears_it(shop_store):
    bought, carted = get_recommended_ids(load_live_state(shop_store), ["7"], exclude=("all",), k=2)[
        0
    ]
    post_events(shop_store, "7", [bought], "buy")
    post_events(shop_store, "7", [carted], "cart")
    shop = load_live_state(shop_store)
    for exclude, shown in (
        (None, {carted}),
        (("cart",), set()),
        (("none",), {bought, carted}),
        (("none", "cart"), {bought}),
    ):
        assert {bought, carted} & set(
            get_recommended_ids(shop, ["7"], exclude=exclude, k=1000)[0]
        ) == shown


def test_uncatalogued_item_needs_another_user_to_be_recommended(shop_store):
    def is_recommended_by_user():
        lists = get_recommended_ids(load_live_state(shop_store), ["7", "8"], k=1000)
        return ["mistyped" in item_ids for item_ids in lists]

    post_events(shop_store, "7", ["mistyped"] * 2, "cart")
    assert is_recommended_by_user() == [False, False]
    post_events(shop_store, "9", ["mistyped"])
    assert is_recommended_by_user() == [True, False]
    live_state = load_live_state(shop_store)
    delete_user(shop_store, "9")
    live_state.apply_tail(read_tail(shop_store, live_state.seq))
    assert "mistyped" not in get_recommended_ids(live_state, ["7"], k=1000)[0]
    put_items(shop_store, [{"item_id": "mistyped"}])
    assert is_recommended_by_user() == [True, True]


@pytest.mark.parametrize("item_file", [True, False])
def test_training_ignores_uncatalogued_ids_if_there_is_an_item_file(store, item_file):
    rows = [(user, item, "buy") for user in "abc" for item in "xyz"] + [("a", "stray", "cart")]
    log = pl.DataFrame(rows, schema=["user_id", "item_id", "behavior"], orient="row")
    import_frames(store, log, pl.DataFrame({"item_id": list("xyz")}) if item_file else None)
    train_store(store)
    post_events(store, "a", ["just-out"], "cart")
    item_ids = get_recommended_ids(load_live_state(store), ["a"], model="history")[0]
    assert item_ids == ([] if item_file else ["just-out", "stray"])


def import_rows(store, *rows):
    names = ["user_id", "item_id", "behavior", "timestamp"]
    return import_frames(store, pl.DataFrame(rows, schema=names, orient="row"))[1].id


def synchronize_state(store, live_state):
    live_state.apply_tail(read_tail(store, live_state.seq))
    live_state.apply_pending_imports()


def test_import_equals_posted_events_and_undo_reverts_it(shop_store, trained_store, tmp_path):
    live_state, users = load_live_state(shop_store), ["7", "8", "newcomer"]
    before = get_recommended_ids(live_state, users)
    rows = [
        (user, item_ids[0], "buy", END + HOUR) for user, item_ids in zip(users, before, strict=True)
    ]
    # The export overlaps the last one.
    import_id = import_rows(shop_store, *rows, *SHOP.events.filter(user_id="7").iter_rows())
    synchronize_state(shop_store, live_state)
    posted = copy_store(trained_store, tmp_path / "posted")
    append_events(posted, [[Event(*row) for row in rows]])
    assert live_state.event_count == 3
    assert (
        get_recommended_ids(live_state, users)
        == get_recommended_ids(load_live_state(posted), users)
        != before
    )
    assert get_recommended_ids(load_live_state(shop_store), users) == get_recommended_ids(
        live_state, users
    )
    again = import_rows(shop_store, rows[0])
    undo_import(shop_store, import_id)
    synchronize_state(shop_store, live_state)
    assert get_recommended_ids(live_state, users) == [
        get_recommended_ids(load_live_state(posted), ["7"])[0],
        *before[1:],
    ]
    undo_import(shop_store, again)
    synchronize_state(shop_store, live_state)
    assert (get_recommended_ids(live_state, users), live_state.event_count) == (before, 0)


def test_latest_events_of_a_large_import_are_applied_in_chunks(shop_store, monkeypatch):
    for name, value in (("MAX_ROWS", 300), ("MAX_BLOCKING_ROWS", 100), ("CHUNK_ROWS", 100)):
        monkeypatch.setattr(f"mgat.recommendation.state.pending_imports.{name}", value)
    live_state = load_live_state(shop_store)
    import_rows(shop_store, *((f"u{n}", "5", "view", END + n * SECOND) for n in range(1000)))
    live_state.apply_tail(read_tail(shop_store, live_state.seq))
    live_state.imports.start_next_read()
    assert (live_state.run_maintenance_step(wait=True), live_state.event_count) == (True, 100)
    # These users are deleted after their events were read, and before all are applied.
    for user in ("u700", "u850", "u999"):
        delete_user(shop_store, user)
    synchronize_state(shop_store, live_state)
    counted = [n for n in range(1000) if len(live_state.load_users([f"u{n}"]).live_events.items)]
    assert counted == [n for n in range(700, 1000) if n not in (700, 850, 999)]


def test_live_events_are_capped_per_user_and_keep_purchases(shop_store):
    shop = load_live_state(shop_store)
    bought = get_recommended_ids(shop, ["7"])[0][0]
    shop.add_event_rows([(0, "7", bought, "buy", END)])
    for start in range(0, 200_000, 10_000):
        shop.add_event_rows(
            [(0, "7", str(n % 499), "view", END + n) for n in range(start, start + 10_000)]
        )
    fresh = shop.load_users(["7"]).live_events
    assert shop.event_count <= 2 * len(fresh.items) == 2 * (events.MAX_EVENTS_PER_BEHAVIOR + 1)
    assert sorted(fresh.times)[1] == END + 200_000 - events.MAX_EVENTS_PER_BEHAVIOR
    assert bought not in get_recommended_ids(shop, ["7"], k=1000)[0]


def test_stored_events_are_capped_per_user():
    behaviors, times = np.zeros(50_003, np.int8), np.arange(50_003)
    behaviors[3] = 1
    history = Histories(np.array([0, 3, 50_003]), times.astype(np.int32), behaviors, times, 1)
    taken = history.take(np.array([1, -1, 0]))
    assert np.diff(taken.indptr).tolist() == [2001, 0, 3]
    assert taken.items.tolist() == [3, *range(48_003, 50_003), 0, 1, 2]


def test_oldest_events_are_evicted_at_capacity_and_purchases_last(shop_store, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 3000)
    shop, users = load_live_state(shop_store), [f"u{n}" for n in range(100)]
    shop.add_event_rows([(0, user, "1", "buy", END) for user in users])
    for step in range(1, 101):
        shop.add_event_rows([(0, user, "2", "view", END + step) for user in users])
    fresh = shop.load_users(users).live_events
    assert 2500 < shop.event_count == len(fresh.items) <= 3000
    assert np.count_nonzero(fresh.items == shop.catalogue.find_index("1")) == 100
    assert fresh.times[fresh.times > END].min() > END + 50


def test_live_events_expire_with_the_stored_ones(trained_store, tmp_path):
    store = copy_store(trained_store, tmp_path / "home", retention_days=30)
    post_events(store, "7", ["1"], time=clock.now() - 31 * clock.DAY)
    post_events(store, "7", ["2"], time=clock.now() - 29 * clock.DAY)
    shop = load_live_state(store)
    for _ in range(256):
        shop.run_maintenance_step()
    assert shop.load_users(["7"]).live_events.items.tolist() == [shop.catalogue.find_index("2")]


def test_merging_joins_histories_and_deleting_forgets_both(shop_store):
    merge_visitor(shop_store, "7", "8")
    for item_ids in get_recommended_ids(
        load_live_state(shop_store), ["7", "8"], exclude=("all",), k=1000
    ):
        assert set(SHOP.items.filter("available")["item_id"]) - set(
            item_ids
        ) <= get_interacted_items("7") | get_interacted_items("8")
        assert not set(item_ids) & (get_interacted_items("7") | get_interacted_items("8"))
    delete_user(shop_store, "7")
    user_list, visitor_list, unknown_user_list = get_recommended_ids(
        load_live_state(shop_store), ["7", "8", "nobody"]
    )
    assert user_list == visitor_list == unknown_user_list
