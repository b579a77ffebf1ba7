"""HR, NDCG and recall per request, and confidence intervals of their means."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from mgat.kernels.arrays import Indexes, Longs
from mgat.kernels.csr import expand_row_indexes

CUTOFFS = (10, 50, 100)
DEPTH = max(CUTOFFS)
METRICS = [f"{name}@{k}" for name in ("hr", "ndcg", "recall") for k in CUTOFFS]
RESAMPLES = 400
Values = NDArray[np.float64]


def compute_request_metrics(lists: Indexes, indptr: Longs, targets: Indexes) -> dict[str, Values]:
    """Return each metric per request. Every request has a target; a target of -1 cannot be
    recommended and is a miss."""
    rows, n_targets = expand_row_indexes(indptr), np.diff(indptr)
    matches = (lists[rows] == targets[:, None]) & (targets >= 0)[:, None]
    ranks = np.where(matches.any(axis=1), matches.argmax(axis=1), DEPTH)
    gains = 1 / np.log2(np.arange(DEPTH + 1) + 2)
    values = {}
    for k in CUTOFFS:
        hits = np.bincount(rows, ranks < k, len(lists))
        dcg = np.bincount(rows, gains[ranks] * (ranks < k), len(lists))
        values[f"hr@{k}"] = (hits > 0).astype(np.float64)
        values[f"ndcg@{k}"] = dcg / gains.cumsum()[np.minimum(n_targets, k) - 1]
        values[f"recall@{k}"] = hits / n_targets
    return {name: values[name] for name in METRICS}


def compute_confidence_intervals(values: Values, users: Longs) -> Values:
    """95% bootstrap intervals (2, columns) of the column means."""
    sums = _bootstrap_sums(np.column_stack([values, np.ones(len(values))]), users)
    return np.quantile(sums[:, :-1] / sums[:, -1:], [0.025, 0.975], axis=0)


def compute_lift(
    model_values: Values, baseline_values: Values, users: Longs
) -> dict[str, float] | None:
    """Return the relative gain over the baseline with a 95% interval, or None unless the baseline
    is above zero. The bootstrap underestimates variance for few users, so the interval also covers
    Student's t interval."""
    _, groups = np.unique(users, return_inverse=True)
    sums, count = (
        _bootstrap_sums(np.column_stack([model_values, baseline_values]), users),
        groups.max() + 1,
    )
    if count < 2 or (sums[:, 1] > 0).mean() < 0.99:
        return None
    low, high = np.quantile(sums[:, 0] / np.maximum(sums[:, 1], 1e-9), [0.025, 0.975])
    value = model_values.sum() / baseline_values.sum()
    _, error = compute_paired_difference(
        *(
            np.bincount(groups, column).astype(float)
            for column in (model_values, value * baseline_values)
        )
    )
    margin = stdtrit(count - 1, 0.975) * error * count / baseline_values.sum()
    low, high = max(min(low, value - margin), 0), max(high, value + margin)
    ratios = {"value": value, "low": low, "high": high}
    return {name: round(float(ratio) - 1, 4) for name, ratio in ratios.items()}


def compute_paired_difference(model_values: Values, baseline_values: Values) -> tuple[float, float]:
    """Return the mean paired difference and its standard error. The error includes one
    pseudo-observation of maximal deviation, so that a few equal differences are not significant."""
    difference, count = model_values - baseline_values, max(len(model_values), 1)
    mean = difference.sum() / count
    return float(mean), float(np.sqrt(((difference - mean) ** 2).sum() + 1) / count)


def _bootstrap_sums(values: Values, users: Longs) -> Values:
    """Return column sums of `RESAMPLES` bootstrap samples of users, since a user's requests are
    correlated."""
    _, groups = np.unique(users, return_inverse=True)
    totals = np.column_stack([np.bincount(groups, column) for column in values.T])
    generator, size = np.random.default_rng(0), len(totals)
    draws = [
        np.bincount(generator.integers(size, size=size), minlength=size) for _ in range(RESAMPLES)
    ]
    return (np.array(draws, np.float32) @ totals.astype(np.float32)).astype(np.float64)
