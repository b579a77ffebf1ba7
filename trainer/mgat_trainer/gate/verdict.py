"""Gate checks that decide whether a new version may be served."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgat.kernels.arrays import Mask
from mgat.recommendation.users.histories import Events
from mgat.storage.registry import GateOutcome
from mgat.storage.version import Manifest, Version, add_prefix
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.evaluation.evaluator import Evaluator
from mgat_trainer.evaluation.metrics import Values, compute_paired_difference
from mgat_trainer.gate import feed
from mgat_trainer.pipeline import TestedFit, fit_stage
from mgat_trainer.setup import Setup
from mgat_trainer.splitting.new_events import CurrentVersion, build_stage_after, get_recent_mask
from mgat_trainer.splitting.requests import Requests
from mgat_trainer.splitting.split import Stage

MIN_REQUESTS, MAX_REQUESTS = 100, 1500
TOLERANCE, STANDARD_ERRORS = 0.05, 3
"""A regression exceeds both this relative loss and `STANDARD_ERRORS` standard errors."""
LOOSE_TOLERANCE = 1 / 3
"""For metrics that also differ in their requests or data freshness."""
Check = tuple[bool, str]


@dataclass(frozen=True)
class Verdict:
    outcome: GateOutcome
    reason: str


@dataclass(frozen=True)
class GateChecks:
    """Results for the tested fit, so that it can be freed before the final fit."""

    checks: list[Check]
    requests: Requests
    ndcg: Values
    manifest: Manifest
    record: dict[str, Any]
    """Stored for the next run's gate."""


def run_gate_checks(setup: Setup, tested: TestedFit, current: CurrentVersion | None) -> GateChecks:
    test, version = tested.test, tested.version
    requests = max(test.scenarios.live, test.scenarios.at_cut, key=len)
    requests = requests.filter_eligible(version.manifest.hide_purchased).sample(MAX_REQUESTS)
    metric_values = _compute_ndcg(test.evaluator, version, requests)
    record = _build_gate_record(setup, metric_values)
    checks = [(True, "No version was current.")]
    if current is not None:
        checks = _check_against_current(setup, tested, *current, record)
    if len(requests) < MIN_REQUESTS:
        checks.append((True, f"{len(requests)} test requests are too few to score it."))
    else:
        best_sellers = _compute_ndcg(test.evaluator, version, requests, "popular")
        checks.append(_check_regression(metric_values, best_sellers, "best sellers", TOLERANCE))
    return GateChecks(checks, requests, metric_values, version.manifest, record)


def decide_verdict(setup: Setup, gate_checks: GateChecks, final: Version) -> Verdict:
    for name, array in final.arrays.items():
        if array.dtype.kind == "f" and "thresholds" not in name and not np.isfinite(array).all():
            return Verdict("broken", f"{name} holds numbers that are not finite. Try a lower lr.")
    checks = [*gate_checks.checks, _check_final_fit(setup, gate_checks, final)]
    if failed := [reason for passed, reason in checks if not passed]:
        return Verdict("worse", " ".join(failed))
    return Verdict("passed", " ".join(reason for _, reason in checks if reason))


def _check_against_current(
    setup: Setup, tested: TestedFit, current: Version, added: Mask, record: dict[str, Any]
) -> list[Check]:
    log, previous_target, target = setup.log, current.manifest.target, setup.manifest.target
    if previous_target != target:
        reason = (
            f"The current version predicts {previous_target} events, and this one {target} events."
        )
        return [(not setup.target_is_a_fallback, reason)]
    if faults := feed.detect_feed_faults(log, added, get_recent_mask(current, log, added)):
        return [(False, fault) for fault in faults]
    if tested.version.manifest.id == current.manifest.id:
        return [(True, "It has the current version's settings and ranker, on newer events.")]
    if direct := _compare_at_equal_freshness(setup, tested, current, added):
        return [direct]
    return [_compare_with_previous_metrics(record, current.manifest.training.get("gate"))]


def _compare_at_equal_freshness(
    setup: Setup, tested: TestedFit, current: Version, added: Mask
) -> Check | None:
    """Fit the tested recipe on the current version's events, or the test stage's if newer, and
    compare both on later requests."""
    test, seed = setup.split.test, setup.options.seed
    if test.cut is None:
        return None
    current_stage = build_stage_after(current, setup.log, added)
    current_stage = replace(
        current_stage, targets=current_stage.targets & test.targets, cut=test.cut
    )
    candidate_stage = Stage(current_stage.before | test.before, current_stage.targets, test.cut)
    current_evaluation = Evaluation.from_stage(current, setup.contents, current_stage, seed)
    hide_purchased = current.manifest.hide_purchased and tested.recipe.hide_purchased
    requests = current_evaluation.scenarios.live.filter_eligible(hide_purchased).sample(
        MAX_REQUESTS
    )
    if len(requests) < MIN_REQUESTS:
        return None
    candidate = tested.version
    if (candidate_stage.before & ~test.before).any():
        candidate, _ = fit_stage(setup, candidate_stage.before, tested.recipe)
    candidate_evaluation = Evaluation.from_stage(candidate, setup.contents, candidate_stage, seed)
    metric_values = (
        _compute_ndcg(candidate_evaluation.evaluator, candidate, requests),
        _compute_ndcg(current_evaluation.evaluator, current, requests),
    )
    return _check_regression(*metric_values, "the current version", TOLERANCE)


def _compare_with_previous_metrics(
    record: dict[str, Any], previous_record: dict[str, Any] | None
) -> Check:
    """Compare the two versions' test metrics, when too few new events allow a direct comparison."""
    if not previous_record or previous_record["requests"] < MIN_REQUESTS:
        return True, "Too little is new to compare it with the current version."
    if record["requests"] < min(MIN_REQUESTS, previous_record["requests"] / 2):
        counts = (
            f"{record['requests']} test requests,"
            f" where the current version had {previous_record['requests']:,}"
        )
        return False, f"Held, because it cannot be judged: it has {counts}."
    if previous_record["protocol"] == "time" != record["protocol"]:
        return False, "Held, because it cannot be judged: the log can no longer be split by time."
    loss, error = (
        previous_record["ndcg"] - record["ndcg"],
        float(np.hypot(previous_record["error"], record["error"])),
    )
    worse = loss > max(STANDARD_ERRORS * error, LOOSE_TOLERANCE * previous_record["ndcg"])
    summary = (
        f"NDCG@50 {record['ndcg']:.4f} against {previous_record['ndcg']:.4f} in the current"
        " version's test"
    )
    return not worse, f"Clearly worse: {summary}." if worse else f"{summary}."


def _check_final_fit(setup: Setup, gate_checks: GateChecks, final: Version) -> Check:
    """Check that the final fit, trained on the test split, is not far worse on it. Skipped without
    timestamps, because targets cannot be hidden from histories."""
    test = setup.split.test
    if test.cut is None or len(gate_checks.requests) < MIN_REQUESTS:
        return True, ""
    rewound = _rewind_histories(final, test.before[setup.split.everything], gate_checks.manifest)
    evaluator = Evaluation.from_stage(rewound, setup.contents, test).evaluator
    published = _compute_ndcg(evaluator, rewound, gate_checks.requests)
    passed, reason = _check_regression(
        published, gate_checks.ndcg, "its own tested fit", LOOSE_TOLERANCE
    )
    return passed, "" if passed else reason


def _rewind_histories(final: Version, keep: Mask, tested: Manifest) -> Version:
    """Return `final`'s fitted sources with only its events in `keep`, and the clock of `tested`.

    Features are relative to a version's clock and stored histories. Under its own, `final` would
    score a view from minutes before a test request as a stored view that is days old.
    """
    columns: dict[str, Any] = final.get_arrays("events")
    events = Events(**columns).filter_entries(keep)
    return final.with_updates(
        add_prefix("events", vars(events)), clock=tested.clock, until=tested.until
    )


def _build_gate_record(setup: Setup, metric_values: Values) -> dict[str, Any]:
    mean, error = compute_paired_difference(metric_values, np.zeros_like(metric_values))
    record = {"protocol": setup.split.protocol, "requests": len(metric_values)}
    return record | ({"ndcg": mean, "error": error} if len(metric_values) > 1 else {})


def _compute_ndcg(
    evaluator: Evaluator, version: Version, requests: Requests, model: str | None = None
) -> Values:
    lists = evaluator.recommend(version, requests, model or version.manifest.default_model)
    return evaluator.compute_metrics(lists, requests)["ndcg@50"]


def _check_regression(
    candidate_ndcg: Values, reference_ndcg: Values, name: str, tolerance: float
) -> Check:
    gain, error = compute_paired_difference(candidate_ndcg, reference_ndcg)
    worse = -gain > max(STANDARD_ERRORS * error, tolerance * float(reference_ndcg.mean()))
    summary = f"NDCG@50 {candidate_ndcg.mean():.4f} against {reference_ndcg.mean():.4f} for {name}"
    summary += f", on {len(candidate_ndcg):,} requests"
    return not worse, f"Clearly worse: {summary}." if worse else f"{summary}."
