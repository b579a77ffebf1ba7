"""Explicit and observed item values, the catalogue at a timestamp, and orders in the log."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from mgat import clock
from mgat.domain.events import Event, EventIn
from mgat.domain.items import Item, ItemIn
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.storage import catalogue, imports
from mgat.storage.event_log import read_snapshot
from mgat.storage.log_reader import read_head, read_tail
from mgat.storage.log_writer import append_events
from tests.support.shops import open_test_store

BASE_TIME = 1_700_000_000_000


def import_views(store, *rows):
    """Import a view for each of `rows`: item id, offset from `BASE_TIME`, price and brand."""
    schema = {"item_id": str, "timestamp": int, "price": float, "brand": str}
    frame = pl.DataFrame(rows, schema, orient="row")
    events = frame.with_columns(
        pl.col("timestamp") + BASE_TIME, user_id=pl.lit("u"), event=pl.lit("view")
    )
    return run_import(store, ImportRequest([events], []))[1]


def get_price_and_brand(store, item_id="a"):
    return [
        (item["price"], item["brand"]) for item in catalogue.read_listed_items(store, [item_id])
    ]


def test_explicit_values_override_observed_values_in_any_order(any_store):
    import_views(any_store, ("a", 5, 1.0, "first"))
    catalogue.put_items(any_store, [{"item_id": "a", "price": 1.0}])
    import_views(any_store, ("a", 9, 2.0, "later"))
    import_views(any_store, ("a", 7, 3.0, "an old export"))
    assert get_price_and_brand(any_store) == [(1.0, "later")]
    catalogue.put_items(any_store, [{"item_id": "a", "brand": None}])
    import_views(any_store, ("a", 11, 2.0, "again"))
    assert get_price_and_brand(any_store) == [(1.0, None)]


def test_repeated_observation_adds_no_item_to_the_log(store):
    import_views(store, ("a", 1, 1.0, None))
    seq = read_head(store).seq
    import_views(store, ("a", 9, 1.0, None))
    import_views(store, ("a", 5, 2.0, None))
    assert (get_price_and_brand(store), read_tail(store, seq).items) == ([(1.0, None)], [])


OBSERVATIONS = st.tuples(
    st.sampled_from("ab"), st.sampled_from([None, 1.0, 2.0]), st.sampled_from([None, "x", "y"])
)


@settings(max_examples=15)
@given(st.lists(OBSERVATIONS, min_size=1, max_size=12), st.randoms())
def test_catalogue_at_timestamp_reflects_only_earlier_events(
    tmp_path_factory, observations, random
):
    rows = [(item, time, price, brand) for time, (item, price, brand) in enumerate(observations)]
    store = open_test_store(tmp_path_factory.mktemp("moment"))
    catalogue.put_items(store, [{"item_id": "b", "brand": "stated"}])
    import_views(store, *random.sample(rows, len(rows)))
    contents = read_snapshot(store)
    for cutoff in range(len(rows) + 1):
        expected = {"b": (None, "stated")}
        for item, _, price, brand in rows[:cutoff]:
            old_price, old_brand = expected.get(item, (None, None))
            if price or brand:
                expected[item] = price or old_price, "stated" if item == "b" else brand or old_brand
        actual = {
            item.item_id: (item.price, item.brand)
            for item in contents.get_items_at(BASE_TIME + cutoff)
        }
        assert actual == expected


def test_attributes_change_by_name_and_are_undone_by_name(any_store):
    def put_item(**fields):
        catalogue.put_items(
            any_store, [ItemIn(item_id="a", **fields).model_dump(exclude_unset=True)]
        )

    put_item(category=["x", "y"], attributes={"colour": "red", "size": 1, "fits": ["S"]})
    frame = pl.DataFrame({"item_id": ["a"], "colour": ["blue"], "size": [2], "margin": [0.5]})
    _, stored_import = run_import(any_store, ImportRequest([], [frame]))
    put_item(attributes={"size": 3, "fits": None})
    imports.undo_import(any_store, stored_import.id)
    [item] = read_tail(any_store, 0).items
    assert (item.categories, item.attributes) == (("x", "y"), {"colour": "red", "size": 3})
    with pytest.raises(ValidationError, match="price is a field"):
        put_item(attributes={"price": 1})


def test_deleted_item_is_restored_only_by_explicit_update(any_store):
    import_views(any_store, ("a", 1, 1.0, "x"))
    catalogue.delete_item(any_store, "a")
    import_views(any_store, ("a", 2, 2.0, "x"))
    [item] = read_tail(any_store, 0).items
    assert item == Item("a", available=False, listed=False, seq=item.seq, added_at=item.added_at)
    catalogue.put_items(any_store, [{"item_id": "a"}])
    assert read_tail(any_store, 0).items[0].available is None


def test_the_lines_of_an_order_share_a_number_and_an_event_id(any_store):
    def build_order_line(user, item, order, **fields):
        return EventIn(
            user_id=user, item_id=item, behavior="buy", order_id=order, **fields
        ).to_event(BASE_TIME)

    first_order = [build_order_line("u", item, 1, event_id="e") for item in "ab"]
    other_lines = [
        build_order_line("u", "a", 2),
        build_order_line("u", "a", None),
        build_order_line("v", "a", 1),
        build_order_line("w", "a", None, quantity=-2),
    ]
    assert append_events(any_store, [first_order, first_order, other_lines]) == [2, 0, 4]
    assert (other_lines[-1].behavior, other_lines[-1].quantity) == ("refund", 2)
    log, orders = read_snapshot(any_store).log, {}
    for user, item, order in zip(log.user, log.item, log.order, strict=True):
        orders.setdefault(order, []).append(log.users[user] + log.items[item])
    assert orders.pop(0) == ["wa"]
    assert sorted(map(sorted, orders.values())) == [["ua"], ["ua", "ub"], ["va"]]
    assert log.select_events(log.order != 0).order.all()


def test_order_line_is_deduplicated_within_a_day(store):
    times = [BASE_TIME, BASE_TIME + 5000, BASE_TIME + 30 * clock.DAY]
    append_events(store, [[Event("u", "a", "buy", time, order_id="o") for time in times]])
    assert read_snapshot(store).log.time.tolist() == [times[0], times[2]]


def test_log_tail_lists_stored_and_undone_imports(any_store):
    old = import_views(any_store, ("a", 1, None, None))
    seq = read_head(any_store).seq
    frame = pl.DataFrame({"user_id": ["u"], "sku": "b", "order_id": "o", "ts": BASE_TIME})
    _, new = run_import(any_store, ImportRequest([frame], []))
    imports.undo_import(any_store, old.id)
    tail = read_tail(any_store, seq)
    assert (tail.imports, tail.undone) == ([new.id], [old.id])
