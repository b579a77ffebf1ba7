"""Category diversification of a list."""

from collections import Counter

import numpy as np

from mgat.domain.options import Query
from mgat.recommendation.lists import Lists
from mgat.recommendation.rules.base import (
    PipelineRun,
    Reordering,
    copy_lists,
)

DIVERSITY_POOL_SIZE = 300
"""The number of positions reordered. It is the same for every page, so pages do not overlap."""


class Diversity(Reordering):
    """Demotes an item for each earlier one of its category: by ten positions at 0.5, and at 1
    behind one item of every other category."""

    tracks_dependencies, explains_moves = True, False

    def is_active(self, query: Query) -> bool:
        return bool(query.diversity)

    def get_input_length(self, run: PipelineRun, length: int) -> int:
        return max(length, DIVERSITY_POOL_SIZE)

    def reorder_lists(self, run: PipelineRun, lists: Lists, length: int) -> Lists:
        lists, categories, diversity = (
            copy_lists(lists),
            run.catalogue.category,
            run.query.diversity,
        )
        for row, items in enumerate(lists.items[:, :DIVERSITY_POOL_SIZE]):
            category_counts: Counter[int] = Counter()
            keys = []
            for index, category in enumerate(categories[items[items >= 0]].tolist()):
                keys.append((1 - diversity) * index + 10 * diversity * category_counts[category])
                if category:
                    category_counts[category] += 1
            order = np.argsort(keys, kind="stable")
            for array in (lists.items, lists.scores, lists.reasons):
                array[row, : len(order)] = array[row, order]
        return lists
