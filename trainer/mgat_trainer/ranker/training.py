"""Ranker training: first on validation requests, then on test requests as well."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mgat.kernels.arrays import Longs, Mask
from mgat.recommendation.ranker.scorer import Scorer
from mgat.storage.event_log import EventLog
from mgat.storage.version import Arrays, Version
from mgat_trainer.allocator import release_freed_memory
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.progress import ProgressCallback
from mgat_trainer.ranker.examples import Downsampler, Examples, build_examples
from mgat_trainer.ranker.fit import ExamplesByScenario, FittedRanker, fit_mix_on_holdout, fit_ranker
from mgat_trainer.ranker.mixing import Mix
from mgat_trainer.ranker.negatives import sample_hard_negatives
from mgat_trainer.setup import Setup
from mgat_trainer.splitting.requests import sample_request_sets

MAX_REQUESTS = {"next": 24_000, "cart": 2000, "together": 2000, "similar": 1000, "new": 3000}
"""Per scenario and stage."""
_HOLDOUT_MODULUS = 6
_FINAL_TREE_FACTOR = 1.5
"""Twice the examples, including the latest, support more trees."""
_TARGET_CANDIDATE_COUNT = 300_000
"""Once a scorer exists, a stage is downsampled to about this many hard candidates."""


@dataclass(frozen=True)
class RankerTrainingState:
    """State passed from the initial training to the final one."""

    examples: list[ExamplesByScenario]
    scorers: dict[str, Scorer]
    downsamplers: dict[str, Downsampler]


@dataclass(frozen=True)
class FinalRankerInputs:
    examples: list[ExamplesByScenario]
    mixes: dict[str, Mix]
    n_new: float


def get_holdout_mask(log: EventLog, users: Longs) -> Mask:
    """Mask the users held out for early stopping and model selection."""
    return np.asarray(log.users.hashes[users] % np.uint64(_HOLDOUT_MODULUS) == 0)


def train_initial_ranker(
    setup: Setup, version: Version, validation: Evaluation
) -> tuple[Version, RankerTrainingState, dict[str, Any]]:
    """Return `version` with a ranker, the training state, and report notes."""
    log, n_new = setup.log, _estimate_new_item_count(validation)
    train = _collect_examples(
        setup, version, validation, lambda users: ~get_holdout_mask(log, users), 1
    )
    holdout = _collect_examples(
        setup, version, validation, lambda users: get_holdout_mask(log, users), 0.25
    )
    with setup.progress.track_stage("Training the ranker") as on_progress:
        ranker = _fit_with_setup(setup, train, holdout, n_new, on_progress)
    mixes = {scenario: mix._asdict() for scenario, mix in ranker.mixes.items()}
    notes = {"feature_gain": ranker.gains["next"], "mix": mixes}
    downsamplers: dict[str, Downsampler] = {}
    if (count := len(train["next"].positive)) > _TARGET_CANDIDATE_COUNT:
        downsample = downsamplers["next"] = partial(
            _downsample_examples, ranker.scorers["next"], _TARGET_CANDIDATE_COUNT / count
        )
        train["next"], holdout["next"] = downsample(train["next"]), downsample(holdout["next"])
    release_freed_memory()
    training_state = RankerTrainingState([train, holdout], ranker.unmixed, downsamplers)
    return version.with_source("ranker", ranker.to_arrays()), training_state, notes


def build_final_ranker_inputs(
    setup: Setup, tested: Version, test: Evaluation, training_state: RankerTrainingState
) -> FinalRankerInputs:
    """Fit the mixes on test requests. Held-out users of the same stage share its popularity and
    noise, so they cannot measure generalization over time."""
    latest = _collect_examples(
        setup, tested, test, lambda users: users >= 0, 1, training_state.downsamplers
    )
    mixes = {}
    for scenario, data in latest.items():
        mix = fit_mix_on_holdout(scenario, training_state.scorers[scenario], data)
        mixes[scenario] = mix._replace(n_trees=round(_FINAL_TREE_FACTOR * mix.n_trees))
    return FinalRankerInputs(
        [latest, *training_state.examples], mixes, _estimate_new_item_count(test)
    )


def train_final_ranker(setup: Setup, training_state: FinalRankerInputs) -> Arrays:
    """Train the final ranker, consuming the input examples to free their memory."""
    with setup.progress.track_stage("Training the ranker") as on_progress:
        release_freed_memory()
        scenario_examples = {
            scenario: Examples.concatenate(
                [stage.pop(scenario) for stage in training_state.examples]
            )
            for scenario in training_state.mixes
        }
        ranker = _fit_with_setup(
            setup, scenario_examples, training_state.mixes, training_state.n_new, on_progress
        )
    return ranker.to_arrays()


def _fit_with_setup(
    setup: Setup,
    scenario_examples: ExamplesByScenario,
    limits: ExamplesByScenario | dict[str, Mix],
    n_new: float,
    on_progress: ProgressCallback,
) -> FittedRanker:
    """Fit the ranker, with networks only for a time split. Otherwise targets are removed from
    histories, which leaves artifacts that a network would learn."""
    networks = setup.split.protocol == "time"
    return fit_ranker(
        scenario_examples,
        limits,
        n_new,
        setup.options.seed,
        on_progress,
        networks=networks,
        device=setup.device,
    )


def _collect_examples(
    setup: Setup,
    version: Version,
    evaluation: Evaluation,
    user_filter: Callable[[Longs], Mask],
    fraction: float,
    downsamplers: dict[str, Downsampler] | None = None,
) -> ExamplesByScenario:
    """Build examples for users matching `user_filter`, up to `fraction` of `MAX_REQUESTS`."""
    evaluator, seed = evaluation.evaluator, setup.options.seed
    scenario_examples: ExamplesByScenario = {}
    with setup.progress.track_stage("Gathering candidates") as on_progress:
        recommender, scenarios = (
            evaluator.get_recommender(version),
            dict(evaluation.requests_by_scenario),
        )
        if "text" in version.manifest.sources:
            scenarios["new"] = [requests.filter_unseen() for requests in scenarios["next"]]
        for scenario, request_sets in scenarios.items():
            on_progress(len(scenario_examples), len(scenarios))
            request_sets = [
                requests.where(user_filter(requests.users)) for requests in request_sets
            ]
            request_sets = sample_request_sets(
                request_sets, int(fraction * MAX_REQUESTS[scenario]), seed
            )
            downsample = downsamplers.get(scenario) if downsamplers else None
            scenario_examples[scenario] = build_examples(
                recommender, evaluator, request_sets, seed, downsample, new=scenario == "new"
            )
    release_freed_memory()
    return scenario_examples


def _downsample_examples(scorer: Scorer, min_probability: float, data: Examples) -> Examples:
    return sample_hard_negatives(data, scorer, len(data.positive), min_probability).examples


def _estimate_new_item_count(evaluation: Evaluation) -> float:
    """Return the new-item count up to which new items are not down-weighted: at least a fifth of
    the catalogue."""
    catalogue = evaluation.evaluator.catalogue
    return max(len(catalogue.get_new_items()), len(catalogue.known_items) / 5, 10)
