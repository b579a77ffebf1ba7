"""Fatigue counts sessions, not requests, and changes no list within a session."""

import json

import pytest
import sqlalchemy as sa

import mgat_migrations
from mgat import clock
from mgat.attribution import fatigue
from mgat.clock import DAY, HOUR, MINUTE
from mgat.storage import attribution_schema
from tests.support.processes import extract_item_ids


@pytest.fixture
def advance_clock(api, monkeypatch):
    """Return a function that flushes served lists, then adds milliseconds to `clock.now`."""

    def advance_time(milliseconds):
        assert api.get("/stats")["caught_up"]
        previous_now = clock.now
        monkeypatch.setattr(clock, "now", lambda: previous_now() + milliseconds)

    return advance_time


def get_items(api, placement, **options):
    return extract_item_ids(api.get(f"/lists/{placement}", user="9", item="5", **options))


def put_rules(api, placement, **rules):
    api.send("PUT", f"/placements/{placement}", {"kind": "for-you", "k": 4} | rules)


def post_click(api, placement, user="other-user", index=0):
    response = api.get(f"/lists/{placement}", user=user, item="5")
    event = {"user_id": user, "item_id": extract_item_ids(response)[index], "behavior": "view"}
    api.get("/stats")
    api.send("POST", "/events", [event | {"list_id": response["list_id"]}])
    assert api.get("/stats", placement=placement)["clicks"]


@pytest.mark.parametrize("kind", ["for-you", "similar", "cart"])
def test_each_session_demotes_by_two_positions(api, placement, advance_clock, kind):
    put_rules(api, placement, kind=kind)
    ranking = get_items(api, placement, k=40)
    put_rules(api, placement, kind=kind, fatigue=True)
    post_click(api, placement)
    for _ in range(6):
        assert get_items(api, placement) == ranking[:4]
        advance_clock(20 * MINUTE)
    advance_clock(HOUR)
    expected = [ranking[index] for index in (0, 1, 4, 2, 5, 3, *range(6, 40))]
    pages = []
    for offset in range(0, 40, 4):
        pages += get_items(api, placement, offset=offset)
        advance_clock(MINUTE)
    assert pages == expected == get_items(api, placement, k=40)
    explanation = api.get("/explain", placement=placement, user="9", item="5", candidate=ranking[3])
    assert [explanation[name] for name in ("tired", "ignored_sessions", "position")] == [True, 1, 6]
    assert "in 1 earlier session." in explanation["why"]
    advance_clock(3 * DAY)
    assert get_items(api, placement) == ranking[:4]


@pytest.mark.parametrize(("rules", "has_clicks"), [({}, True), ({"fatigue": True}, False)])
def test_fatigue_needs_the_rule_and_credited_clicks(
    api, placement, advance_clock, rules, has_clicks
):
    put_rules(api, placement, **rules)
    if has_clicks:
        post_click(api, placement)
    expected = get_items(api, placement)
    for _ in range(3):
        advance_clock(HOUR)
        assert get_items(api, placement) == expected


def test_requests_to_other_placements_extend_the_session(api, placement, advance_clock):
    put_rules(api, placement, fatigue=True)
    post_click(api, placement)
    expected = get_items(api, placement)
    for _ in range(3):
        advance_clock(20 * MINUTE)
        get_items(api, "similar")
    assert get_items(api, placement) == expected


def test_pins_and_clicked_items_are_not_demoted(api, placement, advance_clock):
    put_rules(api, placement, model="popular")
    ranking = get_items(api, placement, k=40)
    put_rules(
        api, placement, model="popular", fatigue=True, pin=[{"item": ranking[0], "position": 1}]
    )
    post_click(api, placement, user="9", index=1)
    for _ in range(8):
        get_items(api, placement)
        advance_clock(HOUR)
    entries = api.get(f"/lists/{placement}", user="9", item="5")["items"]
    assert [entry["item"] for entry in entries[:2]] == ranking[:2]
    assert [entry["item"] for entry in entries[2:]] != ranking[2:4]
    scores = [entry["score"] for entry in entries]
    assert scores == sorted(scores, reverse=True)


def test_migration_converts_request_counts_to_one_session(any_store):
    now = clock.now()
    expires_at = now + 3 * DAY
    counts = {"often": [5, expires_at], "once": [1, expires_at], "clicked": [-1, expires_at]}
    row = {"now": now, "counts": json.dumps(counts), "tired": json.dumps({"often": expires_at})}
    with any_store.engine.begin() as connection:
        attribution_schema.metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
        mgat_migrations.upgrade(connection, "0005")
        insert = "INSERT INTO fatigue VALUES ('person', 'home', :now, :counts, :tired)"
        connection.execute(sa.text(insert), row)
        mgat_migrations.upgrade(connection)
        actual = [
            fatigue.read_ignored_counts(connection, ["person"], time)["person", "home"]
            for time in (now + MINUTE, now + HOUR, expires_at)
        ]
    assert actual == [(), (("often", 1), ("once", 1)), ()]
