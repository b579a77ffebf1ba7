"""How well an item's category, brand, product group and price match the user's history."""

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Longs
from mgat.kernels.compilation import kernel
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, Source

_CATEGORICAL_ATTRIBUTES = ("category", "brand", "group")


class Attributes(Source):
    supports_new_items = True

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        batch, catalogue = context.batch, context.catalogue
        history, items, rows = batch.history, candidates.items, candidates.rows
        recency_weights = (history.intent / np.sqrt(batch.age_hours)).astype(np.float32)
        for name in filter(context.needs_feature, _CATEGORICAL_ATTRIBUTES):
            codes = getattr(catalogue, name)
            history_codes, candidate_codes = codes[history.items], codes[items]
            yield (
                f"{name}_share",
                compute_code_fractions(
                    history.indptr, history_codes, history.intent, rows, candidate_codes
                ),
            )
            yield (
                f"{name}_recent",
                compute_code_fractions(
                    history.indptr, history_codes, recency_weights, rows, candidate_codes
                ),
            )
        if not context.needs_feature("price"):
            return
        prices, history_prices = (
            catalogue.compute_log_prices(items),
            catalogue.compute_log_prices(history.items),
        )
        has_price = ~np.isnan(history_prices)
        n_priced = batch.sum_by_user(has_price)
        mean_prices = batch.sum_by_user(np.where(has_price, history_prices, 0)) / np.where(
            n_priced, n_priced, np.nan
        )
        gaps = prices - mean_prices.repeat(candidates.lengths)
        yield "price", np.where(np.isnan(prices), -1, prices)
        yield "price_gap", np.where(np.isnan(gaps), 0, gaps)


@kernel
def compute_code_fractions(
    indptr: Longs, history_codes: Indexes, weights: Floats, rows: Longs, codes: Indexes
) -> Floats:
    """Return, for each (row, code) pair sorted by row, the fraction of the row's weight with that
    code."""
    out = np.zeros(len(codes), np.float32)
    weight_by_code = np.zeros(history_codes.max() + 1 if len(history_codes) else 0, np.float32)
    row, total = -1, 1.0
    for pair, code in enumerate(codes):
        if rows[pair] != row:
            if row >= 0:
                for entry in range(indptr[row], indptr[row + 1]):
                    weight_by_code[history_codes[entry]] = 0
            row, total = rows[pair], 1e-12
            for entry in range(indptr[row], indptr[row + 1]):
                weight_by_code[history_codes[entry]] += weights[entry]
                total += weights[entry]
        if 0 < code < len(weight_by_code):
            out[pair] = weight_by_code[code] / total
    return out
