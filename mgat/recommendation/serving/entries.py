"""Computes the lists of plans and converts them to response entries."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from mgat.domain.items import FIELDS
from mgat.domain.options import Query
from mgat.recommendation.cache_dependencies import CacheDependencies
from mgat.recommendation.lists import REASONS, REQUESTED, Lists, list_reason_names
from mgat.recommendation.live import LiveState
from mgat.recommendation.serving.requests import Plan
from mgat.recommendation.slices import Slices, run_all_slices
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.users.histories import Users

_ENTRIES_PER_SLICE = 500
Entry = dict[str, Any]
"""`item`, `score`, `reason`, and the requested fields."""


def group_by_query(plans: Sequence[Plan]) -> list[list[int]]:
    """Return the indexes of `plans`, grouped into batches that can be ranked together."""
    groups: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for index, plan in enumerate(plans):
        groups[plan.query.digest, bool(plan.ignored_counts)].append(index)
    return list(groups.values())


def load_plan_users(live: LiveState, plans: Sequence[Plan]) -> Users:
    session_events = [
        [
            encoded_event
            for event in plan.session_events
            if (encoded_event := live.encode_event(*event))
        ]
        for plan in plans
    ]
    return live.load_users(
        [plan.user for plan in plans], session_events, [plan.anchors for plan in plans]
    )


def build_entries(live: LiveState, plans: Sequence[Plan]) -> list[list[Entry]]:
    """Return the entries of each of `plans`, which must have the same query."""
    return run_all_slices(build_entries_in_slices(live, plans, dependencies=None))


def build_entries_in_slices(
    live: LiveState, plans: Sequence[Plan], dependencies: CacheDependencies | None
) -> Slices[list[list[Entry]]]:
    query, users = plans[0].query, load_plan_users(live, plans)
    yield
    if query.candidates is None:
        counts = [plan.ignored_counts for plan in plans] if plans[0].ignored_counts else ()
        run = live.recommender.run_pipeline(
            users, query, dependencies=dependencies, ignored_counts=counts
        )
        return (yield from _convert_to_entries(live, run.lists, query))
    unpaged_query = replace(query, offset=0, k=query.offset + query.k)
    rows = yield from _convert_to_entries(
        live, live.recommender.recommend(users, unpaged_query), query
    )
    unknown_ids = _find_unknown_candidates(live.catalogue, query)
    for row in rows:
        defaults = {"score": row[-1]["score"] if row else 0.0, "reason": REASONS[REQUESTED]}
        row += [
            {"item": item_id, **defaults, **dict.fromkeys(query.fields)} for item_id in unknown_ids
        ]
    return [row[query.offset : query.offset + query.k] for row in rows]


def get_item_fields(catalogue: Catalogue, item: int, names: Sequence[str]) -> Entry:
    """Return the fields `names` of `item`. An attribute named `item`, `score` or `reason` is
    returned only within `attributes`."""
    record = catalogue.attributes.get_record(item)
    values = {name: record.get(name) for name in names if name not in ("item", "score", "reason")}
    if "attributes" in values:
        values["attributes"] = {name: value for name, value in record.items() if name not in FIELDS}
    if "available" in values:
        values["available"] = record.get("available", True)
    if "item_id" in values:
        values["item_id"] = catalogue.get_item_id(item)
    return values


def _convert_to_entries(live: LiveState, lists: Lists, query: Query) -> Slices[list[list[Entry]]]:
    yield
    catalogue, reasons = live.catalogue, list_reason_names(live.manifest.behaviors)
    items, scores = lists.items.tolist(), lists.scores.astype(float).round(6).tolist()
    get_item_id = catalogue.get_item_id
    rows: list[list[Entry]] = [
        [
            {"item": get_item_id(item), "score": score, "reason": reasons[reason]}
            for item, score, reason in zip(*row, strict=True)
            if item >= 0
        ]
        for row in zip(items, scores, lists.reasons.tolist(), strict=True)
    ]
    for row, row_items in zip(rows, items, strict=True) if query.fields else ():
        for batch in batched(zip(row, row_items, strict=False), _ENTRIES_PER_SLICE, strict=False):
            for entry, item in batch:
                entry |= get_item_fields(catalogue, item, query.fields)
            yield
    return rows


def _find_unknown_candidates(catalogue: Catalogue, query: Query) -> list[str]:
    """Return the ids of unknown candidates, which are listed last. With a filter, return none."""
    if query.filter.all_conditions:
        return []
    availability, excluded = catalogue.availability, set(query.exclude_items)
    item_ids = [item_id for item_id in query.candidates or () if item_id not in excluded]
    index_by_id = dict(zip(item_ids, catalogue.find_indexes(item_ids).tolist(), strict=True))
    return [
        item_id
        for item_id, index in index_by_id.items()
        if index < 0 or (availability.available[index] and not availability.displayable[index])
    ]
