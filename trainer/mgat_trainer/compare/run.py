"""Running a comparison's trials, each saved as it ends."""

import hashlib
import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from mgat.errors import MgatError
from mgat.spreadsheet import escape_formulas
from mgat.storage.store import Store
from mgat_model.derive import Hyperparameters
from mgat_trainer import allocator, memory
from mgat_trainer.compare.plan import Trial, plan_trials
from mgat_trainer.compare.plots import draw_plots
from mgat_trainer.compare.trials import fit_trial_model
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.evaluation.metrics import METRICS
from mgat_trainer.evaluation.tables import build_metrics_table
from mgat_trainer.model_selection import should_hide_purchased
from mgat_trainer.options import TrainOptions, read_options
from mgat_trainer.progress import Progress
from mgat_trainer.setup import Setup, build_setup

DISPLAYED_METRICS = ("hr@10", "ndcg@10", "hr@50", "ndcg@50", "hr@100", "ndcg@100")
MAX_REQUESTS = 50_000
Row = dict[str, Any]


def run_comparison(
    store: Store,
    output_directory: Path,
    models: list[str] | None,
    studies: list[str] | None,
    progress: Progress,
) -> list[Row]:
    options = read_options(store.settings).model_copy(update={"model": None})
    contents = memory.read_within_memory_limit(store)
    allocator.reuse_freed_memory(len(contents.log))
    base = build_setup(contents, store.settings, options, progress)
    memory.require_training_memory(contents, options, base.device)
    if not base.split.test.targets.any():
        raise MgatError("The log is too thin to hold out any purchase, so nothing can be compared.")
    settings = store.settings.model_copy(update={"hide_purchased": should_hide_purchased(base)})
    trials = plan_trials(
        models, studies, base.behaviors, base.manifest.target, base.split.protocol == "time"
    )
    setups = []  # Built up front, so that an invalid trial fails early.
    for trial in trials:
        trial_options = TrainOptions.model_validate(options.model_dump() | trial.options)
        setups.append(
            build_setup(contents, settings, trial_options, Progress(quiet=True), base.split)
        )
    (output_directory / "runs").mkdir(parents=True, exist_ok=True)
    rows: dict[str, Row] = {}
    for trial, setup in zip(trials, setups, strict=True):
        saved = output_directory / "runs" / f"{_compute_fingerprint(trial, setup)}.json"
        if not saved.exists():
            # Balancers and ablations change one thing, so they keep what MGAT's search found.
            if trial.study in ("balancers", "ablations"):
                hyperparameters = Hyperparameters(**json.loads(rows["mgat"]["settings"]))
                setup = replace(setup, hyperparameters=hyperparameters)
            with progress.track_stage(trial.name):
                row = _run_trial(
                    trial, replace(setup, behaviors=trial.behaviors or setup.behaviors)
                )
            saved.with_suffix(".part").write_text(json.dumps(row), "utf-8")
            saved.with_suffix(".part").replace(saved)
        rows[trial.name] = json.loads(saved.read_bytes())
        escape_formulas(pl.DataFrame(list(rows.values()), infer_schema_length=None)).write_csv(
            output_directory / "results.csv"
        )
    draw_plots(list(rows.values()), output_directory)
    return list(rows.values())


def _compute_fingerprint(trial: Trial, setup: Setup) -> str:
    """Return the cache key of a trial's result: a hash of its events and settings."""
    contents = setup.contents
    behaviors = setup.manifest.model_dump(
        include={"positive", "negative", "target", "hide_purchased"}
    )
    facts = trial, setup.options, behaviors, contents.seq, contents.import_ids, len(contents.log)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _run_trial(trial: Trial, setup: Setup) -> Row:
    started = time.perf_counter()
    trial_model = fit_trial_model(trial.name, setup)
    seconds = time.perf_counter() - started

    version = trial_model.version
    evaluation = Evaluation.from_stage(
        version, setup.contents, setup.split.test, setup.options.seed
    )
    scenarios, hide_purchased = evaluation.scenarios, version.manifest.hide_purchased
    evaluator, requests = (
        evaluation.evaluator,
        scenarios.at_cut.filter_eligible(hide_purchased).sample(MAX_REQUESTS),
    )
    requests_by_prefix = {"": requests, "discovery_": requests.filter_unseen()}
    # Folding in reads every behaviour, so a subset is scored at the cut alone.
    if not trial.behaviors:
        requests_by_prefix["live_"] = scenarios.live.filter_eligible(hide_purchased).sample(
            MAX_REQUESTS
        )
    row: Row = {"model": trial.name}
    for prefix, subset in requests_by_prefix.items():
        if len(subset):
            lists = {"": trial_model.recommend(evaluator, subset, discovery=prefix == "discovery_")}
            n_items = len(version.arrays["items.hashes"])
            metric_values = build_metrics_table(evaluator, subset, lists, n_items)["models"][""]
            row |= {
                prefix + name: metric_values[name]
                for name in (DISPLAYED_METRICS[:4] if prefix else METRICS)
            }
            if not prefix:
                for name in ("hr@50", "ndcg@50"):
                    row[f"{name}_low"], row[f"{name}_high"] = metric_values["intervals"][name]
    return row | {
        "validation": trial_model.validation,
        "requests": len(requests),
        "study": trial.study,
        "fit_seconds": round(seconds, 1),
        "settings": json.dumps(trial_model.settings),
    }
