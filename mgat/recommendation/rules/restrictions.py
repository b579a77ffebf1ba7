"""The rules that decide which items are eligible."""

import numpy as np

from mgat.domain.behaviors import PURCHASE
from mgat.domain.filters import Filter
from mgat.domain.options import ListOptions, Query
from mgat.recommendation.lists import Eligibility
from mgat.recommendation.rules.base import (
    Finding,
    PipelineRun,
    Restriction,
    RestrictionRecord,
    Target,
)
from mgat.recommendation.state.catalogue import Catalogue


class AvailabilityFilter(Restriction):
    """Most sold-out items stay eligible, and `Order` drops them: see
    `Availability.get_retrievable_mask`."""

    def restrict_items(self, run: PipelineRun) -> Eligibility:
        return run.eligibility  # A run starts from the retrievable mask.

    def build_cache_key(self, query: Query, catalogue: Catalogue) -> object:
        return catalogue.availability.get_retrievable_mask()[1]

    def explain_item(
        self, run: PipelineRun, record: RestrictionRecord, item: int
    ) -> Finding | None:
        availability = run.catalogue.availability
        if not availability.available[item]:
            return Finding("It is not available.", "unavailable")
        if not availability.displayable[item]:
            return Finding("The catalogue lacks it, and no second user has touched it.", "unknown")
        return None


class AttributeFilter(Restriction):
    def is_active(self, query: Query) -> bool:
        return bool(query.filter.all_conditions)

    def restrict_items(self, run: PipelineRun) -> Eligibility:
        return run.restrict_to(run.catalogue.get_filter_mask(run.query.filter))

    def build_cache_key(self, query: Query, catalogue: Catalogue) -> object:
        return catalogue.get_filter_fingerprint(query.filter)

    def list_targets(self, options: ListOptions) -> list[Target]:
        item_filter = options.filter
        return (
            [Target(item_filter, item_filter.format_spec(), item_filter)]
            if item_filter.all_conditions
            else []
        )

    def describe_removal(self, run: PipelineRun, item: int) -> Finding:
        name = next(
            condition.name
            for condition in run.query.filter.all_conditions
            if not run.catalogue.get_filter_mask(Filter(conditions=(condition,)))[item]
        )
        value = run.catalogue.attributes.get_record(item).get(name)
        actual = "none" if value is None else repr(value)
        return Finding(f"It fails the filter on {name}: it has {actual}.", "filter")


class RequestedItems(Restriction):
    def is_active(self, query: Query) -> bool:
        return query.candidates is not None

    def restrict_items(self, run: PipelineRun) -> Eligibility:
        is_requested = np.zeros_like(run.eligibility.allowed)
        is_requested[run.context.requested] = True
        return run.restrict_to(is_requested)


class ExcludedItems(Restriction):
    tracks_dependencies = True

    def is_active(self, query: Query) -> bool:
        return bool(query.exclude_items)

    def restrict_items(self, run: PipelineRun) -> Eligibility:
        items = run.catalogue.find_indexes(run.query.exclude_items)
        is_kept = np.ones_like(run.eligibility.allowed)
        is_kept[items[items >= 0]] = False
        return run.restrict_to(is_kept)

    def describe_removal(self, run: PipelineRun, item: int) -> Finding:
        return Finding("It is among exclude_items.", "exclude")


class HiddenItems(Restriction):
    """Hides each row's anchors and its items with an `exclude` behaviour; also the variants of
    hidden purchases, and with `one_per_group`, those of the anchors."""

    tracks_dependencies = True

    def restrict_items(self, run: PipelineRun) -> Eligibility:
        query, batch, groups, current = (
            run.query,
            run.context.batch,
            run.catalogue.groups,
            run.eligibility,
        )
        eligibility = batch.build_eligibility(current.allowed, query.exclude)
        if groups and PURCHASE in query.exclude:
            purchases = batch.history_events.filter_entries(
                batch.history_events.behaviors == batch.manifest.behaviors.index(PURCHASE)
            )
            eligibility = eligibility.hide_items(
                groups.expand_variants((purchases.indptr, purchases.items))
            )
        if groups and query.one_per_group and len(batch.anchors[1]):
            eligibility = eligibility.hide_items(groups.expand_variants(batch.anchors))
        if run.dependencies:
            run.dependencies.add_scored_items((eligibility.indptr, eligibility.hidden))
        return eligibility.hide_items((current.indptr, current.hidden))

    def describe_removal(self, run: PipelineRun, item: int) -> Finding:
        batch, variants = run.context.batch, run.catalogue.groups.get_members(item)
        if item in batch.anchors[1]:
            return Finding("The list is about it.", "asked_about")
        if run.query.one_per_group and np.isin(batch.anchors[1], variants).any():
            return Finding("The list is about a variant of it.", "asked_about")
        for behavior in run.query.exclude:
            items = batch.history_events.items[
                batch.history_events.behaviors == batch.manifest.behaviors.index(behavior)
            ]
            if item in items:
                return Finding(
                    f"The user's history has a {behavior} of it, which this list hides.", "exclude"
                )
        return Finding(
            "The user has bought a variant of it, and this list hides purchases.", "exclude"
        )
