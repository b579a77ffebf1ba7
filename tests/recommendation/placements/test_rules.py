"""Placements compared with a brute-force reference implementation of docs/placements.md."""

import math
from datetime import UTC, datetime
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mgat import clock
from mgat.domain.events import Event
from mgat.domain.rules import KINDS, Placement
from mgat.recommendation.state.columns import TermColumn
from mgat.storage.catalogue import put_items
from mgat.storage.log_writer import append_events
from mgat_trainer.synthetic.shop import END
from tests.support.catalogue import (
    COLOURS,
    ITEMS,
    SIZES,
    get_placement_entries,
    get_placement_item_ids,
)
from tests.support.shops import (
    SHOP,
    copy_store,
    get_interacted_items,
    get_recommended_ids,
    load_live_state,
)

VALUES = {
    "colour": [*COLOURS, "unheard-of"],
    "sizes": SIZES,
    "eco": [True, False],
    "pack": [1, "6", 12.0],
    "brand": sorted(set(SHOP.items["brand"])),
    "category": ["tea", "tea.modern", "toys", "coffee", "kitchen.classic", "te"],
}
RANGES = {"price": 80, "margin": 1, "pack": 12}


def get_attribute_values(item, name):
    value = (ITEMS[item] | ITEMS[item]["attributes"]).get(name)
    return [] if value is None else value if isinstance(value, list) else [value]


def has_any_value(item, name, accepted_values):
    item_values = get_attribute_values(item, name)
    if name == "pack":
        accepted_values = map(float, accepted_values)
    if name == "category":
        item_values = [*item_values, item_values[0].split(".")[0]]
    return bool(set(item_values) & set(accepted_values))


def matches_filter(item, conditions, anchors):
    for name, condition in conditions.items():
        if isinstance(condition, list):
            is_match = has_any_value(item, name, condition)
        elif "not" in condition:
            is_match = not has_any_value(item, name, condition["not"])
        elif "same" in condition:
            anchor_values = [
                value for anchor in anchors for value in get_attribute_values(anchor, name)
            ]
            is_match = (
                not anchor_values or has_any_value(item, name, anchor_values) == condition["same"]
            )
        else:
            low, high = condition.get("min", -math.inf), condition.get("max", math.inf)
            is_match = any(low <= value <= high for value in get_attribute_values(item, name))
        if not is_match:
            return False
    return True


def get_product_id(item):
    return ITEMS[item]["group"] or item


@cache
def get_purchases(user):
    return get_interacted_items(user, "buy")


def is_eligible(item, rules, user, anchors):
    purchased_items = (
        get_purchases(user) if rules["kind"] not in ("buy-again", "recently-viewed") else []
    )
    return (
        ITEMS[item]["available"]
        and matches_filter(item, rules["filter"], anchors)
        and item not in anchors
        and get_product_id(item) not in map(get_product_id, purchased_items)
        and not (rules["one_per_group"] and get_product_id(item) in map(get_product_id, anchors))
    )


def apply_reference_rules(ranking, rules, is_allowed, anchors):
    def compute_factor(item):
        matching_boosts = [
            boost for boost in rules["boost"] if matches_filter(item, boost["filter"], anchors)
        ]
        return math.prod(boost["factor"] for boost in matching_boosts)

    get_key = get_product_id if rules["one_per_group"] else str
    positions = {item: position for position, item in enumerate(ranking, 1)}
    boosted = sorted(
        ranking, key=lambda item: (positions[item] / compute_factor(item), -positions[item])
    )
    pins, seen_keys, result = [], set(), []
    for pin in sorted(rules["pin"], key=lambda pin: pin["position"]):
        is_active = pin.get("from", "2000") < "2500" and pin.get("until", "2999") > "2500"
        if is_active and is_allowed(pin["item"]) and get_key(pin["item"]) not in seen_keys:
            seen_keys.add(get_key(pin["item"]))
            pins.append(pin)
    for item in boosted:
        if get_key(item) not in seen_keys:
            seen_keys.add(get_key(item))
            result.append(item)
    index = -1
    for pin in pins:
        index = max(index + 1, pin["position"] - 1)
        result.insert(index, pin["item"])
    return (
        result,
        {pin["item"] for pin in pins},
        {item for item in result if compute_factor(item) > 1},
    )


@st.composite
def generate_filters(draw, max_size):
    conditions = {}
    for name in draw(st.lists(st.sampled_from([*VALUES, *RANGES]), max_size=max_size, unique=True)):
        if name in RANGES and (name not in VALUES or draw(st.booleans())):
            bound = draw(st.sampled_from(["min", "max"]))
            conditions[name] = {bound: draw(st.integers(1, 9)) * RANGES[name] / 10}
        else:
            value_lists = st.lists(st.sampled_from(VALUES[name]), min_size=1, max_size=3)
            negations = st.fixed_dictionaries({"not": value_lists})
            conditions[name] = draw(
                value_lists | negations | st.fixed_dictionaries({"same": st.booleans()})
            )
    return conditions


ITEM = st.sampled_from(list(ITEMS))
DATES = [{}, {}, {"from": "2001-01-01"}, {"until": "2001-01-01"}, {"from": "2998-01-01"}]
BOOST = st.fixed_dictionaries(
    {"filter": generate_filters(2), "factor": st.sampled_from([0.001, 0.5, 1, 1.5, 2, 3, 50, 1e6])}
)
PIN = st.builds(
    lambda item, position, dates: {"item": item, "position": position, **dates},
    ITEM,
    st.integers(1, 14),
    st.sampled_from(DATES),
)
RULES = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(KINDS),
        "k": st.sampled_from([1, 10, 10, 40]),
        "filter": generate_filters(3),
        "boost": st.lists(BOOST, max_size=3),
        "pin": st.lists(PIN, max_size=4),
        "one_per_group": st.booleans(),
    }
)


@settings(max_examples=150)
@given(
    rules=RULES,
    model=st.sampled_from(["ranker", "mgat", "popular"]),
    user=st.sampled_from([*map(str, range(12)), "nobody"]),
    anchors=st.lists(ITEM, min_size=1, max_size=2, unique=True),
    offset=st.sampled_from([0, 0, 7]),
)
def test_placement_matches_reference_implementation(live, rules, model, user, anchors, offset):
    anchors = anchors if rules["kind"] in ("similar", "cart") else []
    rules = rules | {"model": model}

    def is_allowed(item):
        return is_eligible(item, rules, user, anchors)

    # Exclude the anchors' variants explicitly, since only `one_per_group` would hide them.
    hidden = tuple(item for item in ITEMS if get_product_id(item) in map(get_product_id, anchors))
    base_rules = rules | {"boost": [], "pin": [], "one_per_group": False, "k": 1000}
    ranking = get_placement_item_ids(
        live, base_rules, user, anchors, exclude_items=hidden * rules["one_per_group"]
    )
    assert all(map(is_allowed, ranking))
    if rules["kind"] not in ("buy-again", "recently-viewed"):
        assert sorted(ranking) == sorted(filter(is_allowed, ITEMS))
    expected, pinned, boosted_items = apply_reference_rules(ranking, rules, is_allowed, anchors)
    list_entries = get_placement_entries(live, rules, user, anchors, offset=offset)
    assert [entry["item"] for entry in list_entries] == expected[offset : offset + rules["k"]]
    assert [entry["score"] for entry in list_entries] == sorted(
        (entry["score"] for entry in list_entries), reverse=True
    )
    for entry in list_entries:
        assert (entry["reason"] == "pinned") == (entry["item"] in pinned)
        assert entry["reason"] != "boosted" or entry["item"] in boosted_items


@pytest.mark.parametrize("model", ["ranker", "mgat", "popular"])
@pytest.mark.parametrize(("factor", "before", "after"), [(2, 20, 10), (4, 20, 5), (0.5, 3, 6)])
def test_boost_factor_divides_the_position_in_every_model(live, model, factor, before, after):
    rules = {"kind": "for-you", "model": model, "k": 30, "one_per_group": False}
    item = get_placement_item_ids(live, rules, "7")[before - 1]
    boost = {"filter": {"item_id": item}, "factor": factor}
    entry = get_placement_entries(live, rules | {"boost": [boost]}, "7")[after - 1]
    assert (entry["item"], entry["reason"] == "boosted") == (item, factor > 1)


@pytest.mark.parametrize(
    ("category", "matched", "unmatched"),
    [
        ("electronics.phone.5g", ["electronics", "electronics.phone"], ["phone", "electro"]),
        ("Home > Kitchen>Knives", ["Home", "Home>Kitchen"], ["Kitchen"]),
        ("St. Louis", ["St. Louis"], ["St"]),
        ("Disks > 2.5 inch", ["Disks"], ["Disks>2"]),
    ],
)
def test_a_category_matches_its_parents(category, matched, unmatched):
    column = TermColumn("category", 1)
    column.set_value(0, ["other", category])
    assert all(column.match_any([term])[0] for term in matched)
    assert not column.match_any(unmatched)[0]


def test_a_pin_starts_and_ends_on_time(shop_store, monkeypatch):
    live, start = load_live_state(shop_store), clock.to_millis(datetime(2030, 1, 1, 8, tzinfo=UTC))
    item = get_placement_item_ids(live, "for-you", k=50)[-1]
    pin = {"item": item, "position": 1, "from": "2030-01-01T10:00+02:00", "until": "2030-01-02"}
    live.placements["sale"] = Placement(kind="for-you", pin=[pin])
    end = start + 16 * clock.HOUR
    for now, pinned in ((start - 1, False), (start, True), (end - 1, True), (end, False)):
        monkeypatch.setattr(clock, "now", lambda now=now: now)
        assert (get_placement_item_ids(live, "sale")[0] == item) == pinned


def test_every_nth_position_has_a_personalized_new_item(merchandised_store, tmp_path):
    store = copy_store(merchandised_store, tmp_path / "home", new_item_every=4)
    for department in ("tea", "toys"):
        attributes = {"category": f"{department}.modern", "title": department}
        put_items(store, [{"item_id": f"{department}{index}", **attributes} for index in range(3)])
    tea = [item for item, record in ITEMS.items() if record["category"] == "tea.modern"]
    append_events(store, [[Event("drinker", item, "view", END) for item in tea[:5]]])
    live = load_live_state(store)
    list_entries = get_placement_entries(live, "for-you", "drinker", k=12)
    assert {entry["item"] for entry in list_entries} >= {"tea0", "tea1", "tea2"}
    assert all(entry["reason"] == "new_item" for entry in list_entries[3::4])
    pages = [
        get_placement_entries(live, "for-you", "drinker", k=3, offset=offset)
        for offset in range(0, 12, 3)
    ]
    assert [entry for page in pages for entry in page] == list_entries
    assert not any(
        "t" in item for item in get_placement_item_ids(live, "for-you", "drinker", model="popular")
    )


def test_new_variant_replaces_sold_out_variant_and_inherits_similar_items(shop_store):
    top_item = get_placement_item_ids(load_live_state(shop_store), "for-you")[0]
    put_items(
        shop_store,
        [{"item_id": item_id, "group": "kettle"} for item_id in (top_item, "kettle-blue")],
    )
    live = load_live_state(shop_store)
    assert "kettle-blue" not in get_placement_item_ids(live, "for-you", k=100)
    original_neighbors, variant_neighbors = (
        set(get_placement_item_ids(live, "similar", items=[item_id]))
        for item_id in (top_item, "kettle-blue")
    )
    assert len(original_neighbors & variant_neighbors) >= 7
    assert not {top_item, "kettle-blue"} & (original_neighbors | variant_neighbors)
    put_items(shop_store, [{"item_id": top_item, "available": False}])
    first = get_placement_entries(load_live_state(shop_store), "for-you")[0]
    assert (first["item"], first["reason"]) == ("kettle-blue", "variant")


def test_ranker_fills_the_list_when_most_items_are_sold_out(shop_store):
    put_items(
        shop_store, [{"item_id": item_id, "available": int(item_id) % 10 == 0} for item_id in ITEMS]
    )
    live = load_live_state(shop_store)
    available_ids = tuple(item_id for item_id in ITEMS if int(item_id) % 10 == 0)
    assert get_recommended_ids(live, ["7"], k=30) == get_recommended_ids(
        live, ["7"], k=30, candidates=available_ids, exclude=("buy",)
    )
