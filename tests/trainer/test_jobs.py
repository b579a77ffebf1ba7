"""Each kind of shop and scenario gets suitable lists with default settings."""

import numpy as np
import polars as pl
import pytest

from mgat.clock import DAY, MINUTE, SECOND
from mgat.domain.options import Query
from mgat.recommendation.lists import NEW_ITEM
from mgat.recommendation.query import resolve_query
from mgat.recommendation.users.histories import Users
from mgat.storage import registry
from mgat.storage.catalogue import put_items
from mgat.storage.event_log import read_snapshot
from mgat_trainer.splitting.scenarios import ScenarioRequests
from mgat_trainer.splitting.split import split_at
from mgat_trainer.splitting.stage_data import get_items_before
from mgat_trainer.synthetic.shop import END
from tests.support.homes import build_cached_store
from tests.support.shops import get_recommended_ids, import_frames, load_live_state
from tests.support.training import train_store

COLUMNS = ["user_id", "item_id", "behavior", "timestamp"]
THEMES = ["espresso", "зелёный чай", "抹茶碗", "garden hose", "wool sock", "bike lamp"]
ITEMS_PER_THEME, N_USERS = 12, 240


def build_grocery_data():
    """Return the events and items of a synthetic grocery.

    Each user buys within one theme: its staple most weeks, a few other items once each, and one
    sofa in total. Item 2 is always bought with item 3.
    """
    random, rows = np.random.default_rng(0), []
    for user in range(N_USERS):
        theme, others = user % len(THEMES), list(random.permutation(np.arange(3, ITEMS_PER_THEME)))
        for week in range(7):
            lines = [f"{theme}-{others.pop()}"]
            lines += [f"{theme}-{user // 6 % 2}"] if random.random() < 0.85 else []
            lines += [f"{theme}-2"] if lines[0].endswith("-3") else []
            lines += ["sofa"] if week == user % 7 else []
            time = END - (7 * (6 - week)) * DAY - int(random.integers(5 * DAY))
            rows += [(str(user), item, "buy", time) for item in lines]
    items = [
        (f"{theme}-{n}", f"{name} {random.integers(10**6):x}")
        for theme, name in enumerate(THEMES)
        for n in range(ITEMS_PER_THEME)
    ]
    return pl.DataFrame(rows, COLUMNS, orient="row"), pl.DataFrame(
        items, ["item_id", "title"], orient="row"
    )


def train_grocery(store):
    import_frames(store, *build_grocery_data())
    train_store(store)


@pytest.fixture
def grocery_store(tmp_path):
    return build_cached_store(train_grocery, tmp_path / "grocer")


def recommend_for_anchors(shop, items, scenario, k=5):
    users = Users.from_indexes([-1], [[]], [[shop.catalogue.find_index(item) for item in items]])
    lists = shop.recommender.recommend(
        users, resolve_query(Query(k=k, scenario=scenario), shop.manifest)
    )
    return [shop.catalogue.get_item_id(item) for item in lists.items[0]]


def test_only_repeatedly_purchased_items_are_recommended_again(grocery_store):
    assert registry.read_report(grocery_store)["hide_purchased"] is False
    lists = get_recommended_ids(load_live_state(grocery_store), list(map(str, range(60))), k=3)
    staples = [f"{user % 6}-{user // 6 % 2}" for user in range(60)]
    assert (
        np.mean([item_ids[0] == staple for item_ids, staple in zip(lists, staples, strict=True)])
        > 0.9
    )
    assert np.mean(["sofa" in item_ids for item_ids in lists]) < 0.1


def test_every_scenario_is_reported_with_its_baseline(grocery_store):
    scenarios = registry.read_report(grocery_store)["jobs"]
    assert set(scenarios) >= {"all", "live", "discovery", "cart", "together", "similar"}
    for scenario in ("all", "live", "discovery", "cart", "together"):
        assert scenarios[scenario]["ndcg@10"] > 0.97 * scenarios[scenario]["specialist_ndcg@10"]
    assert scenarios["live"]["lift"]["low"] > 0


def test_lists_with_anchor_items(grocery_store):
    shop = load_live_state(grocery_store)
    assert recommend_for_anchors(shop, ["4-2"], "together")[0] == "4-3"
    assert recommend_for_anchors(shop, ["1-0", "1-2"], "cart")[0] == "1-3"
    assert {item[0] for item in recommend_for_anchors(shop, ["2-5"], "similar")} == {"2"}


def test_cart_posted_years_after_the_log_gets_complementary_items(grocery_store):
    shop = load_live_state(grocery_store)
    events = build_grocery_data()[0]
    user = min(
        {str(n) for n in range(4, N_USERS, 6)} - set(events.filter(item_id="4-3")["user_id"])
    )
    users = shop.load_users([user], [[shop.encode_event("4-2", "cart", END + 900 * DAY)]])
    query = resolve_query(Query(k=2, exclude_items=("4-2",)), shop.manifest)
    context, _ = shop.recommender.prepare_retrieval(users, query)
    assert context.batch.age_hours.max() < 70 * 24
    lists = shop.recommender.recommend(users, query)
    assert "4-3" in map(shop.catalogue.get_item_id, lists.items[0])


@pytest.mark.parametrize("theme", range(3))
def test_a_new_item_is_ranked_from_its_title_at_once_in_any_language(grocery_store, theme):
    put_items(
        grocery_store, [{"item_id": f"new-{n}", "title": name} for n, name in enumerate(THEMES)]
    )
    shop, new = load_live_state(grocery_store), f"new-{theme}"
    query = resolve_query(Query(k=8, exclude=("all",)), shop.manifest)
    lists = shop.recommender.recommend(shop.load_users([str(theme)]), query)
    shown = lists.items[0][lists.reasons[0] == NEW_ITEM]
    assert [shop.catalogue.get_item_id(item) for item in shown[:1]] == [new]
    everything_new = tuple(f"new-{n}" for n in range(6))
    assert get_recommended_ids(shop, [str(theme)], candidates=everything_new)[0][0] == new
    assert new in recommend_for_anchors(shop, [f"{theme}-5"], "similar", k=ITEMS_PER_THEME + 1)
    assert {item[0] for item in recommend_for_anchors(shop, [new], "similar")} == {str(theme)}


def test_items_that_never_sell_stay_out_and_the_report_scores_them(store):
    events, items = build_grocery_data()
    dead = pl.DataFrame({"item_id": [f"dead-{n}" for n in range(3000)]})
    dead = dead.with_columns(title=pl.Series([f"{THEMES[n % 6]} {n:x}" for n in range(3000)]))
    import_frames(store, events, pl.concat([items, dead]))
    train_store(store)
    shop = load_live_state(store)
    users, query = (
        shop.load_users(list(map(str, range(60)))),
        resolve_query(Query(k=30), shop.manifest),
    )
    lists = shop.recommender.recommend(users, query)
    # Each user has three items left that they may buy. Scores are logarithms of odds.
    best_dead = np.where(lists.reasons == NEW_ITEM, lists.scores, -np.inf).max(axis=1)
    assert np.isfinite(best_dead).any()
    assert np.mean(best_dead > lists.scores[:, 2] - np.log(10)) < 0.05


def test_small_log_gets_personalized_discovery(store):
    events, items = build_grocery_data()
    few = events.filter(pl.col("user_id").cast(int) < 12, pl.col("timestamp") > END - 12 * DAY)
    import_frames(store, few, items)
    assert train_store(store).report["model"] == "ranker"
    for user, item_ids in enumerate(
        get_recommended_ids(load_live_state(store), list("012345"), k=3, exclude=("all",))
    ):
        assert sum(item.startswith(f"{user}-") for item in item_ids) >= 2


def test_a_log_of_clicks_learns_the_next_click(store):
    """Sessions traverse a ring of items, so only the click order determines the target."""
    random, rows = np.random.default_rng(0), []
    for session in range(900):
        start, time = random.integers(80), END - int(random.integers(7 * DAY))
        rows += [
            (f"s{session}", str((start + n) % 80), "view", time + n * 40 * SECOND) for n in range(4)
        ]
    import_frames(store, pl.DataFrame(rows, COLUMNS, orient="row"))
    assert train_store(store).report["slices"]["live"]["models"]["ranker"]["hr@10"] > 0.7
    shop = load_live_state(store)
    users = shop.load_users(
        [None], [[shop.encode_event(str(20 + n), "view", END + n * MINUTE) for n in range(2)]]
    )
    lists = shop.recommender.recommend(users, resolve_query(Query(k=1), shop.manifest))
    assert shop.catalogue.get_item_id(lists.items[0, 0]) == "22"


def test_purchase_prices_do_not_leak_across_the_cutoff(store):
    events, _ = build_grocery_data()
    late = pl.DataFrame(
        [("0", "late", "view", END - 40 * DAY), ("1", "late", "buy", END)], COLUMNS, orient="row"
    )
    paid = pl.when(pl.col("behavior") == "buy").then(9.5)
    import_frames(store, pl.concat([events, late]).with_columns(price=paid))
    contents = read_snapshot(store)
    split = split_at(contents.log, 3, END - 14 * DAY, END - 7 * DAY)

    def get_prices(keep):
        return {item.item_id: item.price for item in get_items_before(contents, keep)}

    assert (get_prices(split.test.before).get("late"), get_prices(split.test.before)["sofa"]) == (
        None,
        9.5,
    )
    assert get_prices(split.everything)["late"] == 9.5


def test_requests_match_a_worked_example(store):
    rows = [
        ("ann", "tea", "buy", END - 9 * DAY),
        ("ann", "cup", "buy", END),
        ("ann", "tea", "buy", END),
        ("bob", "pot", "buy", END - DAY),
        ("bob", "pot", "refund", END),
    ]
    import_frames(store, pl.DataFrame(rows, COLUMNS, orient="row"))
    log = read_snapshot(store).log
    scenarios = ScenarioRequests(log, split_at(log, 3, END - 5 * DAY, END - 2 * DAY).test, 4)
    live = scenarios.live
    assert [log.users[user] for user in live.users] == ["ann"]
    assert END - DAY <= live.as_of[0] <= END - MINUTE
    bought = dict(zip((log.items[item] for item in live.targets), live.bought, strict=True))
    assert bought == {"cup": False, "tea": True}
    [cart] = scenarios.cart
    for anchor, target in zip(cart.anchors[1], cart.targets, strict=True):
        assert {log.items[anchor], log.items[target]} == {"cup", "tea"}
    assert len(cart) > 1
