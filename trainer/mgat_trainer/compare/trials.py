"""Fitting one model of a comparison on all that precedes the test split."""

from dataclasses import dataclass, field
from typing import Any

from mgat.kernels.arrays import Indexes
from mgat.storage.version import Version
from mgat_model.baselines.base import Baseline
from mgat_trainer.compare.baselines import recommend_with_baseline, search_and_fit
from mgat_trainer.compare.plan import PAPER_BASELINES
from mgat_trainer.evaluation.evaluator import Evaluator
from mgat_trainer.evaluation.tables import DISCOVERY
from mgat_trainer.model_selection import select_model
from mgat_trainer.pipeline import fit_stage
from mgat_trainer.setup import Setup
from mgat_trainer.sources.registry import BASELINES
from mgat_trainer.splitting.requests import Requests
from mgat_trainer.stages import fit_sources, prepare_stage, prepare_validation


@dataclass(frozen=True)
class TrialModel:
    version: Version
    model: str | Baseline
    """One of the version's models, or one of the paper's baselines, which are never served."""
    settings: dict[str, Any] = field(default_factory=dict)
    validation: float | None = None

    def recommend(self, evaluator: Evaluator, requests: Requests, *, discovery: bool) -> Indexes:
        if isinstance(self.model, str):
            return evaluator.recommend(
                self.version, requests, self.model, DISCOVERY if discovery else None
            )
        return recommend_with_baseline(
            self.model, evaluator, self.version, requests, discovery=discovery
        )


def fit_trial_model(name: str, setup: Setup) -> TrialModel:
    if name not in (*PAPER_BASELINES, *BASELINES, "popular", "history"):
        return _fit_with_pipeline(setup)
    data, version = prepare_stage(setup, setup.split.test.before)
    if name in PAPER_BASELINES:
        baseline, score, settings = search_and_fit(name, setup, data)
        return TrialModel(version, baseline, settings, score)
    earlier, base, validation = prepare_validation(setup)
    _, tuned = fit_sources(setup, earlier, base, ["popular", name], {}, validation)
    version, _ = fit_sources(setup, data, version, ["popular", name], tuned)
    settings = tuned[name].settings if name in tuned else {}
    return TrialModel(version.with_updates(models=[name]), name, settings)


def _fit_with_pipeline(setup: Setup) -> TrialModel:
    selection = select_model(setup)
    version, _ = fit_stage(setup, setup.split.test.before, selection, selection.unserved_baselines)
    model, notes = (
        "ranker" if selection.ranker else selection.default_model,
        selection.fits["mgat"].notes,
    )
    settings = dict(notes["hyperparameters"])
    validation = notes["mgat_validation"] if model == "mgat" else None
    return TrialModel(version, model, settings, validation)
