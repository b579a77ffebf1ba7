"""Lifts between arms, with anytime-valid confidence intervals.

The interval is Robbins' normal mixture, as a confidence sequence for the logarithm of a ratio of
means. Pre-exposure revenue is regressed out first (CUPED).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]
ALPHA = 0.05
"""The probability that an experiment ever shows a false difference, in any arm or metric."""
SAMPLE_RATIO_ALPHA = 0.001
CAP_QUANTILE = 0.99
_MIXTURE_VARIANCE = 0.3**2
"""The variance of the lifts that the interval is tuned for. Any value is valid."""
_POWER_Z = 0.84
"""The z-score for 80% power."""
_DIRICHLET_CONCENTRATION = 100.0
_MAX_LOG = 20.0


@dataclass(frozen=True)
class Sample:
    """Each row represents `count` identical users, so inactive users take one row per arm."""

    arm: NDArray[np.int64]
    count: Float64Array
    prior_revenue: Float64Array
    converted: Float64Array
    revenue: Float64Array

    def sum_by_arm(self, values: Float64Array | float = 1.0) -> Float64Array:
        """Return the sum of `values` per arm, weighted by `count`."""
        return np.asarray(np.bincount(self.arm, self.count * values), np.float64)


class Lift(NamedTuple):
    value: float
    low: float
    high: float
    variance: float
    """The variance of log(1 + value)."""


def compute_conversion_lifts(sample: Sample) -> list[Lift | None]:
    return compute_lifts(sample, sample.converted, _build_covariates(sample.prior_revenue))


def compute_revenue_lifts(sample: Sample) -> list[Lift | None]:
    capped_revenue = np.minimum(sample.revenue, compute_cap(sample.revenue))
    return compute_lifts(sample, capped_revenue, _build_covariates(sample.prior_revenue))


def compute_cap(amounts: Float64Array) -> float:
    """Return the winsorization cap for all arms. It is at most the second largest of several
    amounts."""
    positive_amounts = amounts[amounts > 0]
    return (
        float(np.quantile(positive_amounts, CAP_QUANTILE, method="lower"))
        if len(positive_amounts)
        else 0.0
    )


def compute_lifts(
    sample: Sample, values: Float64Array, covariates: Float64Array
) -> list[Lift | None]:
    """Return each arm's lift over the first: None if either has no users or the first has no
    buyer."""
    user_counts, totals = sample.sum_by_arm(), sample.sum_by_arm(values)
    if not totals[0]:
        return [None] * (len(user_counts) - 1)
    predictions, residuals = _fit_regression(sample.count, values, covariates)
    predictions -= np.average(predictions, weights=sample.count)
    n = np.maximum(user_counts, 1)
    adjusted_totals = np.maximum(totals - sample.sum_by_arm(predictions), 0)
    squares = sample.sum_by_arm(residuals**2) - sample.sum_by_arm(residuals) ** 2 / n
    # One pseudo-buyer per arm keeps the interval wide while there are few buyers.
    mean_per_buyer = totals.sum() / sample.count[values > 0].sum()
    smoothed_totals = adjusted_totals + mean_per_buyer
    log_means, variances = (
        np.log(smoothed_totals / n),
        (squares + mean_per_buyer**2) / smoothed_totals**2,
    )
    lifts: list[Lift | None] = []
    for arm in range(1, len(user_counts)):
        if not user_counts[arm] or not adjusted_totals[0]:
            lifts.append(None)
            continue
        value = float(adjusted_totals[arm] / n[arm] / (adjusted_totals[0] / n[0]) - 1)
        centre, variance = log_means[arm] - log_means[0], float(variances[arm] + variances[0])
        half_width = compute_half_width(variance, len(user_counts))
        low, high = (
            math.expm1(min(bound, _MAX_LOG)) for bound in (centre - half_width, centre + half_width)
        )
        lifts.append(Lift(value, min(low, value), max(high, value), variance))
    return lifts


def compute_half_width(variance: float, arm_count: int) -> float:
    alpha = ALPHA / (2 * (arm_count - 1))  # Two metrics for each arm but the first.
    ratio = 1 + _MIXTURE_VARIANCE / variance
    return math.sqrt(variance * ratio / (ratio - 1) * math.log(ratio / alpha**2))


def compute_required_growth(variance: float, arm_count: int, lift: float) -> float:
    """Return the factor by which the user count must grow to detect `lift`."""
    growth = 1.0
    while True:
        projected_variance = variance / growth
        if compute_half_width(projected_variance, arm_count) + _POWER_Z * math.sqrt(
            projected_variance
        ) <= math.log1p(lift):
            return growth
        growth *= 1.02


def has_sample_ratio_mismatch(user_counts: Sequence[int]) -> bool:
    """Return whether the Bayes factor of a Dirichlet mixture rejects an even split.
    Anytime-valid."""
    arm_count, n = len(user_counts), sum(user_counts)
    mixture = math.lgamma(arm_count * _DIRICHLET_CONCENTRATION) - math.lgamma(
        arm_count * _DIRICHLET_CONCENTRATION + n
    )
    mixture += sum(
        math.lgamma(_DIRICHLET_CONCENTRATION + count) - math.lgamma(_DIRICHLET_CONCENTRATION)
        for count in user_counts
    )
    return mixture + n * math.log(arm_count) > -math.log(SAMPLE_RATIO_ALPHA)


def _build_covariates(prior_revenue: Float64Array) -> Float64Array:
    """Return concave features of `prior_revenue`: both metrics rise with it and then saturate."""
    fraction = np.minimum(prior_revenue / (compute_cap(prior_revenue) or 1), 1)
    return np.stack([np.ones(len(fraction)), fraction > 0, np.sqrt(fraction), fraction], axis=1)


def _fit_regression(
    weights: Float64Array, values: Float64Array, covariates: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return predictions and leave-one-out residuals. In-sample residuals would understate the
    variance when a few users dominate the fit."""
    weighted_covariates = covariates * weights[:, None]
    ridge = np.diag([1e-9] + [1.0] * (covariates.shape[1] - 1))
    inverse = np.linalg.inv(weighted_covariates.T @ covariates + ridge)
    predictions = covariates @ (inverse @ (weighted_covariates.T @ values))
    leverage = np.einsum("ij,ij->i", covariates @ inverse, covariates)
    return predictions, (values - predictions) / np.maximum(1 - leverage, 1e-3)
