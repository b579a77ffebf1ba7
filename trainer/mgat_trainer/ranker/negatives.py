"""Hard negative sampling."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mgat.kernels.arrays import Floats
from mgat.recommendation.ranker.scorer import Scorer
from mgat_trainer.ranker.examples import Examples
from mgat_trainer.ranker.softmax import Softmax

NEGATIVES, _MIN_KEEP_PROBABILITY = 16, 0.04


class ScoredExamples(NamedTuple):
    examples: Examples
    scores: Floats


def sample_hard_negatives(
    data: Examples, scorer: Scorer, seed: int, min_probability: float = _MIN_KEEP_PROBABILITY
) -> ScoredExamples:
    """Sample negatives by their probability under `scorer`, with importance weights. New items,
    which it cannot score, are all kept."""
    scores = scorer.predict(data.select_features(scorer.feature_names).columns)
    if not len(data):
        return ScoredExamples(data, scores)
    softmax = Softmax.from_examples(data)
    negative_probabilities = softmax.compute_probabilities(scores).numpy() * ~(
        data.positive | data.new
    )
    fractions = negative_probabilities / (
        softmax.reduce_and_broadcast(negative_probabilities).numpy() + 1e-30
    )
    keep_probabilities = np.minimum(
        1, NEGATIVES * np.sqrt(softmax.n_positives.numpy()) * fractions + min_probability
    )
    keep_probabilities[data.positive | data.new] = 1
    keep = (
        np.random.default_rng(seed).random(len(keep_probabilities), np.float32) < keep_probabilities
    )
    subset = replace(
        data, log_weights=data.log_weights - np.log(keep_probabilities)
    ).filter_candidates(keep)
    return ScoredExamples(subset, scores[keep])
