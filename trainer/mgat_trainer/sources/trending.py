"""User-independent item features for the ranker.

Counts are relative to the mean item, and windows are fractions of the log's events, not durations.
So their scale is stable as the log grows, and no outlier timestamp can empty a window.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from mgat.clock import UNTIMED
from mgat.kernels.arrays import Mask
from mgat.storage.event_log import EventLog
from mgat_trainer.sources.base import FitTask, SourceFit
from mgat_trainer.splitting.stage_data import StageData

Counts = NDArray[Any]
WINDOWS = (0.02, 0.1, 0.3)
"""The fractions of the latest events over which recent popularity is counted."""
N_TRENDING = 2000
_PRIOR = 5
"""The pseudo-count of users that shrinks rates towards the shop's."""


def fit_trending(task: FitTask) -> SourceFit:
    data, target = task.data, task.version.manifest.target_index
    reach = _count_users(sum(data.interactions[1:], data.interactions[0]))
    timed = data.edges & (data.log.time != UNTIMED)
    columns = _compute_lifetime_features(data, target, reach) | _compute_recent_features(
        data.log, timed, target
    )
    if timed.any():
        trend_scores = sum(
            columns[f"item_events_{window}"] + columns[f"item_sales_{window}"] for window in WINDOWS
        )
    else:
        trend_scores = _count_users(data.interactions[target]) + 1e-3 * reach
    top_items = np.argsort(-np.asarray(trend_scores)[:-1], kind="stable")[:N_TRENDING]
    statistics = np.column_stack(list(columns.values())).astype(np.float32)
    names = np.array(list(columns))
    return SourceFit(
        {"names": names, "statistics": statistics, "items": top_items.astype(np.int32)}
    )


def _compute_lifetime_features(data: StageData, target: int, reach: Counts) -> dict[str, Counts]:
    log, matrices = data.log, dict(zip(data.positive, data.interactions, strict=True))
    bought = _count_users(data.interactions[target])
    purchases = log.select_events(data.counted & (log.behavior == target))
    pairs, times = np.unique(purchases.encode_pairs(), return_counts=True)
    repeat_counts = np.bincount(pairs[times > 1] % len(log.items), minlength=len(bought))
    columns = {
        f"item_{name}": _divide_by_mean(_count_users(matrix)) for name, matrix in matrices.items()
    }
    columns["item_reach"] = _divide_by_mean(reach)
    columns["item_converts"] = _compute_smoothed_rate(bought, reach)
    columns["item_repeats"] = _compute_smoothed_rate(repeat_counts, bought)
    for name, matrix in matrices.items():
        if name != data.positive[target]:
            user_counts, converted = (
                _count_users(matrix),
                _count_users(matrix.multiply(data.interactions[target])),
            )
            columns[f"item_{name}_converts"] = _compute_smoothed_rate(converted, user_counts)
            columns[f"item_{name}_open"] = _divide_by_mean(user_counts - converted)
    return columns


def _compute_recent_features(log: EventLog, timed: Mask, target: int) -> dict[str, Counts]:
    size, columns = len(log.items) + 1, {}
    items, times, sold = log.item[timed], log.time[timed], log.behavior[timed] == target
    total_counts = np.bincount(items, minlength=size)
    starts = np.quantile(times if len(times) else [0], 1 - np.array(WINDOWS))
    for window, start in zip(WINDOWS, starts, strict=True):
        recent = times >= start
        counts = np.bincount(items[recent], minlength=size)
        sales = np.bincount(items[recent & sold], minlength=size)
        columns[f"item_events_{window}"] = _divide_by_mean(counts)
        columns[f"item_sales_{window}"] = _divide_by_mean(sales)
        columns[f"item_trend_{window}"] = _compute_smoothed_rate(counts, total_counts)
    return columns


def _count_users(matrix: sp.csr_array) -> Counts:
    """Return the user count per item, plus a trailing zero for unknown items."""
    return np.bincount(matrix.indices, minlength=matrix.shape[1] + 1).astype(np.float64)


def _divide_by_mean(counts: Counts) -> Counts:
    return np.asarray(counts / max(counts.mean(), 1e-9))


def _compute_smoothed_rate(numerator: Counts, denominator: Counts) -> Counts:
    typical = (numerator.sum() + 1) / (denominator.sum() + 1)
    return np.asarray((numerator + _PRIOR * typical) / (denominator + _PRIOR) / typical)
