"""Fitting a scorer for each scenario."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import xxhash

from mgat.recommendation.ranker.forest import Forest
from mgat.recommendation.ranker.scorer import Scorer
from mgat.storage.version import Arrays, add_prefix
from mgat_model.devices import CPU
from mgat_trainer.progress import ProgressCallback
from mgat_trainer.ranker.examples import Examples
from mgat_trainer.ranker.linear import fit_linear
from mgat_trainer.ranker.mixing import Mix, apply_mix, fit_mix
from mgat_trainer.ranker.negatives import ScoredExamples, sample_hard_negatives
from mgat_trainer.ranker.network import fit_network
from mgat_trainer.ranker.new_items import estimate_new_item_offset
from mgat_trainer.ranker.priors import PRIORS
from mgat_trainer.ranker.scheduling import run_fits_by_size
from mgat_trainer.ranker.softmax import Softmax
from mgat_trainer.ranker.trees import compute_learning_rate, fit_trees

ExamplesByScenario = dict[str, Examples]
"""Examples by scenario; the key `new` holds those for new items."""
_MAX_VALIDATION_CANDIDATES = 200_000
_SHRINKAGE_REQUEST_COUNT = 500
"""At this request count, corrections are shrunk by half: small logs overfit."""
_COLD_START_PREFIXES = ("borrowed_",)
_EXCLUDED_PREFIXES: dict[str, tuple[str, ...]] = {
    "new": ("price",),
    "similar": (*_COLD_START_PREFIXES, "item_", "usual_item_"),
}
"""Excluded feature prefixes. Popularity does not imply similarity. The new-item scorer trains on
existing items, whose prices would leak which of them sell."""


@dataclass(frozen=True)
class FittedRanker:
    scorers: dict[str, Scorer]
    unmixed: dict[str, Scorer]
    """The scorers with all trees and unweighted corrections."""
    mixes: dict[str, Mix]
    gains: dict[str, dict[str, float]]
    """Per scenario, each feature's fraction of the tree gain."""

    def to_arrays(self) -> Arrays:
        return {
            name: array
            for scenario, scorer in self.scorers.items()
            for name, array in add_prefix(scenario, scorer.to_arrays()).items()
        }


def fit_ranker(
    examples: ExamplesByScenario,
    limits: ExamplesByScenario | dict[str, Mix],
    n_new: float,
    seed: int,
    on_progress: ProgressCallback,
    *,
    networks: bool = True,
    device: torch.device = CPU,
) -> FittedRanker:
    """Fit all scorers. `limits` holds each scenario's mix, or examples to fit it on. `n_new` is the
    number of new items among which examples were sampled."""

    def fit_scenario(scenario: str) -> tuple[Scorer, Mix, dict[str, float]]:
        limit = limits[scenario]
        scorer, gains = _fit_scorer(scenario, examples[scenario], limit, seed, networks, device)
        return (
            scorer,
            limit if isinstance(limit, Mix) else fit_mix_on_holdout(scenario, scorer, limit),
            gains,
        )

    done = {}
    for scenario, result in run_fits_by_size(
        fit_scenario, {scenario: data.columns.size for scenario, data in examples.items()}
    ):
        done[scenario] = result
        on_progress(len(done), len(examples))
    ranker = FittedRanker({}, {}, {}, {})
    for scenario in examples:
        ranker.unmixed[scenario], ranker.mixes[scenario], ranker.gains[scenario] = done[scenario]
        ranker.scorers[scenario] = apply_mix(
            ranker.unmixed[scenario], ranker.mixes[scenario]
        ).prune_features()
    scorers = ranker.scorers
    for scenario in [scenario for scenario in scorers if scenario != "new" and "new" in scorers]:
        offset = estimate_new_item_offset(examples[scenario], scorers[scenario], scorers["new"])
        scorers[scenario] = replace(scorers[scenario], new=np.array([offset, n_new], np.float32))
    return ranker


def fit_mix_on_holdout(scenario: str, scorer: Scorer, holdout: Examples) -> Mix:
    return fit_mix(
        scorer, _prepare_examples(scenario, holdout.sample(_MAX_VALIDATION_CANDIDATES, 0))
    )


def _fit_scorer(
    scenario: str,
    data: Examples,
    limit: Examples | Mix,
    seed: int,
    with_network: bool,
    device: torch.device,
) -> tuple[Scorer, dict[str, float]]:
    data = _prepare_examples(scenario, data)
    data = data.select_features(_select_informative_features(scenario, data))
    scales, weights = fit_linear(data, PRIORS[scenario], seed, device)
    scorer = Scorer(np.array(data.names), scales, weights, Forest.empty(), np.ones(2, np.float32))
    if not len(data):
        return scorer, {}
    # The final training has about twice the examples, and must use the same learning rate.
    rate = compute_learning_rate(len(data.positive) // (2 if isinstance(limit, Mix) else 1))
    train = sample_hard_negatives(data, scorer, seed)
    del data
    if scenario == "new":  # Trees gained nothing on items that were really new.
        stop: ScoredExamples | int = 0
    elif isinstance(limit, Mix):
        stop = limit.n_trees
    else:
        stop = sample_hard_negatives(
            _prepare_examples(scenario, limit).select_features(scorer.feature_names), scorer, seed
        )
    forest, gains = fit_trees(train, stop, rate, seed)
    use_network = with_network and not (isinstance(limit, Mix) and limit.network == 0)
    network = fit_network(train, scales, seed, device) if use_network else None
    scorer = replace(scorer, forest=forest, network=network)
    evidence = float(
        train.examples.positive @ Softmax.from_examples(train.examples).weights.numpy()
    )
    shrinkage = evidence / (evidence + _SHRINKAGE_REQUEST_COUNT)
    return apply_mix(scorer, Mix(len(forest.leaves), shrinkage, shrinkage)), gains


def _prepare_examples(scenario: str, data: Examples) -> Examples:
    """Drop new items, which have their own scorer. Best sellers follow any item, so for `similar`
    part of the popularity effect is a fixed offset and is not learned."""
    data = data.filter_candidates(~data.new)
    if scenario != "similar":
        return data
    popularity_offset = 0.5 * np.log(
        data.select_features(["item_reach"]).columns[0] + np.float32(0.1)
    )
    return replace(data, log_weights=data.log_weights + popularity_offset)


def _select_informative_features(scenario: str, data: Examples) -> list[str]:
    """Return the features in the prior, plus others that are neither constant nor duplicates."""
    names, seen = [], set()
    for name, column in zip(data.names, data.columns, strict=True):
        if name.startswith(_EXCLUDED_PREFIXES.get(scenario, _COLD_START_PREFIXES)):
            continue
        digest = xxhash.xxh3_64_intdigest(column.data)
        if name in PRIORS[scenario] or (
            len(data) and column.min() < column.max() and digest not in seen
        ):
            names.append(name)
            seen.add(digest)
    return names or ["touched"]
