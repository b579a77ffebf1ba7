"""Weighting a scorer's two residual models: the network and the trees."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mgat.recommendation.ranker.scorer import Scorer
from mgat_trainer.ranker.examples import Examples
from mgat_trainer.ranker.linear import minimize_newton
from mgat_trainer.ranker.softmax import Softmax

_JOINT_PRIOR_WEIGHT, _SOLE_PRIOR_WEIGHT, _PRIOR_STD = 0.55, 0.9, 0.15
"""A correction's prior weight with and without the other correction, and its standard deviation."""
_TREES_PER_CHECK = 5


class Mix(NamedTuple):
    n_trees: int
    network: float
    trees: float


def fit_mix(scorer: Scorer, data: Examples) -> Mix:
    """Fit the tree count and both correction weights on held-out `data`."""
    n_trees = len(scorer.forest.leaves)
    if not len(data):
        return Mix(n_trees, *_get_prior_weights(scorer, n_trees))
    columns, softmax = (
        data.select_features(scorer.feature_names).columns,
        Softmax.from_examples(data),
    )
    linear, network = scorer.predict_linear_and_network(columns)
    trees = best_trees = np.zeros_like(linear)
    best_loss, best_tree_count = softmax.compute_loss(linear), 0
    for start in range(0, n_trees, _TREES_PER_CHECK):
        trees = trees + scorer.forest.slice_trees(start, start + _TREES_PER_CHECK).predict(columns)
        if (loss := softmax.compute_loss(linear + trees)) < best_loss:
            best_loss, best_tree_count, best_trees = (
                loss,
                min(start + _TREES_PER_CHECK, n_trees),
                trees,
            )
    residual_softmax = Softmax(data.sizes, data.positive, data.log_weights + linear)
    terms = residual_softmax.to_tensor(np.stack([network, best_trees]))
    expected = np.array(_get_prior_weights(scorer, best_tree_count))
    weights = minimize_newton(residual_softmax, terms, expected, np.full(2, _PRIOR_STD**-2))
    return Mix(best_tree_count, *np.maximum(weights, 0).round(3).tolist())


def _get_prior_weights(scorer: Scorer, n_trees: int) -> tuple[float, float]:
    if scorer.network is None:
        return 0.0, 1.0
    return (_JOINT_PRIOR_WEIGHT, _JOINT_PRIOR_WEIGHT) if n_trees else (_SOLE_PRIOR_WEIGHT, 0.0)


def apply_mix(scorer: Scorer, mix: Mix) -> Scorer:
    forest, network = scorer.forest.slice_trees(0, mix.n_trees if mix.trees else 0), scorer.network
    if network and mix.network:
        network = replace(network, last=mix.network * network.last)
    return replace(
        scorer,
        forest=replace(forest, leaves=mix.trees * forest.leaves),
        network=network if mix.network else None,
    )
