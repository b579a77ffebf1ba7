"""Events on unknown item ids add a bounded number of items to a worker's catalogue."""

import polars as pl
import pytest

from mgat.domain.events import Event
from mgat.recommendation.state import unknown_items
from mgat.recommendation.state.events import MAX_EVENTS_PER_BEHAVIOR
from mgat.storage.catalogue import put_items
from mgat.storage.log_reader import read_tail
from mgat.storage.log_writer import append_events
from mgat_trainer.synthetic.shop import END
from tests.support.shops import import_frames, load_live_state


def get_live_item_ids(shop, user_id):
    return [
        shop.catalogue.get_item_id(item)
        for item in shop.load_users([user_id]).live_events.items.tolist()
    ]


def test_one_user_cannot_exhaust_the_capacity(shop_store, caplog):
    shop = load_live_state(shop_store)
    initial_size = shop.catalogue.size
    for start in range(0, 240_000, 10_000):
        shop.add_event_rows(
            [(0, "bot", f"id{n}", "view", END + n) for n in range(start, start + 10_000)]
        )
    assert shop.catalogue.size - initial_size == MAX_EVENTS_PER_BEHAVIOR
    assert caplog.text.count("unknown item ids") == 1

    shop.add_event_rows(
        [(0, "shopper", "launched", "view", END), (0, "bot", "ordered", "buy", END)]
    )
    assert get_live_item_ids(shop, "shopper") == ["launched"]
    assert "ordered" in get_live_item_ids(shop, "bot")


@pytest.mark.parametrize("source", ["posted", "imported"])
def test_capacity_holds_within_one_batch(shop_store, monkeypatch, source):
    monkeypatch.setattr(unknown_items, "MIN_CAPACITY", 1000)
    events = [Event(f"user{n}", f"id{n}", "view", END + n) for n in range(3000)]
    if source == "posted":
        append_events(shop_store, [events])
    else:
        import_frames(shop_store, pl.DataFrame(events, orient="row", schema=Event._fields))
    shop = load_live_state(shop_store)
    assert len(shop.unknown_items) == shop.event_count == 1000

    admitted_id = shop.catalogue.get_item_id(shop.catalogue.size - 1)
    put_items(shop_store, [{"item_id": "catalogued"}])
    item_ids = ["1", "catalogued", admitted_id, "rejected"]
    append_events(shop_store, [[Event("shopper", item_id, "view", END) for item_id in item_ids]])
    shop.apply_tail(read_tail(shop_store, shop.seq))
    assert sorted(get_live_item_ids(shop, "shopper")) == sorted(item_ids[:-1])
