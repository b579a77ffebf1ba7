"""What fatigue costs in hits, replaying a real log through the service's fatigue code.

python -m benchmarks.fatigue EVENTS HOME [MAX_STEPS]     (HOME is trained once, then reused)

EVENTS is any timestamped log that `mgat import` reads. The first 70% of its events train a version.
Before each later event or order, the user requests `for-you`, and `similar` for their previous
item, with and without fatigue. A request is a hit if its 10 items include one of that event or
order, and a hit is recorded as a click. Only users with several replayed sessions are scored,
since fatigue cannot affect any other. MAX_STEPS stops the replay after that many events or orders.
"""

import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import sqlalchemy as sa

from benchmarks.measure import print_header, print_row
from mgat import Shop, clock
from mgat.attribution import fatigue, served_lists, totals
from mgat.domain.options import Query
from mgat.recommendation.live import LiveState, open_state
from mgat.recommendation.serving.entries import build_entries
from mgat.recommendation.serving.requests import ListRequest, build_plan
from mgat.storage import registry
from mgat.storage.event_log import read_snapshot

TRAINING_FRACTION, BOOTSTRAP_SAMPLES = 0.7, 2000
COUNTERS = ("requests", "changed", "hits_without", "hits_with")


def read_events(path: Path) -> pl.DataFrame:
    with tempfile.TemporaryDirectory() as home:
        shop = Shop(home)
        shop.import_events(path)
        log = read_snapshot(shop.store).log
        columns = {
            "user_id": [log.users[index] for index in log.user.tolist()],
            "item_id": [log.items[index] for index in log.item.tolist()],
            "behavior": [log.behaviors[index] for index in log.behavior.tolist()],
            "timestamp": log.time,
        }
        return pl.DataFrame(columns).sort("timestamp", maintain_order=True)


def count_sessions(events: pl.DataFrame) -> dict[str, int]:
    starts_session = (pl.col("timestamp").diff() >= fatigue.SESSION_TIMEOUT).fill_null(value=True)
    return dict(events.group_by("user_id").agg(starts_session.sum()).iter_rows())


def rank_items(live: LiveState, request: ListRequest) -> list[str]:
    return [entry["item"] for entry in build_entries(live, [build_plan(live, request)])[0]]


def replay_request(
    connection: sa.Connection, live: LiveState, request: ListRequest, targets: set[str]
) -> Counter[str]:
    """Serve `request` with and without fatigue, record the former, and return `COUNTERS`."""
    user, placement, now = str(request.user), str(request.placement), clock.now()
    counts = fatigue.read_ignored_counts(connection, [user], now).get((user, placement), ())
    baseline = rank_items(live, request)
    shown = rank_items(live, replace(request, ignored_counts=counts)) if counts else baseline
    entries = served_lists.serialize_entries(0, shown, [""] * len(shown))
    record = served_lists.ServedList("", now, 0, user, placement, entries, has_fatigue=True)
    fatigue.record_impressions(connection, served_lists.extract_impressions([record]))
    if clicked := targets.intersection(shown):
        fatigue.record_clicks(connection, [fatigue.Click(user, placement, i) for i in clicked], now)
        changes = totals.TotalsDelta()
        changes.get_sums(placement, now // clock.DAY, 1, "")[1] += len(clicked)
        changes.write_totals(connection)
    values = 1, set(shown) != set(baseline), not targets.isdisjoint(baseline), bool(clicked)
    return Counter(dict(zip(COUNTERS, map(int, values), strict=True)))


def replay_events(
    shop: Shop, events: pl.DataFrame, scored_users: set[str], max_steps: int | None
) -> dict[str, dict[str, Counter[str]]]:
    """Return `COUNTERS` by placement and user. Nothing is committed to the database."""
    live = open_state(shop.store, registry.load_last_good(shop.store))
    results: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    previous_items: dict[str, str] = {}
    steps = events.group_by("timestamp", "user_id", maintain_order=True).agg("item_id", "behavior")
    time = 0
    with shop.store.engine.connect() as connection, patch.object(clock, "now", lambda: time):
        for time, user, items, behaviors in steps[:max_steps].iter_rows():
            if user in scored_users:
                requests = [ListRequest(Query(k=0), user, placement="for-you")]
                if anchor := previous_items.get(user):
                    requests.append(ListRequest(Query(k=0), user, (anchor,), placement="similar"))
                for request in requests:
                    counters = replay_request(connection, live, request, set(items))
                    results[str(request.placement)][user].update(counters)
            live.add_event_rows(
                [(0, user, *event, time) for event in zip(items, behaviors, strict=True)]
            )
            previous_items[user] = items[-1]
    return results


def print_result(placement: str, by_user: dict[str, Counter[str]]) -> None:
    """The interval is a paired bootstrap over users."""
    table = np.array([[counters[name] for name in COUNTERS] for counters in by_user.values()])
    request_count, changed_count, hits_without, hits_with = table.sum(axis=0)
    indexes = np.random.default_rng(0).integers(len(table), size=(BOOTSTRAP_SAMPLES, len(table)))
    ratios = table[indexes, 3].sum(axis=1) / table[indexes, 2].sum(axis=1)
    low, high = np.percentile(ratios - 1, [2.5, 97.5])
    print_row(
        f"`{placement}`",
        f"{request_count:,}",
        f"{changed_count:,}",
        f"{hits_without / request_count:.4f}",
        f"{hits_with / request_count:.4f}",
        f"{hits_with / hits_without - 1:+.1%} ({low:+.1%} to {high:+.1%})",
    )


def main(path: Path, home: Path, max_steps: int | None = None) -> None:
    events, shop = read_events(path), Shop(home)
    is_training = pl.col("timestamp") < events["timestamp"][int(len(events) * TRAINING_FRACTION)]
    if not shop.versions():
        shop.import_events(events.filter(is_training))
        shop.train(search=False, sequences="off")
    replayed = events.filter(~is_training)
    session_counts = count_sessions(replayed)
    returning_users = {user for user, count in session_counts.items() if count > 1}
    print(f"{len(returning_users):,} of {len(session_counts):,} replayed users return.")
    print_header(
        "List", "Requests", "Changed", "HR@10 without", "With fatigue", "Change (95% interval)"
    )
    for placement, by_user in replay_events(shop, replayed, returning_users, max_steps).items():
        print_result(placement, by_user)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
