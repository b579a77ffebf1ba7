"""The item-kNN baseline: the cosine between items' interactions and items' purchases."""

from mgat.recommendation.lists import CO_VISITED, Eligibility, Lists
from mgat.recommendation.search.neighbor_scores import NeighborTables
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.sources.base import Context, Source


class Knn(Source):
    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        table, history = (
            Sparse.from_padded(self.arrays["items"], self.arrays["scores"]),
            context.batch.history,
        )
        weights, size = context.batch.strength[:, None], context.catalogue.size
        scores = NeighborTables.from_table(table).compute_scores(history.rows, weights, None, size)
        return scores.select_top(eligibility, n, CO_VISITED)
