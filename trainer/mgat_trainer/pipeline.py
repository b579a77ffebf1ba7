"""From the model selection to a version and its metrics.

The validation stage is fitted before the first cut, and `model_selection` selects on what follows.
The test stage continues to the second cut and is scored on the rest. The final stage continues on
all events and is published, with a ranker also trained on the test split.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from mgat.kernels.arrays import Mask
from mgat.storage.version import Arrays, Version
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.evaluation.tables import Scores, score_models
from mgat_trainer.model_selection import ModelSelection
from mgat_trainer.ranker.training import (
    FinalRankerInputs,
    RankerTrainingState,
    build_final_ranker_inputs,
    train_final_ranker,
)
from mgat_trainer.setup import Setup
from mgat_trainer.stages import Fits, fit_sources, get_available_models, prepare_stage


class StageFit(NamedTuple):
    version: Version
    fits: Fits


@dataclass(frozen=True)
class TestedFit:
    """A version not trained on the test split, and its metrics on that split."""

    version: Version
    test: Evaluation
    scores: Scores
    recipe: ModelSelection
    """The selection that reproduces this version on other events."""


def fit_for_test(setup: Setup, selection: ModelSelection, *, baselines: bool) -> TestedFit:
    without = () if baselines else selection.unserved_baselines
    version, fits = fit_stage(setup, setup.split.test.before, selection, without)
    return evaluate_on_test_split(setup, version, replace(selection, fits=fits))


def evaluate_on_test_split(setup: Setup, version: Version, selection: ModelSelection) -> TestedFit:
    unserved = selection.unserved_baselines
    test = Evaluation.from_stage(version, setup.contents, setup.split.test, setup.options.seed)
    with setup.progress.track_stage("Scoring on the test split") as on_progress:
        scores = score_models(version, test, on_progress)
    version = version.without_sources(unserved)
    sources = [name for name in selection.sources if name not in unserved]
    fits = {
        name: replace(selection.fits[name], arrays={}) for name in selection.fits if name in sources
    }
    return TestedFit(version, test, scores, replace(selection, sources=sources, fits=fits))


def prepare_final_ranker(setup: Setup, tested: TestedFit) -> FinalRankerInputs | Arrays:
    """Extract what the final stage needs from `tested`."""
    training_state = tested.recipe.later_ranker
    if isinstance(training_state, RankerTrainingState):
        return build_final_ranker_inputs(setup, tested.version, tested.test, training_state)
    return training_state


def refit_on_all_data(
    setup: Setup, recipe: ModelSelection, ranker: FinalRankerInputs | Arrays
) -> StageFit:
    if isinstance(ranker, FinalRankerInputs):
        ranker = train_final_ranker(setup, ranker)
    return fit_stage(setup, setup.split.everything, replace(recipe, ranker=ranker))


def fit_stage(
    setup: Setup, keep: Mask, selection: ModelSelection, without: Collection[str] = ()
) -> StageFit:
    """Fit a version on the events in `keep` with an existing model selection."""
    data, version = prepare_stage(setup, keep)
    version = version.with_updates(hide_purchased=selection.hide_purchased)
    names = [name for name in selection.sources if name not in without]
    version, fits = fit_sources(setup, data, version, names, selection.fits)
    if selection.ranker:
        version = version.with_source("ranker", selection.ranker)
    version = version.with_updates(
        models=get_available_models(version), default_model=selection.default_model
    )
    return StageFit(version, fits)
