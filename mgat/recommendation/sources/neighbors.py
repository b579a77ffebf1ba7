"""A source that propagates the user's history through item-to-item tables."""

from functools import cached_property

import numpy as np

from mgat.kernels.arrays import Floats, Mask, Rows
from mgat.recommendation.lists import CO_VISITED, Eligibility, Lists
from mgat.recommendation.search.neighbor_scores import (
    NeighborScores,
    NeighborTables,
    build_lane_layout,
)
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, Source
from mgat.recommendation.sources.batch import WEIGHTINGS


class NeighborSource(Source):
    """`table` stacks one table for each of `kinds`, and a channel reads one with a weighting."""

    reason = CO_VISITED
    latest_only_kinds: tuple[str, ...] = ()
    """The kinds that are applied only to the user's latest step."""

    @cached_property
    def _channel_specs(self) -> list[tuple[int, int]]:
        return [
            (table, weighting)
            for table, kind in enumerate(self.arrays["kinds"].tolist())
            for weighting, name in enumerate(WEIGHTINGS)
            if name == "latest" or kind not in self.latest_only_kinds
        ]

    @cached_property
    def channels(self) -> list[str]:
        kinds = self.arrays["kinds"]
        return [
            f"{kinds[table]}_{WEIGHTINGS[weighting]}" for table, weighting in self._channel_specs
        ]

    @cached_property
    def tables(self) -> NeighborTables:
        stack, count = Sparse.from_arrays(self.arrays, "table"), len(self.arrays["kinds"])
        channel_tables = tuple(table for table, _ in self._channel_specs)
        return NeighborTables(
            stack.to_readonly(),
            stack.n_rows // count,
            build_lane_layout(channel_tables, self.max_channels),
        )

    @cached_property
    def max_channels(self) -> tuple[int, ...]:
        """The channels whose maximum term is also a feature."""
        excluded_suffixes = ("_fading", "_latest")
        return tuple(
            channel
            for channel, name in enumerate(self.channels)
            if not name.endswith(excluded_suffixes)
        )

    @property
    def leaky_feature_prefixes(self) -> tuple[str, ...]:
        return tuple(self.channels)

    def compute_weights(self, context: Context) -> Floats:
        """Return (entries, channels): the weight of each history item in each channel."""
        return context.batch.weightings.take([weighting for _, weighting in self._channel_specs], 1)

    def compute_scores(self, context: Context) -> NeighborScores:
        history_rows = context.batch.history.rows
        return self.tables.compute_scores(
            history_rows, self.compute_weights(context), history_rows, context.catalogue.size
        )

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        return context.compute_once(self.compute_scores).select_top(eligibility, n, self.reason)

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        scores = context.compute_once(self.compute_scores).gather_scores(candidates.pairs)
        maxima = dict(zip(self.max_channels, scores.maxima, strict=True))
        for channel, name in enumerate(self.channels):
            yield name, scores.sums[channel]
            yield f"{name}_relative", scores.relative[channel]
            if channel in maxima:
                yield f"{name}_largest", maxima[channel]

    def explain_items(self, context: Context, item_rows: Rows) -> tuple[Mask, int]:
        return np.asarray(self.get_high_score_mask(context, item_rows).any(axis=0)), self.reason

    def get_high_score_mask(self, context: Context, item_rows: Rows) -> Mask:
        """Return a (channels, items) mask of the scores above half of the channel's maximum."""
        return context.compute_once(self.compute_scores).gather_scores(item_rows).relative > 0.5
