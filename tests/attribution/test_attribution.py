"""Attribution and totals on both databases, against worked examples."""

import polars as pl
import pytest
import sqlalchemy as sa

from mgat import clock
from mgat.attribution import personal_data, served_lists
from mgat.attribution.recompute import update_attribution
from mgat.attribution.totals import read_stats
from mgat.clock import DAY, HOUR, MINUTE
from mgat.domain.events import Event
from mgat.domain.ids import compute_digest
from mgat.maintenance.backup import create_backup, restore_backup
from mgat.maintenance.erasure import erase_user
from mgat.storage import attribution_schema, imports
from mgat.storage.catalogue import put_items
from mgat.storage.log_reader import read_head
from mgat.storage.log_writer import append_events, merge_visitor
from tests.support.shops import find_files_containing, import_frames, open_test_store

START_TIME = (clock.now() // DAY - 20) * DAY + HOUR
FIRST_LIST_ID, SECOND_LIST_ID = (
    served_lists.ListIdGenerator().generate_id(time) for time in (START_TIME, START_TIME + DAY)
)
ENTRIES = served_lists.serialize_entries(0, list("abc"), ["popular", "popular", "pinned"])


def record_list(store, user="u", list_id=FIRST_LIST_ID, placement="home"):
    time, seq = served_lists.parse_list_time(list_id), read_head(store).seq
    served_lists.write_lists(
        store,
        [
            served_lists.ServedList(
                list_id, time, seq, compute_digest(user), placement, ENTRIES, True
            )
        ],
    )


def make_click(item, delay_ms, list_id=FIRST_LIST_ID, user="u"):
    return Event(user, item, "view", START_TIME + delay_ms, list_id=list_id)


def make_purchase(item, delay_ms, user="u", price=10, **fields):
    return Event(user, item, "buy", START_TIME + delay_ms, price=price, **fields)


def make_refund(item, delay_ms, **fields):
    return Event("u", item, "refund", START_TIME + delay_ms, **fields)


def compute_totals(store, placement=None):
    update_attribution(store)
    stats = read_stats(store, placement)
    return stats.clicks, stats.orders, stats.revenue


CASES = {
    "a click counts once": (
        [make_click("a", 1), make_click("a", 2), make_click("b", 3)],
        (2, 0, 0),
    ),
    "not in the list": (
        [make_click("z", 1), make_purchase("z", 2, list_id=FIRST_LIST_ID)],
        (0, 0, 0),
    ),
    "an unknown list": ([make_click("a", 1, "nonsense"), make_purchase("a", 2)], (0, 0, 0)),
    "a late click": ([make_click("a", 8 * DAY)], (0, 0, 0)),
    "shown but not clicked": ([make_purchase("a", 1)], (0, 0, 0)),
    "an order after a click": (
        [make_click("a", 1), make_purchase("a", 6 * DAY, quantity=3)],
        (1, 1, 30),
    ),
    "an order before the click": ([make_purchase("a", 1), make_click("a", MINUTE)], (1, 0, 0)),
    "a late order": ([make_click("a", 1), make_purchase("a", 8 * DAY)], (1, 0, 0)),
    "another user's order": ([make_click("a", 1), make_purchase("a", 2, "v")], (1, 0, 0)),
    "an order that names the list": ([make_purchase("a", 1, list_id=FIRST_LIST_ID)], (0, 1, 10)),
    "a retry with no id": (
        [make_purchase("a", n * MINUTE, list_id=FIRST_LIST_ID) for n in (1, 2)],
        (0, 1, 10),
    ),
    "two lines": (
        [make_purchase(x, ord(x), list_id=FIRST_LIST_ID, order_id="o") for x in "ab"],
        (0, 1, 20),
    ),
    "two orders": (
        [make_purchase(x, ord(x), list_id=FIRST_LIST_ID, order_id=x) for x in "ab"],
        (0, 2, 20),
    ),
    "only the copy has the price": (
        [
            make_purchase("a", 1, price=None, list_id=FIRST_LIST_ID, order_id="o"),
            make_purchase("a", HOUR, order_id="o"),
        ],
        (0, 1, 10),
    ),
    "a refund": (
        [make_click("a", 1), make_purchase("a", 2), make_refund("a", 15 * DAY)],
        (1, 0, 0),
    ),
    "a duplicated partial refund": (
        [make_purchase("a", 1, list_id=FIRST_LIST_ID, order_id="o", quantity=3)]
        + [make_refund("a", DAY + n * MINUTE, order_id="o", quantity=1) for n in (1, 2)],
        (0, 1, 20),
    ),
    "a refund without an id is a copy of at most one with an id": (
        [make_purchase("a", 1, list_id=FIRST_LIST_ID, order_id="o", quantity=3)]
        + [
            make_refund("a", DAY + n * MINUTE, order_id="o", quantity=1, event_id=event_id)
            for n, event_id in enumerate((None, "r1", "r2"))
        ],
        (0, 1, 10),
    ),
    "one of two lines refunded": (
        [
            *(make_purchase(x, 1, list_id=FIRST_LIST_ID, order_id="o") for x in "ab"),
            make_refund("a", DAY),
        ],
        (0, 1, 10),
    ),
    "another order refunded": (
        [
            make_purchase("a", -HOUR, order_id="p"),
            make_purchase("a", 1, list_id=FIRST_LIST_ID, order_id="o"),
            make_refund("a", DAY, order_id="p"),
        ],
        (0, 1, 10),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_attribution_is_independent_of_arrival_order(tmp_path, case):
    events, expected = CASES[case]
    for name, ordered_events in {"forward": events, "reversed": events[::-1]}.items():
        store = open_test_store(tmp_path / name)
        record_list(store)
        for event in ordered_events * 2:
            append_events(store, [[event]])
            update_attribution(store)
        assert compute_totals(store) == expected


def test_totals_by_day_position_and_reason_and_the_last_click_wins(any_store):
    record_list(any_store)
    record_list(any_store)  # A write that is repeated.
    record_list(any_store, list_id=SECOND_LIST_ID, placement="cart")
    events = [
        make_click("a", 1),
        make_click("c", 2),
        make_click("a", DAY + 1, SECOND_LIST_ID),
        make_purchase("a", 2 * DAY),
    ]
    append_events(any_store, [events])
    assert (compute_totals(any_store, "home"), compute_totals(any_store, "cart")) == (
        (2, 0, 0),
        (1, 1, 10),
    )
    stats = read_stats(any_store)
    days = [(day.day, day.lists, day.clicks, day.revenue) for day in stats.days]
    assert days == [
        (clock.format_iso(START_TIME)[:10], 1, 2, 0),
        (clock.format_iso(START_TIME + DAY)[:10], 1, 1, 10),
    ]
    assert [position.click_rate for position in stats.positions] == [1, 0, 0.5]
    assert [(reason.reason, reason.shown, reason.clicks) for reason in stats.reasons] == [
        ("pinned", 2, 1),
        ("popular", 4, 2),
    ]
    assert read_stats(any_store, days=20).lists == 1


def test_an_import_counts_once_and_can_be_undone(any_store):
    record_list(any_store)
    append_events(
        any_store,
        [[make_click("a", 1), make_click("b", 1), make_purchase("a", 5000, order_id="o")]],
    )
    lines = [make_purchase(item, MINUTE, order_id="o")._asdict() for item in "ab"]
    frame = pl.DataFrame(lines).drop("event_id", "quantity", "list_id")
    stored_imports = []
    for _ in range(2):
        stored_imports.append(import_frames(any_store, frame)[1])
        assert compute_totals(any_store) == (2, 1, 20)
    for stored_import in filter(None, stored_imports):
        imports.undo_import(any_store, stored_import.id)
    assert compute_totals(any_store) == (2, 1, 10)


def test_merged_visitor_click_attributes_order_at_catalogue_price(any_store):
    put_items(any_store, [{"item_id": "a", "price": 7.5}])
    record_list(any_store, "cookie")
    append_events(
        any_store, [[make_click("a", 1, user="cookie"), make_purchase("a", HOUR, price=None)]]
    )
    assert compute_totals(any_store) == (1, 0, 0)
    merge_visitor(any_store, "u", "cookie")
    assert compute_totals(any_store) == (1, 1, 7.5)


def test_click_is_attributed_after_its_list_is_flushed(store, monkeypatch):
    record_list(store)
    late_list_id = served_lists.ListIdGenerator().generate_id(now := clock.now())
    append_events(store, [[Event("u", "a", "view", now, list_id=late_list_id)]])
    assert compute_totals(store) == (0, 0, 0)
    record_list(store, list_id=late_list_id)
    monkeypatch.setattr(clock, "now", lambda: now + MINUTE)
    assert compute_totals(store) == (1, 0, 0)


def count_personal_rows(store):
    tables = (
        attribution_schema.served_lists,
        attribution_schema.fatigue,
        attribution_schema.actions,
        attribution_schema.recompute_queue,
    )
    with store.engine.connect() as connection:
        return [
            connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in tables
        ]


def test_a_deletion_leaves_only_totals_also_after_a_restore(any_store, tmp_path):
    user = "private-person"
    record_list(any_store, user)
    append_events(any_store, [[make_click("a", 1, user=user), make_purchase("a", 2, user)]])
    assert compute_totals(any_store) == (1, 1, 10)
    assert count_personal_rows(any_store) == [1, 1, 2, 0]
    with any_store.engine.connect() as connection:
        assert connection.scalar(
            sa.select(attribution_schema.served_lists.c.person)
        ) == compute_digest(user)
    create_backup(any_store, tmp_path / "backup")
    pending_list = served_lists.ServedList(
        SECOND_LIST_ID,
        START_TIME + DAY,
        read_head(any_store).seq,
        compute_digest(user),
        "home",
        ENTRIES,
        True,
    )
    erase_user(any_store, user)
    served_lists.write_lists(any_store, [pending_list])
    assert (count_personal_rows(any_store), read_stats(any_store).lists) == ([0] * 4, 2)
    restore_backup(any_store, tmp_path / "backup", replace=True)
    assert (count_personal_rows(any_store), compute_totals(any_store)) == ([0] * 4, (1, 1, 10))
    assert find_files_containing(user, any_store.settings.home) == []


def test_list_expiry_preserves_totals_and_refund_attribution(any_store):
    record_list(any_store)
    append_events(
        any_store,
        [[make_click("a", 1), make_click("b", 1), make_purchase("a", 2), make_purchase("b", HOUR)]],
    )
    assert compute_totals(any_store) == (2, 2, 20)
    personal_data.expire_batch(any_store)
    assert count_personal_rows(any_store)[0] == 1
    home, url = any_store.settings.home, any_store.settings.database_url
    personal_data.expire_batch(open_test_store(home, database_url=url, list_days=10))
    append_events(any_store, [[make_refund("a", 15 * DAY)]])
    assert (compute_totals(any_store), count_personal_rows(any_store)[0]) == ((2, 1, 10), 0)
    personal_data.expire_batch(open_test_store(home, database_url=url, retention_days=2))
    assert (compute_totals(any_store), count_personal_rows(any_store)[2]) == ((2, 1, 10), 0)
    assert read_stats(any_store).lists == 1
