"""Best sellers: every item, by the number of users who had a behaviour on it."""

import numpy as np

from mgat.recommendation.lists import CATALOGUE, POPULAR, Eligibility, Lists
from mgat.recommendation.sources.base import Context, Source
from mgat.storage.version import Version


class Popular(Source):
    """`counts` is (items, positive behaviours), and `orders` has each behaviour's items by it.

    If the version has `scores`, the same counts with older events decayed, `orders` follows those.
    """

    def __init__(self, version: Version, name: str, *, gpu: bool = False) -> None:
        super().__init__(version, name)
        self._lists: dict[str, Lists] = {}

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        return self.get_best_sellers(context.behavior)

    def get_best_sellers(self, behavior: str) -> Lists:
        if behavior not in self._lists:
            column = self.manifest.positive.index(behavior)
            order = self.arrays["orders"][column]
            counts = self.arrays["counts"]
            scores = self.arrays.get("scores", counts)[order, column]
            reasons = np.where(counts[order, column] > 0, POPULAR, CATALOGUE).astype(np.int8)
            self._lists[behavior] = Lists.from_arrays(order, scores, reasons)
        return self._lists[behavior]
