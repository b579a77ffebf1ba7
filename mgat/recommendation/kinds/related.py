"""The fallback chain of item-to-item lists: bought together and similar items."""

from collections.abc import Iterator

import numpy as np

from mgat.kernels.arrays import Mask
from mgat.recommendation.lists import SAME_CATEGORY, Eligibility, Lists
from mgat.recommendation.sources.base import Context, get_source
from mgat.recommendation.sources.covisits import Covisits
from mgat.recommendation.sources.mgat import Mgat
from mgat.recommendation.sources.popular import Popular
from mgat.recommendation.sources.ranker import Ranker


def iter_related_lists(
    context: Context, eligibility: Eligibility, depth: int, model: str | None
) -> Iterator[Lists]:
    """Chain the ranker, item neighbours and best sellers. A `model` skips the stages before it."""
    if model != "popular":
        yield from _rank_by_anchors(context, eligibility, depth, use_ranker=model != "mgat")
    yield context.sources["popular"].retrieve_items(context, eligibility, depth)


def _rank_by_anchors(
    context: Context, eligibility: Eligibility, depth: int, *, use_ranker: bool
) -> Iterator[Lists]:
    ranker, is_short = context.sources.get("ranker"), np.ones(len(context), bool)
    if use_ranker and isinstance(ranker, Ranker) and context.scenario in ranker.scorers:
        yield (ranking := ranker.retrieve_items(context, eligibility, depth))
        is_short = (ranking.items >= 0).sum(axis=1) < depth
    lists, (indptr, anchors) = Lists.empty(len(context), depth), context.batch.anchors
    for row in np.flatnonzero(np.diff(indptr) * is_short).tolist():
        latest_anchor = int(anchors[indptr[row + 1] - 1])
        lists.get_row(row).fill(
            _iter_item_neighbors(context, latest_anchor, eligibility.allowed),
            eligibility.get_row(row),
        )
    yield lists


def _iter_item_neighbors(context: Context, item: int, allowed: Mask) -> Iterator[Lists]:
    """Yield co-purchased items in the `together` scenario, then the nearest neighbours of `item` in
    MGAT's space. For a new item, yield the best sellers of its category."""
    sources, categories = context.sources, context.catalogue.category
    if item < len(context.catalogue.known_items):
        if context.scenario == "together":
            yield get_source(sources, "covisits", Covisits).get_bought_together(item)
        yield from get_source(sources, "mgat", Mgat).iter_similar_items(item, allowed)
    elif categories[item]:
        best_sellers = get_source(sources, "popular", Popular).get_best_sellers(context.behavior)
        is_same_category = categories[best_sellers.items] == categories[item]
        yield Lists.from_arrays(
            best_sellers.items[is_same_category],
            best_sellers.scores[is_same_category],
            SAME_CATEGORY,
        )
