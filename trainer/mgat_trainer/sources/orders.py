"""Counting which items share an order."""

import numpy as np

from mgat.kernels.csr import build_indptr
from mgat_trainer.sources.base import FitTask, SourceFit
from mgat_trainer.sources.tables import (
    Occurrences,
    Similarity,
    compute_cooccurrences,
    compute_recency_weights,
    stack_tables,
)
from mgat_trainer.splitting import sessionization
from mgat_trainer.splitting.stage_data import find_last_occurrences


def fit_orders(task: FitTask) -> SourceFit | None:
    if task.version.manifest.target == "view":  # Equal view timestamps are coincidental.
        return None
    log = task.data.recent
    log = log.select_events(log.behavior == task.version.manifest.target_index)
    orders = sessionization.assign_order_ids(log)
    lines = find_last_occurrences(orders * len(log.items) + log.item)
    lines = lines[np.argsort(orders[lines], kind="stable")]
    log, orders = log.select_events(lines), orders[lines]
    sizes = np.bincount(orders)
    if task.previous_fit is None and not (sizes > 1).any():
        return None
    weights = compute_recency_weights(log.time) / np.sqrt(sizes[orders])
    indptr, ones = build_indptr(sizes), np.ones(len(log), np.float32)
    table = compute_cooccurrences(
        Occurrences(log.item, weights.astype(np.float32), log.time),
        (indptr[orders], indptr[orders + 1]),
        Occurrences(log.item, ones, log.time),
        len(log.items),
        Similarity(power=0.35),
    )
    return SourceFit(stack_tables({"order": table}))
