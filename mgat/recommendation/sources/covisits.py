"""Co-visitation: the other items that users of the history items viewed, showed intent for or
bought."""

from functools import cached_property

import numpy as np

from mgat.kernels.arrays import Floats
from mgat.recommendation.lists import TOGETHER, Lists
from mgat.recommendation.search.neighbor_scores import NeighborTables, build_lane_layout
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.sources.base import Context
from mgat.recommendation.sources.neighbors import NeighborSource
from mgat.recommendation.users.profiles import BOUGHT_INTENT

KINDS = ("any_any", "any_target", "target_target", "wish_wish", "soon_after")
"""The behaviour on the first item and on the second. A version omits the kinds that its event log
cannot distinguish from `any_any`."""


class Covisits(NeighborSource):
    """`items` and `scores` are (kinds, items, neighbours), padded with -1."""

    quota = 4

    @cached_property
    def kinds(self) -> list[str]:
        return list(self.arrays["kinds"].tolist())

    @cached_property
    def channels(self) -> list[str]:
        return [*self.kinds, "recent_any_any"]

    @cached_property
    def tables(self) -> NeighborTables:
        items, read = self.arrays["items"], (*range(len(self.kinds)), 0)
        stack = Sparse.from_padded(items, self.arrays["scores"]).to_readonly()
        return NeighborTables(stack, items.shape[1], build_lane_layout(read, self.max_channels))

    def compute_weights(self, context: Context) -> Floats:
        batch = context.batch
        has_target = batch.history.counts[:, self.manifest.target_index] > 0
        recency_weights = batch.strength / np.sqrt(1 + batch.age_hours)
        weights = {
            "target_target": has_target,
            "wish_wish": has_target | (batch.history.intent > BOUGHT_INTENT),
            "soon_after": recency_weights,
            "recent_any_any": recency_weights,
        }
        return np.column_stack([weights.get(name, batch.strength) for name in self.channels])

    def get_bought_together(self, item: int) -> Lists:
        index = self.kinds.index("target_target") if "target_target" in self.kinds else 0, item
        return Lists.from_arrays(
            self.arrays["items"][index], self.arrays["scores"][index], TOGETHER
        )
