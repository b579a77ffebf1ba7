"""The user's purchased items, by the probability that a repurchase is due."""

import numpy as np

from mgat.kernels.arrays import Doubles
from mgat.kernels.csr import select_entries
from mgat.recommendation.lists import DUE, Eligibility, Lists
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, LazyColumn, Source
from mgat.recommendation.sources.order_statistics import ORDER_DECAYS, OrderStatistics


def compute_order_statistics(context: Context) -> OrderStatistics:
    return OrderStatistics.from_batch(context.batch, context.catalogue.size)


class Repurchase(Source):
    """`rates` is the fraction of an item's buyers who repurchased it, and `gaps` the typical hours
    until they did. Both have a row per item and a last row for unknown items."""

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        history, orders = context.batch.history, context.compute_once(compute_order_statistics)
        rates = self.arrays["rates"].take(history.items, mode="clip")
        repurchase_rates = (np.maximum(orders.count - 1, 0) + rates) / (
            orders.orders_since_first + 1
        )
        due_ratios = context.compute_once(
            self._compute_purchase_age
        ) / self._estimate_purchase_interval(context)
        # The score rises until the typical interval has elapsed, and then decays slowly.
        scores = repurchase_rates * np.minimum(due_ratios, 1) / np.sqrt(np.maximum(due_ratios, 1))
        indptr, entries = select_entries(history.indptr, (orders.count > 0) & (history.intent > 0))
        reasons = np.full(len(entries), DUE, np.int8)
        return Lists.from_csr(
            indptr, history.items[entries], scores[entries].astype(np.float32), reasons
        )

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        batch, orders, gather = (
            context.batch,
            context.compute_once(compute_order_statistics),
            candidates.gather_history_values,
        )
        n_orders, is_purchased = np.maximum(orders.n_orders[batch.entry_rows], 1), orders.count > 0
        yield "frequency", gather(orders.count / n_orders, 0)
        yield "frequency_since_first", gather(orders.count / (orders.orders_since_first + 1), 0)
        for decay, decayed_counts in zip(ORDER_DECAYS, orders.decayed_counts.T, strict=True):
            yield (
                f"frequency_{decay}",
                gather(decayed_counts * (1 - decay) / (1 - decay**n_orders), 0),
            )
        yield "orders_since", gather(orders.orders_since_last, 1e4)
        yield (
            "due",
            gather(
                is_purchased
                * context.compute_once(self._compute_purchase_age)
                / self._estimate_purchase_interval(context),
                0,
            ),
        )
        rates = self.arrays["rates"].take(candidates.items, mode="clip")
        yield "item_returns", rates
        yield "habit", gather(is_purchased, False) * rates
        yield "item_gap", self.arrays["gaps"].take(candidates.items, mode="clip")
        line_counts = batch.sum_by_user(orders.count)
        user_columns: dict[str, LazyColumn] = {
            "user_orders": lambda: orders.n_orders,
            "user_order_size": lambda: line_counts / np.maximum(orders.n_orders, 1),
            "user_returns": lambda: (
                (line_counts - batch.sum_by_user(is_purchased)) / (line_counts + 3)
            ),
        }
        yield from context.iter_user_features(candidates, user_columns)

    def _compute_purchase_age(self, context: Context) -> Doubles:
        batch = context.batch
        return batch.compute_age_hours(
            batch.history.last_times[:, self.manifest.target_index], batch.entry_rows
        )

    def _estimate_purchase_interval(self, context: Context) -> Doubles:
        """Return the mean of the user's purchase intervals for each item, with the item's typical
        interval as one more observation."""
        batch, orders = context.batch, context.compute_once(compute_order_statistics)
        span = batch.compute_age_hours(
            orders.first_order_times, batch.entry_rows
        ) - context.compute_once(self._compute_purchase_age)
        typical_intervals = self.arrays["gaps"].take(batch.history.items, mode="clip")
        intervals: Doubles = (np.where(orders.count > 1, span, 0) + typical_intervals) / np.maximum(
            orders.count, 1
        )
        return intervals
