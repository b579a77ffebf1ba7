"""Placement previews and item explanations."""

import numpy as np
import pytest

from mgat import Shop
from mgat.clock import DAY
from mgat.domain.events import Event
from mgat.recommendation.serving.preview import _estimate_change
from mgat.storage import registry
from mgat.storage.log_writer import append_events
from mgat_trainer.synthetic.demo import generate_demo_shop
from mgat_trainer.synthetic.shop import END, generate_synthetic_shop
from tests.support.catalogue import ITEMS
from tests.support.shops import republish_version

BASE_PLACEMENT = {"kind": "for-you", "one_per_group": False}
ELM_BOOST = {"filter": {"brand": ["Elm"]}, "factor": 100}


@pytest.fixture
def shop(shop_store):
    return Shop.from_store(shop_store)


@pytest.mark.parametrize("kind", ["for-you", "similar", "cart"])
def test_preview_of_unchanged_placement_reports_no_change(shop, kind):
    cost = shop.preview(kind, {"kind": kind})
    assert (cost["places_changed"], cost["change"]) == (0, {"value": 0, "low": 0, "high": 0})
    assert cost["hits_before"] > 0


def test_boost_preview_uses_the_reports_test_requests(shop):
    shop.put_placements({"home": BASE_PLACEMENT})
    cost, report = shop.preview("home", BASE_PLACEMENT | {"boost": [ELM_BOOST]}), shop.report()
    [share], change = cost["shares"], cost["change"]
    assert (cost["basis"], cost["requests"]) == ("test", report["requests"])
    # A request has one or two targets, and the report does not hide what is sold out.
    assert 0.9 < cost["hits_before"] / cost["requests"] / report["metrics"]["hr@10"] < 1.6
    assert share["after"] > 1.5 * share["before"] > 0
    assert change["low"] < change["value"] < change["high"] < 0
    assert f"gets {share['after']:.0%} of them, up from {share['before']:.0%}" in cost["summary"]
    assert f"loses {-change['value']:.0%} of hits" in cost["summary"]


def test_preview_uses_purchases_since_training_as_targets(shop, shop_store):
    version = registry.load_last_good(shop_store).without_sources(["sample"])
    republish_version(shop_store, version)
    shop.put_placements({"home": BASE_PLACEMENT | {"model": "popular"}})
    proposed = BASE_PLACEMENT | {"model": "popular", "filter": {"brand": {"not": "Elm"}}}
    assert "has learned from those" in shop.preview("home", proposed)["summary"]
    top_items = shop.recommend([None], placement="home")["item_id"].to_list()
    proposed["filter"] = {"item_id": {"not": top_items[0]}}
    purchased_items = [top_items[0]] * 60 + [top_items[1]] * 140 + ["5000"] * 100
    append_events(
        shop_store,
        [
            [
                Event(f"u{index}", item_id, "buy", END + DAY)
                for index, item_id in enumerate(purchased_items)
            ]
        ],
    )
    cost = shop.preview("home", proposed)
    assert (cost["basis"], cost["requests"]) == ("since_training", 300)
    assert (cost["hits_before"], cost["hits_after"], cost["places_changed"]) == (200, 140, 0.1)


def test_change_interval_has_95_percent_coverage():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        before = rng.poisson(0.3, 2000)
        change = _estimate_change(before, rng.binomial(before, 0.9) + rng.poisson(0.015, 2000))
        covered += change.low <= -0.05 <= change.high
    assert 930 <= covered <= 970


def test_explain_names_the_rule_that_removed_an_item(shop, shop_store):
    red_placement = {"kind": "for-you", "filter": {"colour": "red"}, "k": 1000}
    shop.put_placements(
        {"red": red_placement, "variants": red_placement | {"one_per_group": False}}
    )
    variants = shop.recommend("u", placement="variants")["item_id"].to_list()
    purchased_item = next(item for item in variants if ITEMS[item]["group"])
    append_events(shop_store, [[Event("u", purchased_item, "buy", END)]])
    listed_items = shop.recommend("u", placement="red")["item_id"].to_list()
    seen_causes = set()
    sold_out = next(item for item, record in ITEMS.items() if not record["available"])
    for item in [*list(ITEMS)[:70], sold_out, purchased_item, "unheard-of"]:
        record, explanation = (
            ITEMS.get(item),
            shop.explain(item, "u", placement="red", model="popular"),
        )
        if record is None or not record["available"]:
            expected = "unavailable" if record else "unknown"
        elif record["attributes"].get("colour") != "red":
            expected = "filter"
        elif record["group"] == ITEMS[purchased_item]["group"]:
            expected = "exclude"
        else:
            expected = None if explanation["listed"] else "one_per_group"
            assert explanation["listed"] or record["group"] in {
                ITEMS[other]["group"] for other in listed_items
            }
        assert explanation["removed_by"] == expected
        seen_causes.add(expected)
    assert seen_causes == {None, "unknown", "unavailable", "filter", "exclude", "one_per_group"}
    assert (
        shop.explain(purchased_item, placement="similar", items=purchased_item)["removed_by"]
        == "asked_about"
    )
    assert shop.explain(listed_items[0], "u", placement="buy-again")["removed_by"] == "kind"


def test_explain_returns_rank_drivers_and_signals(shop, shop_store):
    top_items = shop.recommend([None], 200, fields="category")
    tea, toy = (
        top_items.filter(top_items["category"].str.starts_with(prefix))["item_id"]
        for prefix in ("tea", "toys")
    )
    append_events(shop_store, [[Event("u", tea[0], "cart", END), Event("u", toy[0], "view", END)]])
    ranking = shop.recommend("u", 100)
    item = ranking.filter(ranking["item_id"].is_in(tea[1:].to_list())).row(3, named=True)
    boost = {"filter": {"item_id": item["item_id"]}, "factor": 100}
    shop.put_placements({"home": BASE_PLACEMENT | {"boost": [boost]}})
    explanation = shop.explain(item["item_id"], "u", placement="home")
    assert (explanation["position"], explanation["rank"], explanation["factor"]) == (
        1,
        item["rank"],
        100,
    )
    assert (explanation["reason"], explanation["score"]) == (
        "boosted",
        pytest.approx(item["score"], abs=1e-5),
    )
    assert (explanation["drivers"][0]["item"], explanation["drivers"][0]["behavior"]) == (
        tea[0],
        "cart",
    )
    assert shop.explain(tea[0], "u")["signals"][0]["effect"] > 0
    assert len(explanation["signals"]) > 2


def test_demo_shop_imports_with_variants_attributes_and_orders(store):
    base_shop = generate_synthetic_shop(n_users=100, n_items=100, n_views=3000)
    demo, shop = generate_demo_shop(base_shop), Shop.from_store(store)
    summary, _ = shop.import_events(demo.events, items=demo.items)
    assert summary.rows_kept == len(demo.events) > len(base_shop.events)
    assert demo.items["title"].n_unique() == 100 > 2 * demo.items["group"].n_unique()
    shop.put_placements({"sale": {"kind": "new", "fields": ["colour", "size", "margin", "eco"]}})
