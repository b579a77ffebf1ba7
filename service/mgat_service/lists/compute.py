"""Computation of lists as serialized JSON."""

from typing import NamedTuple

import orjson

from mgat.domain.options import Query
from mgat.errors import MgatError
from mgat.recommendation.cache_dependencies import CacheDependencies
from mgat.recommendation.lists import CATALOGUE, POPULAR, REASONS
from mgat.recommendation.live import LiveState
from mgat.recommendation.serving.cache_keys import build_cache_validators
from mgat.recommendation.serving.entries import Entry, build_entries_in_slices, group_by_query
from mgat.recommendation.serving.requests import Plan
from mgat.recommendation.slices import Slices, run_all_slices

PERSONAL, FALLBACK = b"p", b"f"
_FALLBACK_REASONS = (REASONS[POPULAR], REASONS[CATALOGUE])


class ComputedList(NamedTuple):
    validator: bytes
    body: bytes
    """`PERSONAL` or `FALLBACK`, and then a JSON object without its opening brace."""


def compute_lists(live: LiveState, plans: list[Plan]) -> list[ComputedList | MgatError]:
    """Return the list or the error of each of `plans`, in order."""
    return run_all_slices(compute_lists_in_slices(live, plans))


def compute_lists_in_slices(
    live: LiveState, plans: list[Plan]
) -> Slices[list[ComputedList | MgatError]]:
    results: dict[int, ComputedList | MgatError] = {}
    for indexes in group_by_query(plans):
        query, dependencies = plans[indexes[0]].query, CacheDependencies.create_empty(len(indexes))
        try:
            rows = yield from build_entries_in_slices(
                live, [plans[index] for index in indexes], dependencies
            )
        except MgatError as error:
            results.update(dict.fromkeys(indexes, error))
            continue
        validators = build_cache_validators(live.catalogue, query, dependencies)
        for index, row, validator in zip(indexes, rows, validators, strict=True):
            results[index] = ComputedList(validator, _serialize_list(live, query, row))
    return [results[index] for index in range(len(plans))]


def _serialize_list(live: LiveState, query: Query, items: list[Entry]) -> bytes:
    default_ranking = "bought-together" if query.scenario == "together" else query.kind
    payload = {
        "behavior": query.behavior,
        "model": query.model or default_ranking,
        "version": live.manifest.id,
        "items": items,
    }
    is_fallback = query.model != "popular" and all(
        entry["reason"] in _FALLBACK_REASONS for entry in items
    )
    return (FALLBACK if is_fallback and items else PERSONAL) + orjson.dumps(payload)[1:]
