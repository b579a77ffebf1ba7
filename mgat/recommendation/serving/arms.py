"""Check that an experiment's arms differ, when it starts and for each request."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from mgat import clock
from mgat.attribution.exclusions import Reason
from mgat.domain.options import Query
from mgat.domain.rules import Placement
from mgat.errors import QueryError
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.serving.requests import resolve_placement, validate_placement
from mgat.storage.version import Version


class Treatment(NamedTuple):
    """What an arm other than a holdout serves."""

    rules: Placement
    version: Version | None
    """None before the first training."""


Treatments = Mapping[str, Treatment | None]
"""By arm name. None is a holdout."""


def validate_treatments(treatments: Treatments) -> None:
    """Raise `QueryError` if an arm cannot be served, or if two arms serve the same lists."""
    for name, treatment in treatments.items():
        try:
            if treatment:
                validate_placement(*treatment)
        except QueryError as error:
            raise QueryError("arms", f"Arm {name!r}: {error}") from None
    signatures = {name: _build_signature(treatment) for name, treatment in treatments.items()}
    for first, second in combinations(signatures, 2):
        if signatures[first] == signatures[second]:
            raise QueryError(
                "arms",
                f"Arms {first!r} and {second!r} would serve the same lists: with defaults filled"
                " in, their rules and versions are equal. Change or remove one.",
            )


def find_exclusion(treatments: Treatments, call_query: Query) -> Reason | None:
    """Return why a call with `call_query` is excluded from the experiment, or None if it is not.

    The result is the same for every arm, so that exclusions do not unbalance the arms.
    """
    arms = [
        (treatment.rules, treatment.version)
        for treatment in treatments.values()
        if treatment and treatment.version
    ]
    try:
        for rules, version in arms:
            if rules.model and rules.model not in LIST_KINDS[rules.kind].list_models(version):
                return "model_unavailable"
        base_queries = [resolve_placement(rules, Query(k=0), version) for rules, version in arms]
    except QueryError:  # The version lacks the arm's behavior.
        return "model_unavailable"
    first, *others = map(_build_signature, treatments.values())
    if all(signature == first for signature in others):
        return "identical_arms"
    try:
        overridden_queries = [
            resolve_placement(rules, call_query, version) for rules, version in arms
        ]
    except QueryError:  # An option of the call is invalid in some arm.
        return "call_override"
    for before, after in zip(base_queries, overridden_queries, strict=True):
        if (before.model, before.behavior) != (after.model, after.behavior):
            return "call_override"
    # Other options matter only if they remove a difference between two arms.
    for before_pair, after_pair in zip(
        combinations(base_queries, 2), combinations(overridden_queries, 2), strict=True
    ):
        if _find_differences(*before_pair) - _find_differences(*after_pair):
            return "call_override"
    return None


def _find_differences(first: Query, second: Query) -> set[str]:
    """Return the names of the options that a call can set and in which the queries differ."""
    differs = {
        "k": first.k != second.k,
        "exclude": first.exclude != second.exclude,
        "fields": set(first.fields) != set(second.fields),
    }
    return {name for name, value in differs.items() if value}


def _build_signature(treatment: Treatment | None) -> object:
    """Return a value that is equal for treatments that serve the same lists from now on."""
    if treatment is None:
        return None
    rules, version = treatment
    if version is None:
        return rules.model_copy(update={"fatigue": bool(rules.fatigue)}).model_dump()
    query = resolve_placement(rules, Query(k=0), version)
    query = replace(
        query,
        model=query.model or next(iter(LIST_KINDS[rules.kind].list_models(version)), None),
        boost=tuple(boost for boost in query.boost if boost.factor != 1),
        fields=tuple(sorted(query.fields)),
        pin=(),
    )
    pins = [pin for pin in rules.pin if not pin.until or clock.to_millis(pin.until) > clock.now()]
    return version.manifest.id, query, pins
