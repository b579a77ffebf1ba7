"""Substitution between the variants of a product."""

import numpy as np

from mgat.domain.options import Query
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.lists import VARIANT, Lists
from mgat.recommendation.rules.base import (
    PipelineRun,
    Reordering,
    copy_lists,
)
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.snapshot import Snapshot


class VariantSubstitution(Reordering):
    """Replaces a sold-out item with a variant that has no events, and therefore no rank."""

    tracks_dependencies, explains_moves = True, False

    def is_active(self, query: Query) -> bool:
        return query.candidates is None and not LIST_KINDS[query.kind].lists_history_items

    def reorder_lists(self, run: PipelineRun, lists: Lists, length: int) -> Lists:
        catalogue, eligibility = run.catalogue, run.eligibility
        groups, displayable = catalogue.groups, catalogue.availability.displayable
        if not groups or not groups.has_new_variants:
            return lists
        lists = copy_lists(lists)
        is_replaceable = (lists.items >= 0) & groups.new_variant_mask[lists.items]
        examined_items = [np.zeros(0, np.int32)]
        for row, index in np.argwhere(is_replaceable & ~displayable[lists.items]).tolist():
            items = lists.items[row]
            members = groups.get_members(items[index])
            new_variants = members[members >= len(catalogue.known_items)]
            examined_items.append(new_variants)
            hidden = eligibility.hidden[eligibility.indptr[row] : eligibility.indptr[row + 1]]
            is_unused = ~np.isin(new_variants, hidden) & ~np.isin(new_variants, items[:index])
            for variant in new_variants[
                is_unused & eligibility.allowed[new_variants] & displayable[new_variants]
            ][:1]:
                items[items == variant] = -1
                items[index], lists.reasons[row, index] = variant, VARIANT
        if run.dependencies:
            run.dependencies.add_displayed_items(np.concatenate(examined_items))
        return lists


def find_proxy_variant(item: int, catalogue: Catalogue, snapshot: Snapshot) -> int | None:
    """For an `item` without events, return the best-selling variant with events, or None."""
    known_count = len(catalogue.known_items)
    if item < known_count:
        return None
    members = catalogue.groups.get_members(item)
    known_variants = members[members < known_count]
    return (
        int(known_variants[snapshot.popularity_ranks[known_variants].argmin()])
        if len(known_variants)
        else None
    )
