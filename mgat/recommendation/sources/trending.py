"""User-independent item statistics: recent demand, conversion and repeat purchases."""

from functools import cached_property

import numpy as np

from mgat.kernels.arrays import Floats, Mask, Rows
from mgat.recommendation.lists import POPULAR, Eligibility, Lists
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, Source

N_EXPLAINED_AS_POPULAR = 20
_REACH_SCALE = 0.2
"""A fraction of the average item's user count."""


class Trending(Source):
    """`items` are sorted by descending recent demand. `statistics` has a column for each of
    `names`, a row for each item, and a last row for items unknown to the version."""

    quota = 2

    @cached_property
    def log_reach(self) -> Floats:
        reach = self.arrays["statistics"][:, self.arrays["names"].tolist().index("item_reach")]
        return np.asarray(np.log1p(reach / _REACH_SCALE), np.float32)

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        return Lists.from_unscored(self.arrays["items"], POPULAR)

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        batch, names = context.batch, self.arrays["names"].tolist()
        statistics = self.arrays["statistics"]
        candidate_statistics = statistics.take(candidates.items, axis=0, mode="clip")
        yield from zip(names, candidate_statistics.T, strict=True)
        for name in ("item_reach", "item_converts"):
            if not context.needs_feature(f"usual_{name}") and not context.needs_feature(
                f"{name}_gap"
            ):
                continue
            column = names.index(name)
            history_values = statistics[:, column][
                np.minimum(batch.history.items, len(statistics) - 1)
            ]
            history_means = batch.sum_by_user(np.log(history_values + 0.05)) / np.maximum(
                np.diff(batch.history.indptr), 1
            )
            history_means = history_means.repeat(candidates.lengths)
            yield f"usual_{name}", history_means
            yield f"{name}_gap", np.log(candidate_statistics[:, column] + 0.05) - history_means

    def explain_items(self, context: Context, item_rows: Rows) -> tuple[Mask, int]:
        top_items = self.arrays["items"][:N_EXPLAINED_AS_POPULAR, None]
        return np.asarray((top_items == item_rows[1]).any(axis=0)), POPULAR
