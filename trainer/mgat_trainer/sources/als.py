"""implicit's ALS on all positive behaviours, a view counting a quarter of any other."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from mgat.domain.ids import find_hash_indexes
from mgat.kernels.arrays import Floats
from mgat.recommendation.search.embeddings import Embeddings, compute_inverse_sqrt
from mgat.storage.version import Arrays
from mgat_trainer.sources.base import FitTask, SourceFit, run_grid_search, take_rows_or_fill
from mgat_trainer.splitting.stage_data import StageData

FACTORS, ITERATIONS, LATER_ITERATIONS = 64, 12, 4
"""Later stages warm-start from the first stage's item factors, with `LATER_ITERATIONS`."""
TRIAL_USERS = 100_000
"""The first stage fits so many users, drawn by their ids. Only their vectors are ever kept, since
folding in gives anyone else's."""
GRID = [
    {"alpha": 10, "regularization": 50},
    {"alpha": 50, "regularization": 50},
    {"alpha": 250, "regularization": 100},
]
_CONFIDENCE = {"view": 0.25}


def fit_als(task: FitTask) -> SourceFit:
    log, start = task.data.log, None
    n_users = len(log.users)
    if task.previous_fit is None:
        n_users = min(n_users, TRIAL_USERS)
    else:
        state = task.previous_fit.state
        start = take_rows_or_fill(
            state["items"], find_hash_indexes(state["item_hashes"], log.items.hashes), 0
        )
    source_fit = run_grid_search(
        task, GRID, lambda settings: _fit_factors(task.data, n_users, start, **settings)
    )
    return replace(
        source_fit, state={"items": source_fit.arrays["items"], "item_hashes": log.items.hashes}
    )


def _fit_factors(
    data: StageData, n_users: int, start: Floats | None, alpha: float, regularization: float
) -> Arrays:
    weights = alpha * np.array([_CONFIDENCE.get(name, 1) for name in data.positive], np.float32)
    weighted = (
        weight * matrix[:n_users] for weight, matrix in zip(weights, data.interactions, strict=True)
    )
    confidence = sp.csr_matrix(sum(weighted, next(weighted)))
    confidence.data += 1
    confidence.indptr = confidence.indptr.astype(np.int32, copy=False)
    confidence.indices = confidence.indices.astype(np.int32, copy=False)
    # Scale the penalty, so that it has the same effect on a sample of users as on all.
    regularization *= (n_users / len(data.log.users)) ** 0.5
    iterations = ITERATIONS if start is None else LATER_ITERATIONS
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            FACTORS, regularization, iterations=iterations, random_state=0
        )
        model.item_factors = start
        model.fit(confidence, show_progress=False)
    items, rows = model.item_factors, np.full(len(data.log.users), -1, np.int32)
    stored_users = np.arange(min(n_users, TRIAL_USERS))
    rows[stored_users] = stored_users
    return Embeddings(
        users=model.user_factors[stored_users],
        user_rows=rows,
        items=items,
        relations=np.ones((len(weights), FACTORS), np.float32),
        curvature=weights,
        pull=weights + 1,
        whitener=compute_inverse_sqrt(items.T @ items + regularization * np.eye(FACTORS)),
    ).to_arrays()
