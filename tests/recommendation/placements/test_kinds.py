"""The seven built-in list kinds, without configuration."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from mgat import Shop, clock
from mgat.domain.events import Event
from mgat.domain.rules import KINDS
from mgat.storage.catalogue import put_items
from mgat.storage.log_reader import read_tail
from mgat.storage.log_writer import append_events, delete_user
from mgat_trainer.synthetic.shop import END
from tests.support.catalogue import ITEMS, get_placement_entries, get_placement_item_ids
from tests.support.shops import SHOP, get_interacted_items, load_live_state, open_test_store

AVAILABLE = [item for item, record in ITEMS.items() if record["available"]]
BUYER = SHOP.events.filter(behavior="buy")["user_id"].mode().min()


def get_department(item):
    return ITEMS[item]["category"].split(".")[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("user", [BUYER, "stranger", None])
def test_every_kind_serves_known_unknown_and_anonymous_users(live, kind, user):
    item_ids = get_placement_item_ids(
        live, kind, user, ["5"] if kind in ("similar", "cart") else []
    )
    assert set(item_ids) <= set(AVAILABLE)
    if kind in ("buy-again", "recently-viewed"):
        assert bool(item_ids) == (user == BUYER)
    else:
        assert len({ITEMS[item]["group"] or item for item in item_ids}) == 10


def test_recently_viewed_is_sorted_by_latest_view(live):
    views = SHOP.events.filter(pl.col("item_id").is_in(AVAILABLE), user_id=BUYER, behavior="view")
    expected = views.sort("timestamp", descending=True)["item_id"].unique(maintain_order=True)
    assert get_placement_item_ids(live, "recently-viewed", BUYER, k=1000) == expected.to_list()
    assert (
        get_placement_item_ids(live, "recently-viewed", BUYER, expected[:1])
        == expected[1:11].to_list()
    )


def test_buy_again_ranks_repeat_purchases_first_and_excludes_refunds(shop_store):
    coffee, sofa, refunded_item = AVAILABLE[:3]
    purchases = [(coffee, weeks) for weeks in (1, 2, 3, 4)] + [(sofa, 0), (refunded_item, 2)]
    events = [Event("u", item, "buy", END - weeks * 7 * clock.DAY) for item, weeks in purchases]
    append_events(shop_store, [[*events, Event("u", refunded_item, "refund", END)]])
    live = load_live_state(shop_store)
    assert get_placement_item_ids(live, "buy-again", "u") == [coffee, sofa]
    assert set(get_placement_item_ids(live, "buy-again", BUYER, k=1000)) == get_interacted_items(
        BUYER, "buy"
    ) & set(AVAILABLE)


def test_trending_counts_distinct_users(shop_store):
    live, now = load_live_state(shop_store), clock.now()
    *_, bot_item, trending_item = get_placement_item_ids(
        live, {"kind": "trending", "k": 300, "one_per_group": False}
    )
    events = [Event("bot", bot_item, "buy", now - index * clock.MINUTE) for index in range(500)]
    events += [Event(f"u{index}", trending_item, "view", now) for index in range(4)]
    append_events(shop_store, [[*events, Event("bot", "mistyped", "buy", now)]])
    live.apply_tail(read_tail(shop_store, live.seq))
    first = get_placement_entries(live, "trending")[0]
    assert (first["item"], first["reason"]) == (trending_item, "trending")
    assert "mistyped" not in get_placement_item_ids(live, "trending", k=1000)
    for index in range(4):
        delete_user(shop_store, f"u{index}")
    live.apply_tail(read_tail(shop_store, live.seq))
    assert trending_item not in get_placement_item_ids(live, "trending")


def test_new_ranks_by_affinity_then_catalogue_time_then_first_event(shop_store, monkeypatch):
    for day, name in enumerate(["tea", "toys", "shoes"]):
        monkeypatch.setattr(clock, "now", lambda day=day: END + day * clock.DAY)
        put_items(shop_store, [{"item_id": name, "category": f"{name}.modern", "title": name}])
    tea = [item for item in AVAILABLE if ITEMS[item]["category"] == "tea.modern"]
    append_events(shop_store, [[Event("drinker", item, "view", END) for item in tea[:3]]])
    live, rules = load_live_state(shop_store), {"kind": "new", "one_per_group": False}
    arrivals = SHOP.events.filter(pl.col("item_id").is_in(AVAILABLE))["item_id"]
    latest_arrivals = arrivals.unique(maintain_order=True)[::-1][:7].to_list()
    assert get_placement_item_ids(live, rules) == ["shoes", "toys", "tea", *latest_arrivals]
    assert get_placement_item_ids(live, rules, "drinker")[0] == "tea"


def test_cart_uses_request_items_or_the_users_cart(shop_store):
    toys = [
        item
        for item in get_placement_item_ids(load_live_state(shop_store), "for-you", k=200)
        if get_department(item) == "toys"
    ]
    append_events(shop_store, [[Event("u", item, "cart", END + clock.HOUR) for item in toys[:2]]])
    live = load_live_state(shop_store)
    for item_ids in (
        get_placement_item_ids(live, "cart", "u"),
        get_placement_item_ids(live, "cart", None, [*toys[:2], "unheard-of"]),
    ):
        assert not set(item_ids) & set(toys[:2])
        assert sum(get_department(item) == "toys" for item in item_ids) >= 3


def test_similar_hides_the_items_variants_and_the_users_purchases(live):
    item = next(
        item_id for item_id in get_placement_item_ids(live, "for-you") if ITEMS[item_id]["group"]
    )
    item_ids = get_placement_item_ids(live, "similar", None, [item], k=1000)
    assert ITEMS[item]["group"] not in {ITEMS[item_id]["group"] for item_id in item_ids}
    assert sum(get_department(item_id) == get_department(item) for item_id in item_ids[:5]) >= 4
    assert get_interacted_items(BUYER, "buy") & set(
        get_placement_item_ids(
            live, {"kind": "similar", "one_per_group": False}, None, [item], k=1000
        )
    )
    assert not get_interacted_items(BUYER, "buy") & set(
        get_placement_item_ids(live, "similar", BUYER, [item], k=1000)
    )


def test_version_from_previous_release_serves_every_kind(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "release/v0_1/home.tar.xz", tmp_path)
    store = open_test_store(tmp_path, new_item_every=3)
    live = load_live_state(store)
    buyer = next(
        user for user in map(str, range(10, 99)) if get_placement_item_ids(live, "buy-again", user)
    )
    for kind in KINDS:
        assert get_placement_item_ids(
            live, kind, buyer, ["1", "2"] if kind in ("similar", "cart") else []
        )
    assert Shop.from_store(store).preview("cart", {"kind": "cart", "k": 5})["basis"] == "fitted"
    viewed_entry = get_placement_entries(
        live, "recently-viewed", buyer, fields=("category", "brand")
    )[0]
    new_item = {
        "item_id": "liked",
        "category": viewed_entry["category"],
        "brand": viewed_entry["brand"],
    }
    put_items(store, [new_item])
    put_items(store, [{"item_id": "newer", "category": "unheard-of"}])
    live = load_live_state(store)
    assert (
        get_placement_item_ids(live, "for-you", buyer)[2]
        == get_placement_item_ids(live, "new", buyer)[0]
        == "liked"
    )
    assert get_placement_item_ids(live, "new")[0] == "newer"
