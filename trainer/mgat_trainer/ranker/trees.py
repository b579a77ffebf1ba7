"""Boosted trees fitted to the residual of a scorer's linear term."""

from typing import Any

import lightgbm
import numpy as np

from mgat.recommendation.ranker.forest import Forest
from mgat_trainer.ranker.negatives import ScoredExamples
from mgat_trainer.ranker.softmax import Softmax

MAX_TREES, PATIENCE = 150, 12
SETTINGS: dict[str, Any] = {
    "metric": "none",
    "num_leaves": 20,
    "extra_trees": True,
    "min_data_in_leaf": 50,
    "min_sum_hessian_in_leaf": 2.0,
    "lambda_l2": 30.0,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "bin_construct_sample_cnt": 6000,
    "use_missing": False,
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def compute_learning_rate(n_candidates: int) -> float:
    """Return the learning rate. Small data sets benefit from a low rate and can afford it."""
    return float(np.clip(0.15 * np.sqrt(n_candidates / 300_000), 0.08, 0.15))


def fit_trees(
    train: ScoredExamples, limit: ScoredExamples | int, rate: float, seed: int
) -> tuple[Forest, dict[str, float]]:
    """Fit `limit` trees, or early-stop on `limit` if it holds examples (possibly with no trees).
    Also return each feature's fraction of the gain."""
    if not (limit if isinstance(limit, int) else len(limit.examples)):
        return Forest.empty(), {}
    softmax = Softmax.from_examples(train.examples)

    def compute_gradients(scores: np.ndarray, _: lightgbm.Dataset) -> tuple[np.ndarray, np.ndarray]:
        first, second = softmax.compute_gradients(scores)
        return first.numpy(), second.numpy()

    settings = SETTINGS | {"objective": compute_gradients, "seed": seed, "learning_rate": rate}
    data = lightgbm.Dataset(
        train.examples.columns.T, train.examples.positive, init_score=train.scores
    )
    if isinstance(limit, int):
        booster = lightgbm.train(settings, data, limit)
    else:
        holdout, base_scores = limit
        holdout_softmax = Softmax.from_examples(holdout)
        booster = lightgbm.train(
            settings,
            data,
            MAX_TREES,
            valid_sets=[
                data.create_valid(holdout.columns.T, holdout.positive, init_score=base_scores)
            ],
            feval=lambda scores, _: ("loss", holdout_softmax.compute_loss(scores), False),
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        if not booster.best_score["valid_0"].get("loss", np.inf) < holdout_softmax.compute_loss(
            base_scores
        ):
            return Forest.empty(), {}
    gains = booster.feature_importance("gain")
    fractions = (gains / max(gains.sum(), 1e-9)).round(4).tolist()
    return to_forest(booster), dict(zip(train.examples.names, fractions, strict=True))


def to_forest(booster: lightgbm.Booster) -> Forest:
    trees = booster.dump_model()["tree_info"]
    forest = Forest.empty(len(trees))

    def add_node(tree: int, node: dict[str, Any], first: int) -> int:
        """Number the node's leaves from `first`, left to right, and return the next number."""
        if "leaf_value" in node:
            forest.leaves[tree, first] = node["leaf_value"]
            return first + 1
        middle = add_node(tree, node["left_child"], first)
        threshold = np.float32(node["threshold"])
        if float(threshold) > node["threshold"]:  # Rounding up would move a row across the split.
            threshold = np.nextafter(threshold, np.float32(-np.inf))
        split = node["split_index"]
        forest.features[tree, split] = node["split_feature"]
        forest.thresholds[tree, split] = threshold
        forest.survivors[tree, split] = 0xFFFFFFFF ^ ((1 << middle) - (1 << first))
        return add_node(tree, node["right_child"], middle)

    for tree, info in enumerate(trees):
        add_node(tree, info["tree_structure"], 0)
    return forest
