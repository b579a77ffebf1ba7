"""How often and how regularly each user has ordered each of their items."""

from dataclasses import dataclass

import numpy as np

from mgat.kernels.arrays import Floats, Longs
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import find_in_rows
from mgat.recommendation.sources.batch import Batch
from mgat.recommendation.users.profiles import DEDUP_WINDOW

ORDER_DECAYS = (0.9, 0.6)
"""The weight of an order relative to the user's next order."""


@dataclass(frozen=True)
class OrderStatistics:
    """An order is a burst of target events. Arrays have a row per entry of `Batch.history`."""

    count: Floats
    decayed_counts: Floats
    """(entries, `ORDER_DECAYS`)"""
    orders_since_last: Floats
    orders_since_first: Floats
    """Counted in the user's orders."""
    first_order_times: Longs
    """The time of the first order with the item."""
    n_orders: Floats
    """For each row of the batch."""

    @classmethod
    def from_batch(cls, batch: Batch, n_items: int) -> OrderStatistics:
        events = batch.history_events.filter_entries(
            batch.history_events.behaviors == batch.manifest.target_index
        )
        entries = find_in_rows(batch.history.rows, (events.indptr, events.items), n_items)
        return cls(
            *_compute_order_statistics(
                events.indptr, entries, events.times, len(batch.history.items)
            )
        )


@kernel
def _compute_order_statistics(
    indptr: Longs, entries: Longs, times: Longs, n_entries: int
) -> tuple[Floats, Floats, Floats, Floats, Longs, Floats]:
    count, decayed_counts = (
        np.zeros(n_entries, np.float32),
        np.zeros((n_entries, len(ORDER_DECAYS)), np.float32),
    )
    since_last, since_first = np.full(n_entries, 1e4, np.float32), np.zeros(n_entries, np.float32)
    first_order_times, n_orders = (
        np.zeros(n_entries, np.int64),
        np.zeros(len(indptr) - 1, np.float32),
    )
    for row in range(len(n_orders)):
        order, end = 0, indptr[row + 1]
        for event in range(end - 1, indptr[row] - 1, -1):
            if event + 1 < end and times[event + 1] - times[event] > DEDUP_WINDOW:
                order += 1
            n_orders[row], entry = order + 1, entries[event]
            if entry >= 0 and since_first[entry] <= order:
                count[entry] += 1
                for column, decay in enumerate(ORDER_DECAYS):
                    decayed_counts[entry, column] += decay**order
                since_last[entry] = min(since_last[entry], order)
                since_first[entry], first_order_times[entry] = order + 1, times[event]
    return count, decayed_counts, since_last, since_first, first_order_times, n_orders
