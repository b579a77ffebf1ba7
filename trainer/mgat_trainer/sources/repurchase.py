"""How often each item's buyers come back for it, and after how long."""

import numpy as np

from mgat.clock import HOUR
from mgat.recommendation.users.profiles import DEDUP_WINDOW
from mgat_trainer.sources.base import FitTask, SourceFit
from mgat_trainer.splitting.stage_data import find_last_occurrences

_PRIOR_BUYERS, _PRIOR_GAPS = 8, 2
"""Pseudo-counts that shrink an item's statistics towards the shop's."""
_MONTH = 30 * 24.0


def fit_repurchase(task: FitTask) -> SourceFit | None:
    log = task.data.recent
    log = log.select_events(log.behavior == task.version.manifest.target_index)
    if task.previous_fit is None and not len(log):
        return None
    log = log.select_events(np.argsort(log.encode_pairs(), kind="stable"))
    size, pairs = len(log.items) + 1, log.encode_pairs()
    buyers = np.bincount(log.item[find_last_occurrences(pairs)], minlength=size)

    # Each user counts once for an item, with their latest gap.
    repeats = np.flatnonzero((np.diff(pairs) == 0) & (np.diff(log.time) > DEDUP_WINDOW))
    repeats = repeats[find_last_occurrences(pairs[repeats])]
    repeat_buyers = np.bincount(log.item[repeats], minlength=size)
    rates = (repeat_buyers + _PRIOR_BUYERS * (len(repeats) + 0.5) / (buyers.sum() + 5)) / (
        buyers + _PRIOR_BUYERS
    )
    log_gaps = np.log(np.diff(log.time)[repeats] / HOUR)
    median_log_gap = np.median(log_gaps) if len(repeats) else np.log(_MONTH)
    totals = np.bincount(log.item[repeats], log_gaps, size)
    gaps = np.exp((totals + _PRIOR_GAPS * median_log_gap) / (repeat_buyers + _PRIOR_GAPS))
    return SourceFit({"rates": rates.astype(np.float32), "gaps": gaps.astype(np.float32)})
