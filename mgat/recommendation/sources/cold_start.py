"""Cold-start features of an item without events, aggregated from its nearest neighbours by text.

A neighbour is weighted by its squared cosine.
"""

import numpy as np

from mgat.kernels.arrays import Doubles, Floats, Indexes, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import expand_row_indexes
from mgat.kernels.dense import score_pairs
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, get_source
from mgat.recommendation.sources.covisits import Covisits
from mgat.recommendation.sources.factors import Factors
from mgat.recommendation.sources.trending import Trending
from mgat.recommendation.text.matching import compute_history_similarity

N_SCORED_NEIGHBORS = 8
"""The number of neighbours scored with MGAT. Each costs an inner product."""
_PRIOR_WEIGHT = np.float32(0.05)
"""A mean is shrunk towards zero, as if by one more neighbour with this weight and the value 0."""


def compute_cold_start_features(
    context: Context, candidates: Candidates, neighbors: Sparse, rows: Indexes
) -> FeatureColumns:
    """Yield the `borrowed_*` features. `rows` are the candidates' rows of `neighbors`, each sorted
    by descending cosine."""
    yield (
        "borrowed_taste",
        _compute_mean_mgat_score(
            context, candidates, neighbors.take_rows(rows, N_SCORED_NEIGHBORS)
        ),
    )
    trending, covisits = context.sources.get("trending"), context.sources.get("covisits")
    if not isinstance(trending, Trending) or not isinstance(covisits, Covisits):
        return
    total_weight, max_cosine, demand = _aggregate_neighbors(
        neighbors, rows, as_readonly(trending.log_reach)
    )
    yield "borrowed_crowd", total_weight
    yield "borrowed_nearest", max_cosine
    yield "borrowed_demand", demand / (total_weight + _PRIOR_WEIGHT)
    covisit_scores = context.compute_once(covisits.compute_scores)
    weights = covisit_scores.cells.take(covisit_scores.layout.sum_lanes[-1:], axis=1)
    neighbor_scores = compute_history_similarity(
        covisit_scores.columns, weights, (candidates.indptr, rows), neighbors, covisit_scores.size
    )
    yield "borrowed_covisits", neighbor_scores[0, 0] / (total_weight + _PRIOR_WEIGHT)


def _compute_mean_mgat_score(
    context: Context, candidates: Candidates, neighbors: Sparse
) -> Doubles:
    candidate_indexes, weights, count = (
        expand_row_indexes(neighbors.indptr),
        neighbors.values**2,
        neighbors.n_rows,
    )
    mgat = get_source(context.sources, "mgat", Factors)
    queries, rows = (
        mgat.build_queries(context, context.compute_once(mgat.compute_user_vectors)),
        candidates.rows[candidate_indexes],
    )
    scores = score_pairs(queries, mgat.embeddings.items, rows, neighbors.columns)
    return np.bincount(candidate_indexes, weights * scores, count) / (
        np.bincount(candidate_indexes, weights, count) + _PRIOR_WEIGHT
    )


@kernel
def _aggregate_neighbors(neighbors: Sparse, rows: Indexes, values: Floats) -> Floats:
    """Return, for each row, its neighbours' total weight, their maximum cosine, and the weighted
    sum of `values`."""
    out = np.zeros((3, len(rows)), np.float32)
    for index, row in enumerate(rows):
        total_weight = max_cosine = total = np.float32(0)
        for entry in range(np.uint64(neighbors.indptr[row]), np.uint64(neighbors.indptr[row + 1])):
            cosine = neighbors.values[entry]
            total_weight, max_cosine = total_weight + cosine * cosine, max(max_cosine, cosine)
            total += cosine * cosine * values[np.uint32(neighbors.columns[entry])]
        out[0, index], out[1, index], out[2, index] = total_weight, max_cosine, total
    return out
