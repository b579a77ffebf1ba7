"""Calibrating the scores of new items against those of existing items."""

import numpy as np

from mgat.recommendation.ranker.scorer import Scorer
from mgat_trainer.ranker.examples import Examples
from mgat_trainer.ranker.softmax import Softmax

MAX_CANDIDATES = 150_000
_PRIOR_PURCHASES, _ROUNDS = 3, 5
_DEFAULT_OFFSET = -1.0


def estimate_new_item_offset(data: Examples, scorer: Scorer, new_item_scorer: Scorer) -> float:
    """Return the offset that maps `new_item_scorer`'s scores to `scorer`'s scale.

    A new item starts with the probability of items with similar text, corrected by the ratio of
    observed to expected new-item positives.
    """
    data = data.sample(MAX_CANDIDATES, 0)
    untouched = ~data.new & (data.select_features(["touched"]).columns[0] == 0)
    if not untouched.any():
        return _DEFAULT_OFFSET
    groups, softmax = data.groups, Softmax.from_examples(data)
    scores = scorer.predict(data.select_features(scorer.feature_names).columns).astype(np.float64)
    new_item_scores = new_item_scorer.predict(
        data.select_features(new_item_scorer.feature_names).columns
    ).astype(np.float64)
    warm_mass, cold_mass = (
        np.bincount(groups[untouched], np.exp(values + data.log_weights)[untouched])
        for values in (scores, new_item_scores)
    )
    start = float(np.median(np.log(warm_mass[cold_mass > 0] / cold_mass[cold_mass > 0])))

    weights, n_positives = softmax.weights.numpy(), softmax.n_positives.numpy()
    observed, factor = float((data.positive & data.new) @ weights), 1.0
    for _ in range(_ROUNDS):
        probabilities = softmax.compute_probabilities(
            np.where(data.new, new_item_scores + start + np.log(factor), scores)
        )
        expected = float((probabilities.numpy() * n_positives * data.new) @ weights) / factor
        factor = (observed + _PRIOR_PURCHASES) / (expected + _PRIOR_PURCHASES)
    # The catalogue does not record past availability, so the correction favours new items.
    return start + float(np.log(max(factor, min(2 * factor, 1))))
