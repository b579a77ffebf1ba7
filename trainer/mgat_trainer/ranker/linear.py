"""The linear term of every scorer: a weighted sum of log features.

Weights are regularized towards a prior that blends the baselines, and equal it without examples.
"""

import numpy as np
import torch
from torch import Tensor

from mgat.kernels.arrays import Doubles, Floats
from mgat.recommendation.ranker.scorer import compute_signed_logs
from mgat_trainer.ranker.examples import Examples
from mgat_trainer.ranker.priors import Prior
from mgat_trainer.ranker.softmax import Softmax

MAX_CANDIDATES = 200_000
DEFAULT_STD, PRIOR_STD = 0.1, 0.3
"""The prior standard deviation of a standardized feature's weight; `PRIOR_STD` for features in the
prior."""
_MAX_ITERATIONS, _TOLERANCE, _MIN_STEP_SIZE = 20, 5e-4, 1e-3
_MAX_STEP_STD = 2.0
"""The standard deviation of the change in scores."""


def fit_linear(
    data: Examples, prior: Prior, seed: int, device: torch.device
) -> tuple[Floats, Floats]:
    """Each feature's scale and weight."""
    has_prior = np.array([name in prior for name in data.names])
    scales, start = np.array([prior.get(name, (1, 0)) for name in data.names], np.float32).T
    if not len(data):
        return scales.copy(), start.copy()
    data = data.sample(MAX_CANDIDATES, seed)
    scales = np.where(has_prior, scales, [_estimate_scale(column[::7]) for column in data.columns])
    softmax = Softmax.from_examples(data, device)
    terms = softmax.to_tensor(compute_signed_logs(data.columns, scales.astype(np.float32)))
    terms -= softmax.reduce_and_broadcast(terms, "mean")  # Only differences within a request count.
    stds = terms.norm(dim=1).cpu().numpy() / terms.shape[1] ** 0.5
    free = np.flatnonzero(stds > 1e-3)
    precision = (stds / np.where(has_prior, PRIOR_STD, DEFAULT_STD))[free] ** 2 + 3
    weights = start.copy()
    weights[free] = minimize_newton(softmax, terms[free], start[free].astype(np.float64), precision)
    return scales.astype(np.float32), weights


def _estimate_scale(values: Floats) -> float:
    sizes = np.abs(values[values != 0])
    return max(float(np.quantile(sizes, 0.25)), 1e-9) if len(sizes) else 1.0


def minimize_newton(softmax: Softmax, terms: Tensor, start: Doubles, precision: Doubles) -> Doubles:
    """The weights of (terms, candidates), under a normal prior around `start`. Sums over the
    candidates run on the device of `softmax`; the small linear system is solved on the CPU."""

    def compute_scores(weights: Doubles) -> Tensor:
        return softmax.to_tensor(weights) @ terms

    def compute_cost(weights: Doubles) -> float:
        penalty = precision @ (weights - start) ** 2 / 2
        return softmax.compute_loss(compute_scores(weights)) + float(penalty)

    weights, current = start, compute_cost(start)
    mass = (softmax.n_positives * softmax.weights).sqrt()
    for _ in range(_MAX_ITERATIONS):
        scores = compute_scores(weights)
        roots = softmax.compute_probabilities(scores).sqrt_()
        gradient = (terms @ softmax.compute_gradients(scores)[0]).cpu().numpy()
        gradient = gradient + precision * (weights - start)
        scaled = terms * (mass * roots)
        second_moments = scaled @ scaled.T
        means = softmax.reduce_by_request(scaled.mul_(roots))
        hessian = (second_moments - means @ means.T).cpu().numpy() + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        decrement = float(gradient @ step)
        if decrement / 2 < _TOLERANCE * current:
            return weights - step
        # Far from the optimum, a full step may lower the cost but end on a plateau.
        size = min(1.0, _MAX_STEP_STD / (float(compute_scores(step).std(correction=0)) + 1e-9))
        while (new_cost := compute_cost(weights - size * step)) > current - size * decrement / 4:
            if (size := size / 2) < _MIN_STEP_SIZE:
                return weights
        weights, current = weights - size * step, new_cost
    return weights
