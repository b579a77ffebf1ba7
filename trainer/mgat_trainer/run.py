"""One training run, from the store to a published version. The caller holds the training lock."""

from dataclasses import dataclass, replace
from typing import Any

from mgat.errors import BrokenVersionError, NotFoundError
from mgat.maintenance.retention import expire_events
from mgat.storage import registry
from mgat.storage.event_log import EventLog
from mgat.storage.store import Store
from mgat_trainer import allocator, memory, warm_start
from mgat_trainer.evaluation.samples import Samples
from mgat_trainer.gate.verdict import Verdict, decide_verdict, run_gate_checks
from mgat_trainer.model_selection import select_model
from mgat_trainer.options import read_options
from mgat_trainer.pipeline import (
    StageFit,
    evaluate_on_test_split,
    fit_for_test,
    prepare_final_ranker,
    refit_on_all_data,
)
from mgat_trainer.progress import Progress
from mgat_trainer.report import build_report
from mgat_trainer.setup import build_setup
from mgat_trainer.splitting.new_events import CurrentVersion, get_added_mask


@dataclass(frozen=True)
class TrainingRun:
    version: str
    verdict: Verdict
    promoted: bool
    report: dict[str, Any]


def run_training(
    store: Store, promotion: registry.Promotion, progress: Progress, *, allow_warm_start: bool
) -> TrainingRun:
    expire_events(store)
    options = read_options(store.settings)
    with progress.track_stage("Reading events"):
        setup = build_setup(
            memory.read_within_memory_limit(store), store.settings, options, progress
        )
    allocator.reuse_freed_memory(len(setup.log))
    memory.require_training_memory(setup.contents, options, setup.device)

    current = _load_current_version(store, setup.log)
    serving = current.version if current else None
    cold_run_reason = (
        warm_start.get_cold_run_reason(setup, serving)
        if allow_warm_start
        else "no warm start was asked for"
    )
    cold_run = (
        warm_start.load_checkpoint(store, setup, serving)
        if serving and not cold_run_reason
        else None
    )
    selection = cold_run.choices if cold_run else select_model(setup)
    if cold_run and current and (newer := warm_start.split_on_new_events(setup, current)):
        setup = newer
        tested = evaluate_on_test_split(
            newer, current.version, replace(selection, fits=cold_run.final)
        )
    else:
        tested = fit_for_test(setup, selection, baselines=cold_run is None)
    with progress.track_stage("Checking the version"):
        gate_checks = run_gate_checks(setup, tested, current)
    scores, recipe = tested.scores, tested.recipe
    if cold_run and serving:
        recipe = warm_start.reuse_covisit_tables(recipe, serving)
    del current, serving  # Its files are mapped, and count as this process's memory.

    samples = Samples.from_ranked(tested.test.evaluator, scores.ranked)
    if setup.split.tests_everything:
        final = StageFit(tested.version, recipe.fits)
    else:
        ranker = prepare_final_ranker(setup, tested)
        del tested  # It is as large as the version that is fitted next.
        final = refit_on_all_data(setup, recipe, ranker)
    with progress.track_stage("Checking the version"):
        verdict = decide_verdict(setup, gate_checks, final.version)

    start = f"cold, because {cold_run_reason}" if cold_run_reason else "warm"
    report = build_report(setup, selection, final, scores, verdict, start)
    with progress.track_stage("Publishing"):
        cold_run = cold_run or warm_start.ColdRun(
            selection, final.fits, warm_start.build_origin(setup)
        )
        version = warm_start.save_checkpoint(
            samples.add_to_version(final.version), cold_run, gate_checks.record
        )
        promoted = registry.publish_version(
            store, version, report, verdict.outcome, verdict.reason, promotion
        )
        registry.prune_versions(store)
    return TrainingRun(version.manifest.id, verdict, promoted, report)


def _load_current_version(store: Store, log: EventLog) -> CurrentVersion | None:
    try:
        version = registry.load_last_good(store)
    except NotFoundError, BrokenVersionError:
        return None
    return CurrentVersion(version, get_added_mask(version, log))
