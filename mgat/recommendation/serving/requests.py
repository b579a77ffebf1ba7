"""Resolves a list request against the current version, catalogue and time."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from mgat import clock
from mgat.attribution.fatigue import IgnoredCounts
from mgat.domain.filters import CompiledCondition, Filter
from mgat.domain.ids import is_placeholder
from mgat.domain.options import ListOptions, Query, Scenario
from mgat.domain.rules import Placement
from mgat.errors import NotFoundError, QueryError
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.live import LiveState
from mgat.recommendation.query import resolve_query, validate_model
from mgat.recommendation.rules.variants import find_proxy_variant
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.columns import extract_terms
from mgat.storage import placements
from mgat.storage.version import Version

_MAX_CACHED_EXCLUDE_ITEMS = 20


@dataclass(frozen=True, slots=True)
class ListRequest:
    query: Query
    """With a placement, only the call's overrides; `k` = 0 then means the placement's `k`."""
    user: str | None = None
    items: tuple[str, ...] = ()
    """The ids of the anchor items."""
    session_events: tuple[tuple[str, str, int], ...] = ()
    """Item, behaviour and time of events that apply to this request only."""
    placement: str | None = None
    rules: Placement | None = None
    """The rules of the user's experiment arm, which replace the stored placement."""
    ignored_counts: IgnoredCounts = ()
    """The user's ignored impressions at this placement, for fatigue."""

    def __post_init__(self) -> None:
        """A placeholder such as `undefined` counts as an absent `user` or item."""
        if self.user is not None and is_placeholder(self.user):
            object.__setattr__(self, "user", None)
        if any(map(is_placeholder, self.items)):
            items = tuple(item_id for item_id in self.items if not is_placeholder(item_id))
            object.__setattr__(self, "items", items)
        if self.session_events:
            events = tuple(event for event in self.session_events if not is_placeholder(event[0]))
            object.__setattr__(self, "session_events", events)


class Plan(NamedTuple):
    """A fully resolved request."""

    query: Query
    user: str | None
    anchors: tuple[int, ...]
    session_events: tuple[tuple[str, str, int], ...]
    ignored_counts: IgnoredCounts = ()


class _CachedQuery(NamedTuple):
    placement: Placement | None
    query: Query
    valid_from: int
    valid_until: int
    """No pin starts or ends between `valid_from` and this time."""


def build_plan(live: LiveState, request: ListRequest) -> Plan:
    """Resolve `request`. A placement's attribute names are validated only when it is stored, so it
    keeps working if items later lose those attributes."""
    placement = None
    if request.placement is not None:
        placement = request.rules or placements.get_placement(live.placements, request.placement)
    kind = LIST_KINDS[(placement or request.query).kind]
    anchors = _resolve_anchors(live, request.items, required=kind.requires_item)
    scenario = request.query.scenario
    if placement:
        scenario = kind.select_scenario(
            len(anchors), is_personal=bool(request.user or request.session_events)
        )
    attributes = live.catalogue.attributes
    if filter_names := {condition.name for condition in request.query.filter.conditions}:
        placements.require_attributes("filter", filter_names, attributes.names)
    if request.query.fields:
        placements.require_attributes("fields", set(request.query.fields), attributes.names)
    query = build_query(live, request.query, placement, scenario, anchors)
    if query.scenario != "next":
        proxies = (find_proxy_variant(item, live.catalogue, live.snapshot) for item in anchors)
        anchors = tuple(
            dict.fromkeys([*anchors, *(proxy for proxy in proxies if proxy is not None)])
        )
    return Plan(query, request.user, anchors, request.session_events, request.ignored_counts)


def validate_placement(placement: Placement, version: Version | None) -> None:
    """Raise `QueryError` if `version` cannot serve `placement`. It is None before any training."""
    validate_model(placement.model, placement.kind, version)
    if version:
        resolve_placement(placement, Query(k=0), version)


def resolve_placement(placement: Placement, call_query: Query, version: Version) -> Query:
    """Return the query for an identified user's `call_query`, with the currently active pins."""
    scenario = LIST_KINDS[placement.kind].select_scenario(1, is_personal=True)
    return _resolve_for_version(
        _merge_placement(placement, call_query, scenario, clock.now()), call_query, version
    )


def build_query(
    live: LiveState,
    call_query: Query,
    placement: Placement | None,
    scenario: Scenario,
    anchors: tuple[int, ...],
) -> Query:
    query, catalogue = _get_cached_query(live, call_query, placement, scenario), live.catalogue
    if not query.filter.same and not any(boost.filter.same for boost in query.boost):
        return query
    boosts = tuple(
        boost.model_copy(update={"filter": _resolve_same_tests(catalogue, boost.filter, anchors)})
        for boost in query.boost
    )
    return replace(
        query, filter=_resolve_same_tests(catalogue, query.filter, anchors), boost=boosts
    )


def _resolve_same_tests(
    catalogue: Catalogue, item_filter: Filter, anchors: tuple[int, ...]
) -> Filter:
    """Replace each `same` test with a condition. Drop it if the anchors lack the attribute."""
    if not item_filter.same:
        return item_filter
    conditions, records = (
        list(item_filter.conditions),
        [catalogue.attributes.get_record(item) for item in anchors],
    )
    for name, same in item_filter.same:
        terms = tuple(
            sorted({term for record in records for term in extract_terms(name, record.get(name))})
        )
        if terms:
            conditions.append(
                CompiledCondition(name, terms) if same else CompiledCondition(name, none_of=terms)
            )
    return replace(item_filter, conditions=tuple(conditions), same=())


def _resolve_anchors(
    live: LiveState, item_ids: tuple[str, ...], *, required: bool
) -> tuple[int, ...]:
    anchors = tuple(
        item for item_id in item_ids if (item := live.catalogue.find_index(item_id)) >= 0
    )
    if required and not item_ids:
        raise QueryError("item", "A list of similar items needs an item to be about.")
    if required and not anchors:
        raise NotFoundError(f"No event or catalogue entry names the item {item_ids[0]!r}.")
    return tuple(dict.fromkeys(anchors))


def _get_cached_query(
    live: LiveState, call_query: Query, placement: Placement | None, scenario: Scenario
) -> Query:
    key, now = (call_query.digest, id(placement), scenario), clock.now()
    entry: _CachedQuery | None = live.query_cache.get(key)
    if entry is None or not entry.valid_from <= now < entry.valid_until:
        query, boundaries = call_query, []
        if placement:
            query = _merge_placement(placement, call_query, scenario, now)
            timestamps = [
                timestamp for pin in placement.pin for timestamp in (pin.start, pin.until)
            ]
            boundaries = [clock.to_millis(timestamp) for timestamp in timestamps if timestamp]
        valid_until = min(
            (boundary for boundary in boundaries if boundary > now), default=clock.FOREVER
        )
        valid_from = max(
            (boundary for boundary in boundaries if boundary <= now), default=clock.UNTIMED
        )
        query = _resolve_for_version(query, call_query, live.snapshot.version)
        if LIST_KINDS[query.kind].has_new_item_slots(query):
            query = replace(query, new_item_every=live.settings.new_item_every)
        # The entry references `placement`, so that its `id()` cannot be reused.
        entry = _CachedQuery(placement, query, valid_from, valid_until)
        if (
            call_query.candidates is None
            and len(call_query.exclude_items) <= _MAX_CACHED_EXCLUDE_ITEMS
        ):
            live.query_cache[key] = entry
    return entry.query


def _resolve_for_version(query: Query, call_query: Query, version: Version) -> Query:
    manifest, kind = version.manifest, LIST_KINDS[query.kind]
    validate_model(call_query.model, query.kind, version)
    if query.model and query.model not in kind.list_models(version):
        query = replace(query, model=None)  # The placement's: a retraining may drop a model.
    if query.scenario == "together" and query.model not in (None, "ranker"):
        query = replace(query, scenario="cart")  # Other models treat the item as a one-item cart.
    return resolve_query(kind.apply_defaults(query, manifest), manifest)


def _merge_placement(
    placement: Placement, call_query: Query, scenario: Scenario, now: int
) -> Query:
    """Merge `call_query` into `placement`. It can add restrictions but never remove a rule."""
    pins = [
        pin
        for pin in placement.pin
        if (pin.start is None or clock.to_millis(pin.start) <= now)
        and (pin.until is None or now < clock.to_millis(pin.until))
    ]
    one_per_group = placement.one_per_group
    if one_per_group is None:
        one_per_group = not LIST_KINDS[placement.kind].lists_history_items
    placement_options = {
        option.name: getattr(placement, option.name) for option in fields(ListOptions)
    }
    return replace(
        replace(call_query, **placement_options),
        scenario=scenario,
        k=call_query.k or placement.k,
        model=call_query.model or placement.model,
        behavior=call_query.behavior or placement.behavior,
        exclude=placement.exclude + call_query.exclude,
        filter=placement.filter.intersect(call_query.filter),
        fields=tuple(dict.fromkeys(placement.fields + call_query.fields)),
        one_per_group=one_per_group,
        fatigue=bool(placement.fatigue),
        pin=tuple(sorted(pins, key=lambda pin: pin.position)),
    )
