"""The baseline for repeat purchases: the user's purchased items, by order frequency."""

import numpy as np

from mgat.kernels.csr import select_entries
from mgat.recommendation.lists import HISTORY, Eligibility, Lists
from mgat.recommendation.sources.base import Context, Source
from mgat.recommendation.sources.repurchase import compute_order_statistics


class Frequent(Source):
    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        history, orders = context.batch.history, context.compute_once(compute_order_statistics)
        indptr, entries = select_entries(history.indptr, (orders.count > 0) & (history.intent > 0))
        reasons = np.full(len(entries), HISTORY + self.manifest.target_index, np.int8)
        return Lists.from_csr(
            indptr, history.items[entries], orders.decayed_counts[entries, 0], reasons
        )
