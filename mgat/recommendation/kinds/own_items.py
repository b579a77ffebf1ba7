"""The kinds that list only items of the user's history."""

from collections.abc import Iterator

import numpy as np

from mgat.kernels.arrays import Longs, Mask
from mgat.kernels.csr import expand_row_indexes
from mgat.recommendation.kinds.base import ListKind, Retrieval
from mgat.recommendation.lists import (
    HISTORY,
    Lists,
)
from mgat.recommendation.users.profiles import NEVER, Profiles


class BuyAgain(ListKind):
    lists_history_items = tracks_dependencies = True
    absence_message = "The user has not bought it, or has sent it back."

    def generate_candidates(self, retrieval: Retrieval) -> Iterator[Lists]:
        """Rank by the repurchase model, if the version has one; then by purchase count and
        recency."""
        context, purchase = retrieval.context, retrieval.snapshot.purchase
        if "repurchase" in context.sources:
            yield retrieval.query_source("repurchase")
        profiles = context.batch.profiles
        counts, last_times = profiles.counts[:, purchase], profiles.last_times[:, purchase]
        is_purchased = (counts > 0) & (profiles.intent > 0)
        yield _rank_profile_entries(
            profiles, is_purchased, (last_times, counts.astype(np.int64)), purchase
        )


class RecentlyViewed(ListKind):
    lists_history_items = tracks_dependencies = True
    absence_message = "The user has not viewed it."

    def generate_candidates(self, retrieval: Retrieval) -> Iterator[Lists]:
        manifest, profiles = retrieval.snapshot.manifest, retrieval.context.batch.profiles
        view = manifest.positive.index("view") if "view" in manifest.positive else 0
        last_times = profiles.last_times[:, view]
        yield _rank_profile_entries(profiles, last_times != NEVER, (last_times,), view)


def _rank_profile_entries(
    profiles: Profiles, mask: Mask, keys: tuple[Longs, ...], behavior: int
) -> Lists:
    """Rank the entries selected by `mask` by descending `keys`. The last key is primary."""
    entries = np.flatnonzero(mask)
    indptr = entries.searchsorted(profiles.indptr)
    rows = expand_row_indexes(indptr)
    order = np.lexsort((*(-key[entries] for key in keys), rows))
    scores = (1 / (1 + np.arange(len(entries)) - indptr[rows])).astype(np.float32)
    reasons = np.full(len(entries), HISTORY + behavior, np.int8)
    return Lists.from_csr(indptr, profiles.items[entries[order]], scores, reasons)
