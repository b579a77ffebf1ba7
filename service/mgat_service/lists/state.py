"""Warm-up of the live state, and queries on it other than lists."""

from contextlib import suppress
from typing import Any

from mgat import clock
from mgat.domain.options import Query
from mgat.errors import QueryError
from mgat.recommendation.live import LiveState
from mgat.recommendation.query import resolve_query
from mgat.recommendation.serving.cache_keys import CacheKeyBuilder
from mgat.recommendation.serving.entries import build_entries
from mgat.recommendation.serving.requests import ListRequest, build_plan
from mgat.recommendation.sources.batch import Batch
from mgat.recommendation.sources.mgat import Mgat

_WARM_UP_BATCH_SIZE = 4


def warm_up_state(live: LiveState) -> None:
    """Compute one list per model and placement, so that no request waits for a kernel to load or
    compile, or for an attribute column to be built."""
    for batch_size in (1, _WARM_UP_BATCH_SIZE):  # A single user takes a different search path.
        users = live.load_users(
            [live.snapshot.users[0]] * batch_size, [[(0, 0, live.manifest.clock)]] * batch_size
        )
        for model in live.manifest.models:
            live.recommender.recommend(users, resolve_query(Query(model=model), live.manifest))
    user, items = live.snapshot.users[0], (live.snapshot.items[0],)
    for name in live.placements:
        with suppress(QueryError):
            plan = build_plan(live, ListRequest(Query(k=0), user, items, placement=name))
            CacheKeyBuilder(live).build_key(plan)
            build_entries(live, [plan])


def get_search_device(live: LiveState) -> str:
    return live.recommender.get_source("mgat", Mgat).index.device


def get_latest_events(live: LiveState, user_id: str, k: int) -> tuple[int, list[dict[str, Any]]]:
    """Return the number of events in the user's history, and the latest `k`, newest first."""
    events = Batch(live.snapshot, live.load_users([user_id])).events
    columns = (events.items, events.behaviors, events.times)
    latest_rows = zip(*(column[::-1][:k].tolist() for column in columns), strict=True)
    return len(events.items), [
        {
            "item_id": live.catalogue.get_item_id(item),
            "behavior": live.manifest.behaviors[behavior],
            "timestamp": None if time == clock.UNTIMED else clock.format_iso(time),
        }
        for item, behavior, time in latest_rows
    ]
