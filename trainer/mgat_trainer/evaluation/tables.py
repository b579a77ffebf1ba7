"""Metric tables for a version's models: one per scenario, plus slices of the first."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mgat import clock
from mgat.domain.options import MAX_K, Query
from mgat.kernels.arrays import Indexes, sort_unique
from mgat.kernels.csr import expand_row_indexes
from mgat.storage.version import Manifest, Version
from mgat_trainer.evaluation.conclusion import build_conclusion, describe_scenarios
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.evaluation.evaluator import Evaluator
from mgat_trainer.evaluation.metrics import (
    DEPTH,
    METRICS,
    compute_confidence_intervals,
    compute_lift,
)
from mgat_trainer.evaluation.samples import SAMPLE_DEPTH, SAMPLED_TABLES, RankedRequests
from mgat_trainer.progress import ProgressCallback
from mgat_trainer.splitting.requests import Requests

Table = dict[str, Any]
DISCOVERY = Query(exclude=("all",))
MAX_REQUESTS, MAX_PUBLISHED_REQUESTS = 10_000, 50_000
MAX_LIVE_REQUESTS, MAX_OTHER_REQUESTS = 2000, 700
BASELINES_BY_SCENARIO = {
    "all": ("history", "frequent", "popular", "knn", "als", "text"),
    "live": ("history", "frequent", "popular", "knn", "als", "text", "similar_visits"),
    "discovery": ("history", "frequent", "popular", "knn", "als", "text"),
    "cart": ("orders", "knn", "popular"),
    "together": ("orders", "knn", "popular"),
    "similar": ("text", "knn", "popular"),
    "new": ("text",),
}
"""Per table, the baselines that the served model is compared with."""
_LEARNED_MODELS: tuple[str, ...] = ("ranker", "mgat", "atrank", "gru")


@dataclass(frozen=True)
class Scores:
    tables: dict[str, Table] = field(default_factory=dict)
    """A table without requests is left out."""
    scenarios: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Per scenario, the served model's lift over the best baseline."""
    ranked: list[RankedRequests] = field(default_factory=list)
    """The served model's lists, for previews of placements."""


def build_report_summary(manifest: Manifest, scores: Scores) -> dict[str, Any]:
    """Return the report's summary fields. `metrics` repeats those of the served model."""
    overall = scores.tables.get("all", {"requests": 0, "models": {}})
    scenarios = describe_scenarios(scores.scenarios, manifest.target)
    return {
        "version": manifest.id,
        "created_at": clock.format_iso(manifest.created_at),
        "model": manifest.default_model,
        "target": manifest.target,
        "metrics": overall["models"].get(manifest.default_model),
        **overall,
        "conclusion": build_conclusion(scenarios, manifest.target),
        "jobs": scenarios,
        "slices": {
            name: slice_table for name, slice_table in scores.tables.items() if name != "all"
        },
    }


def score_models(version: Version, evaluation: Evaluation, on_progress: ProgressCallback) -> Scores:
    manifest, evaluator, scores = version.manifest, evaluation.evaluator, Scores()
    table_requests, n_items = (
        _build_table_requests(version, evaluation),
        len(version.arrays["items.hashes"]),
    )
    for done, (name, (requests, query)) in enumerate(table_requests.items()):
        on_progress(done, len(table_requests))
        served, learned_models = manifest.default_model, _LEARNED_MODELS
        if requests.scenario != "next" or name == "new":
            served, learned_models = "ranker", ()
        if not len(requests) or served not in manifest.models:
            continue
        baselines = _get_baselines(name, manifest.models)
        models = [
            model
            for model in dict.fromkeys([served, *learned_models, *baselines])
            if model in manifest.models
        ]
        depth = SAMPLE_DEPTH if name in SAMPLED_TABLES else DEPTH
        deep_lists = evaluator.recommend(version, requests, served, query, depth)
        if name in SAMPLED_TABLES:
            scores.ranked.append(RankedRequests(requests, deep_lists))
        lists = {served: deep_lists[:, :DEPTH]}
        lists |= {
            model: evaluator.recommend(version, requests, model, query) for model in models[1:]
        }
        scores.tables[name] = build_metrics_table(evaluator, requests, lists, n_items)
        if baselines:
            metric_values = scores.tables[name]["models"]
            baseline = max(baselines, key=lambda model: metric_values[model]["ndcg@10"])
            scores.scenarios[name] = _compare_with_baseline(
                evaluator, requests, lists, served, baseline
            )
        if name == "all":
            scores.tables.update(_build_slice_tables(evaluation, requests, lists, n_items))
    return scores


def build_metrics_table(
    evaluator: Evaluator, requests: Requests, lists: dict[str, Indexes], n_items: int
) -> Table:
    metrics = {model: evaluator.compute_metrics(items, requests) for model, items in lists.items()}
    values = np.column_stack(
        [column for model_metrics in metrics.values() for column in model_metrics.values()]
    )
    bounds = compute_confidence_intervals(values, requests.users).T.reshape(
        len(metrics), len(METRICS), 2
    )
    models = {}
    for (model, model_metrics), spans in zip(metrics.items(), bounds, strict=True):
        top_items = sort_unique(lists[model][:, :10])
        models[model] = {
            **{name: round(float(column.mean()), 5) for name, column in model_metrics.items()},
            "coverage@10": round(
                float(((top_items >= 0) & (top_items < n_items)).sum() / n_items), 5
            ),
            "intervals": dict(zip(METRICS, spans.round(5).tolist(), strict=True)),
        }
    return {"requests": len(requests), "models": models}


def _get_baselines(table: str, models: list[str]) -> list[str]:
    """Return the available baselines for `table`. `covisits` replaces a missing `knn`."""
    neighbours = "knn" if "knn" in models else "covisits"
    baselines = [
        neighbours if baseline == "knn" else baseline for baseline in BASELINES_BY_SCENARIO[table]
    ]
    return [baseline for baseline in baselines if baseline in models]


def _build_table_requests(
    version: Version, evaluation: Evaluation
) -> dict[str, tuple[Requests, Query]]:
    scenarios, hide_purchased = evaluation.scenarios, version.manifest.hide_purchased
    published = scenarios.log.held_out.any()
    at_cut = scenarios.at_cut if published else scenarios.at_cut.filter_eligible(hide_purchased)
    at_cut = at_cut.sample(MAX_PUBLISHED_REQUESTS if published else MAX_REQUESTS)
    table_requests = {
        "all": (at_cut, Query()),
        "live": (scenarios.live.filter_eligible(hide_purchased).sample(MAX_LIVE_REQUESTS), Query()),
        "discovery": (at_cut.filter_unseen(), DISCOVERY),
    }
    for scenario, request_sets in evaluation.requests_by_scenario.items():
        if scenario != "next":
            requests = max(request_sets, key=len).filter_eligible(hide_purchased)
            table_requests[scenario] = requests.sample(MAX_OTHER_REQUESTS), Query()
    catalogue = evaluation.evaluator.catalogue
    new = catalogue.get_new_items()[:MAX_K]
    unseen = scenarios.at_cut.filter_unseen()
    new_item_requests = unseen.filter_targets(
        np.isin(evaluation.evaluator.get_targets(unseen), new)
    )
    among_new = Query(candidates=tuple(map(catalogue.get_item_id, new.tolist())))
    return table_requests | {"new": (new_item_requests.sample(MAX_OTHER_REQUESTS), among_new)}


def _build_slice_tables(
    evaluation: Evaluation, requests: Requests, lists: dict[str, Indexes], n_items: int
) -> dict[str, Table]:
    has_seen = np.bincount(expand_row_indexes(requests.indptr), requests.seen, len(requests)) > 0
    lengths = evaluation.scenarios.history_lengths[requests.users]
    short, tables = lengths <= np.median(lengths), {}
    for name, keep in {
        "seen_before": has_seen,
        "short_history": short,
        "long_history": ~short,
    }.items():
        if keep.any():
            subset = requests.where(keep)
            subset = subset.filter_targets(subset.seen) if name == "seen_before" else subset
            slice_lists = {model: items[keep] for model, items in lists.items()}
            tables[name] = build_metrics_table(evaluation.evaluator, subset, slice_lists, n_items)
    return tables


def _compare_with_baseline(
    evaluator: Evaluator, requests: Requests, lists: dict[str, Indexes], served: str, baseline: str
) -> dict[str, Any]:
    model_ndcg, baseline_ndcg = (
        evaluator.compute_metrics(lists[model], requests)["ndcg@10"] for model in (served, baseline)
    )
    return {
        "requests": len(requests),
        "model": served,
        "ndcg@10": round(float(model_ndcg.mean()), 5),
        "specialist": baseline,
        "specialist_ndcg@10": round(float(baseline_ndcg.mean()), 5),
        "lift": compute_lift(model_ndcg, baseline_ndcg, requests.users),
    }
