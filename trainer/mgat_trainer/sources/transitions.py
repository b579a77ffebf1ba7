"""Counting item transitions within a few steps."""

import numpy as np

from mgat.kernels.arrays import Floats
from mgat.kernels.csr import build_indptr
from mgat.recommendation.search.sparse import build_product_operands
from mgat.recommendation.sources.transitions import DUPLICATE_WINDOW
from mgat.storage.event_log import EventLog
from mgat_trainer.sources.base import FitTask, SourceFit
from mgat_trainer.sources.tables import (
    NEIGHBOURS,
    Occurrences,
    Similarity,
    compute_cooccurrences,
    compute_recency_weights,
    find_nearest_items,
    stack_tables,
)
from mgat_trainer.splitting import sessionization

WINDOW, HOP_WIDTH, STEP_WIDTH = 5, 40, 30
_PRIOR_MOVES = 10


def fit_transitions(task: FitTask) -> SourceFit | None:
    log = task.data.recent
    steps, n_items = sessionization.assign_step_ids(log), len(log.items)
    sizes = np.bincount(steps)
    users = build_indptr(np.bincount(log.user, minlength=len(log.users)))
    first, end, starts = users[log.user], users[log.user + 1], build_indptr(sizes)
    after = starts[steps + 1], np.minimum(starts[np.minimum(steps + 1 + WINDOW, len(sizes))], end)
    before = np.maximum(starts[np.maximum(steps - WINDOW, 0)], first)
    if task.previous_fit is None and not (after[0] < after[1]).any():
        return None

    weights, recency = (sizes[steps] ** -0.5).astype(np.float32), compute_recency_weights(log.time)
    left = Occurrences(log.item, weights * recency, steps)
    right = Occurrences(log.item, weights, steps)
    follows = Similarity(0.3, decay=(1.0, 1.0))
    tables = {"follows": compute_cooccurrences(left, after, right, n_items, follows)}
    # The assortment changes, so one table is weighted almost entirely on the latest events.
    latest = Occurrences(log.item, weights * (1.5 * recency - 0.49) ** 3, steps)
    lately = Similarity(0.2, decay=(1.0, 2.0))
    tables["lately"] = compute_cooccurrences(latest, (before, after[1]), right, n_items, lately)
    around = Similarity(0.5, decay=(1.0, 1.0), width=HOP_WIDTH)
    hop = compute_cooccurrences(left, (before, after[1]), right, n_items, around)
    tables["two_hops"] = find_nearest_items(*build_product_operands(hop, hop, n_items), NEIGHBOURS)
    step_similarity = Similarity(0, shrink=2, width=STEP_WIDTH)
    one_after = after[0], np.minimum(starts[np.minimum(steps + 2, len(sizes))], end)
    one_before = np.maximum(starts[np.maximum(steps - 1, 0)], first), starts[steps]
    tables["next"] = compute_cooccurrences(left, one_after, right, n_items, step_similarity)
    tables["previous"] = compute_cooccurrences(left, one_before, right, n_items, step_similarity)
    return SourceFit(stack_tables(tables) | {"stays": _compute_self_transition_rates(log)})


def _compute_self_transition_rates(log: EventLog) -> Floats:
    moves = np.flatnonzero((np.diff(log.user) == 0) & (np.diff(log.time) > DUPLICATE_WINDOW))
    items, same = log.item[moves], log.item[moves] == log.item[moves + 1]
    size, mean_rate = len(log.items) + 1, same.sum() / max(len(same), 1)
    stays = np.bincount(items, same, size) + _PRIOR_MOVES * mean_rate
    return np.asarray(stays / (np.bincount(items, minlength=size) + _PRIOR_MOVES), np.float32)
