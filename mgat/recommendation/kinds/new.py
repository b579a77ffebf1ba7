"""The items that are new to the shop."""

from collections.abc import Iterator

import numpy as np

from mgat.kernels.arrays import Indexes
from mgat.recommendation.cache_dependencies import CacheDependencies
from mgat.recommendation.kinds.base import ListKind, Retrieval
from mgat.recommendation.lists import (
    NEW_ITEM,
    RECENTLY_ADDED,
    Eligibility,
    Lists,
)
from mgat.recommendation.sources.attributes import compute_code_fractions
from mgat.recommendation.sources.base import Context
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.fingerprints import combine_hashes
from mgat.recommendation.state.trends import Trends


class New(ListKind):
    absence_message = "It is not known to be new."

    def generate_candidates(self, retrieval: Retrieval) -> Iterator[Lists]:
        yield from iter_new_item_lists(retrieval.context, retrieval.eligibility, retrieval.depth)
        yield Lists.from_unscored(retrieval.context.catalogue.get_uncatalogued_items(), NEW_ITEM)
        yield Lists.from_unscored(retrieval.snapshot.latest_arrivals, RECENTLY_ADDED)

    def build_cache_key(self, catalogue: Catalogue, trends: Trends) -> object:
        return combine_hashes(catalogue.hashes[catalogue.get_uncatalogued_items()])

    def record_dependencies(
        self, retrieval: Retrieval, first_ranking: Lists, dependencies: CacheDependencies
    ) -> None:
        history = retrieval.context.batch.history
        dependencies.add_scored_items((history.indptr, history.items))


def iter_new_item_lists(context: Context, eligibility: Eligibility, depth: int) -> Iterator[Lists]:
    """Yield catalogued items without events: first by affinity to the user, then newest first."""
    newest = context.catalogue.get_newest_items()
    if text_source := context.sources.get("text"):
        yield text_source.retrieve_new_items(context, eligibility, depth)
    else:
        yield _rank_by_attribute_affinity(
            context, eligibility, newest[eligibility.allowed[newest]], depth
        )
    yield Lists.from_unscored(newest, NEW_ITEM)


def _rank_by_attribute_affinity(
    context: Context, eligibility: Eligibility, items: Indexes, depth: int
) -> Lists:
    """Rank `items` by the fractions of the user's history with the same category and brand."""
    profiles, catalogue, lists = (
        context.batch.history,
        context.catalogue,
        Lists.empty(len(context), depth),
    )
    for row in np.flatnonzero(np.diff(profiles.indptr)).tolist():
        profile, rows = profiles.take(np.array([row])), np.zeros(len(items), np.int64)
        category, brand = (
            compute_code_fractions(
                profile.indptr, codes[profile.items], profile.intent, rows, codes[items]
            )
            for codes in (catalogue.category, catalogue.brand)
        )
        matches = np.flatnonzero(affinity := category + brand)
        matches = matches[np.argsort(-affinity[matches], kind="stable")]
        lists.get_row(row).extend(
            Lists.from_arrays(items[matches], affinity[matches], NEW_ITEM), eligibility.get_row(row)
        )
    return lists
