"""Tuning, fitting and querying the paper's baselines, which are never served."""

from typing import Any

import numpy as np
import torch

from mgat.domain.options import Query
from mgat.kernels.arrays import Indexes
from mgat.kernels.csr import expand_row_indexes
from mgat.recommendation.lists import TASTE, Lists
from mgat.recommendation.query import resolve_query
from mgat.recommendation.users.profiles import INTENT, OTHER_INTENT
from mgat.storage.version import Version
from mgat_model.baselines.base import Baseline, fit_baseline
from mgat_model.baselines.bpr import Bpr, McBpr
from mgat_model.baselines.lightgcn import LightGcn
from mgat_model.baselines.nmtr import Nmtr
from mgat_trainer.evaluation.evaluation import TUNING_REQUEST_COUNT
from mgat_trainer.evaluation.evaluator import Evaluator
from mgat_trainer.evaluation.metrics import DEPTH
from mgat_trainer.setup import Setup
from mgat_trainer.sources.coordinate_search import run_coordinate_search
from mgat_trainer.splitting.requests import Requests
from mgat_trainer.splitting.stage_data import StageData
from mgat_trainer.stages import prepare_validation

FIT, FIT_FACTORS = {"lr": 0.02, "steps": 300}, {"lr": 2.5, "steps": 2.5}
"""`steps` is tuned last, so that only the best settings get a long fit."""
SEARCHES: dict[str, tuple[type[Baseline], dict[str, float], dict[str, float]]] = {
    "bpr": (Bpr, {"l2": 0.01, "steps": 750}, {"l2": 3}),
    "lightgcn": (LightGcn, {"l2": 0.001}, {"l2": 3}),
    "mcbpr": (
        McBpr,
        {"l2": 0.005, "tilt": 2, "lower_share": 0.05},
        {"l2": 3, "tilt": 2, "lower_share": 3},
    ),
    "nmtr": (Nmtr, {"l2": 0.005, "tilt": 1}, {"l2": 3, "tilt": 2}),
}
"""Per model: its class, initial settings, and each setting's search multiplier."""
_SCORES_PER_BATCH = 20_000_000


def fit_paper_baseline(
    name: str, setup: Setup, data: StageData, settings: dict[str, float]
) -> Baseline:
    target = setup.manifest.target
    funnel = sorted(
        setup.behaviors,
        key=lambda behavior: (behavior == target, INTENT.get(behavior, OTHER_INTENT)),
    )
    torch.manual_seed(setup.options.seed)
    matrices = [data.interactions[data.log.behaviors.index(behavior)] for behavior in funnel]
    model_settings = {key: value for key, value in settings.items() if key not in FIT}
    baseline = SEARCHES[name][0](matrices, **model_settings).to(setup.device)
    fit_baseline(baseline, settings["lr"], round(settings["steps"]))
    return baseline


def search_and_fit(
    name: str, setup: Setup, data: StageData
) -> tuple[Baseline, float, dict[str, Any]]:
    """Choose the settings and the number of steps on validation, then fit afresh on `data`."""
    validation_data, version, validation = prepare_validation(setup)
    evaluator, tuning = (
        validation.evaluator,
        validation.scenarios.at_cut.sample(TUNING_REQUEST_COUNT),
    )

    def evaluate_settings(settings: dict[str, float]) -> float:
        baseline = fit_paper_baseline(name, setup, validation_data, settings)
        lists = recommend_with_baseline(baseline, evaluator, version, tuning)
        return float(evaluator.compute_objective(lists, tuning).sum() / max(len(tuning), 1))

    _, start, factors = SEARCHES[name]
    space = {name: (factor, 1 / factor) for name, factor in (factors | FIT_FACTORS).items()}
    settings, score = run_coordinate_search(FIT | start, space, evaluate_settings)
    return fit_paper_baseline(name, setup, data, settings), score, settings


@torch.no_grad()
def recommend_with_baseline(
    baseline: Baseline,
    evaluator: Evaluator,
    version: Version,
    requests: Requests,
    *,
    discovery: bool = False,
) -> Indexes:
    """Recommend with the served models' exclusions, and popular items for unknown users."""
    recommender = evaluator.get_recommender(version)
    query = resolve_query(
        Query(model="popular", exclude=("all",) if discovery else ()), version.manifest
    )
    batches, size = [np.empty((0, DEPTH), np.int32)], max(_SCORES_PER_BATCH // baseline.n_items, 1)
    for start in range(0, len(requests), size):
        users = evaluator.build_users(requests.take(np.arange(len(requests))[start : start + size]))
        context, eligibility = recommender.prepare_retrieval(users, query)
        scores = baseline.compute_scores(torch.tensor(users.indexes, device=baseline.nodes.device))
        known = eligibility.hidden < baseline.n_items
        scores[
            expand_row_indexes(eligibility.indptr)[known], eligibility.hidden[known]
        ] = -torch.inf
        values, items = (
            tensor.cpu().numpy() for tensor in scores.topk(min(DEPTH, baseline.n_items))
        )
        items[users.indexes < 0] = -1
        lists = Lists.empty(len(users), DEPTH)
        best_sellers = recommender.sources["popular"].retrieve_items(context, eligibility, DEPTH)
        lists.fill(
            [Lists.from_arrays(items.astype(np.int32), values, TASTE), best_sellers], eligibility
        )
        batches.append(lists.items)
    return np.concatenate(batches)
