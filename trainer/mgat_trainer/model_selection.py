"""The validation stage: fit before the first cut, and select the model on what follows."""

from dataclasses import dataclass, field, replace
from typing import Any

from mgat.domain.options import Query
from mgat.recommendation.sources.sequence import SEQUENCE_MODELS
from mgat.storage.version import Arrays, Version
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.evaluation.metrics import Values, compute_paired_difference
from mgat_trainer.ranker.training import RankerTrainingState, get_holdout_mask, train_initial_ranker
from mgat_trainer.setup import Setup
from mgat_trainer.sources.registry import BASELINES, FITS
from mgat_trainer.splitting.requests import Requests, sample_request_sets
from mgat_trainer.stages import (
    Fits,
    assign_candidate_quotas,
    fit_sources,
    get_available_models,
    prepare_validation,
)

SELECTION_REQUEST_COUNT = 2000
SIMPLER_MODELS = ("history", "frequent", "popular", "blend", "mgat", "knn", "als")
"""Models that replace the ranker if they are significantly better."""
_AUXILIARY_SOURCES = {"mgat": ["covisits"], "gru": ["covisits"], "atrank": ["covisits", "trending"]}
"""Extra sources a single model needs, for bought-together and candidate generation."""
_NO_EXCLUSIONS_QUERY = Query(exclude=("none",))


@dataclass(frozen=True)
class ModelSelection:
    """The decisions of the validation stage."""

    sources: list[str]
    """The sources that later stages fit."""
    fits: Fits
    """The fits from which later stages warm-start."""
    default_model: str
    hide_purchased: bool
    ranker: Arrays = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    """Selection details for the report."""
    later_ranker: RankerTrainingState | Arrays = field(default_factory=dict)
    """The ranker to publish, also trained on the test split, or its training state."""

    @property
    def unserved_baselines(self) -> list[str]:
        return [name for name in BASELINES if name != self.default_model]


def select_model(setup: Setup) -> ModelSelection:
    data, base, validation = prepare_validation(setup)
    hide_purchased = _should_hide_with_history_model(setup, validation, base)
    base = base.with_updates(hide_purchased=hide_purchased)

    single_model = setup.options.model
    names = ["popular", "text", "mgat", single_model] if single_model else _get_trial_sources(setup)
    version, fits = fit_sources(setup, data, base, names, {}, validation)
    del data
    # Later stages need only the states, so free the arrays.
    fits = {name: replace(source_fit, arrays={}) for name, source_fit in fits.items()}
    if single_model:
        return ModelSelection(
            [*fits, *_AUXILIARY_SOURCES[single_model]], fits, single_model, hide_purchased
        )

    if setup.options.sequences == "auto" and "gru" in fits and not _is_gru_better_than_mgat(fits):
        version = assign_candidate_quotas(version.without_sources(["gru"]))
    version, training_state, notes = train_initial_ranker(setup, version, validation)
    fits = {
        name: source_fit for name, source_fit in fits.items() if name in version.manifest.sources
    }
    with setup.progress.track_stage("Choosing the model to serve"):
        holdout = [
            requests.where(get_holdout_mask(setup.log, requests.users))
            for requests in validation.next_requests
        ]
        holdout = sample_request_sets(holdout, SELECTION_REQUEST_COUNT, setup.options.seed)
        hide_purchased = hide_purchased and _should_hide_with_model(
            setup, validation, version, holdout, "ranker"
        )
        version = version.with_updates(hide_purchased=hide_purchased)
        holdout = [requests.filter_eligible(hide_purchased) for requests in holdout]
        objectives = {
            model: validation.evaluator.evaluate_objective(version, holdout, model)
            for model in ("ranker", *SIMPLER_MODELS)
            if model in get_available_models(version)
        }
    model, notes["choice"] = select_default_model(objectives)
    notes["validation"] = {
        name: round(float(values.mean()), 5) for name, values in objectives.items() if len(values)
    }
    return ModelSelection(
        list(fits), fits, model, hide_purchased, version.get_arrays("ranker"), notes, training_state
    )


def select_default_model(objectives: dict[str, Values]) -> tuple[str, str]:
    """Return the model to serve and the reason. Another model must beat the ranker by three
    standard errors: the ranker starts as a blend of baselines, so it is safest with few requests,
    and the published one trains on twice as many."""
    ranker, best = objectives["ranker"], "ranker"
    for name, values in objectives.items():
        gain, error = compute_paired_difference(values, ranker)
        if gain > 3 * error and values.mean() > objectives[best].mean():
            best = name
    return best, f"Chosen on {len(ranker):,} validation requests."


def should_hide_purchased(setup: Setup) -> bool:
    """Decide whether to hide purchased items, before any model is fitted."""
    _, base, validation = prepare_validation(setup)
    return _should_hide_with_history_model(setup, validation, base)


def _should_hide_with_history_model(setup: Setup, validation: Evaluation, base: Version) -> bool:
    request_sets = sample_request_sets(
        validation.next_requests, SELECTION_REQUEST_COUNT, setup.options.seed
    )
    return _should_hide_with_model(setup, validation, base, request_sets, "history")


def _should_hide_with_model(
    setup: Setup, validation: Evaluation, version: Version, request_sets: list[Requests], model: str
) -> bool:
    """Return the configured value, or else True unless including purchased items gains more than
    one standard error."""
    if setup.hide_purchased is not None:
        return setup.hide_purchased
    if not any(requests.bought.any() for requests in request_sets):
        return True
    version = version.with_updates(hide_purchased=False)
    shown = validation.evaluator.evaluate_objective(
        version, request_sets, model, _NO_EXCLUSIONS_QUERY
    )
    hidden = validation.evaluator.evaluate_objective(
        version.with_updates(hide_purchased=True), request_sets, model
    )
    gain, error = compute_paired_difference(shown, hidden)
    return gain <= error


def _is_gru_better_than_mgat(fits: Fits) -> bool:
    """Return whether the GRU alone beats MGAT. Otherwise it adds too little to the ranker for its
    cost."""
    gru, mgat = fits["gru"].notes.get("gru_validation"), fits["mgat"].notes["mgat_validation"]
    return gru is not None and mgat is not None and bool(gru > mgat)


def _get_trial_sources(setup: Setup) -> list[str]:
    if setup.options.sequences != "off":
        return list(FITS)
    return [name for name in FITS if name not in SEQUENCE_MODELS]
