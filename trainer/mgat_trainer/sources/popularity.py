"""Best sellers, in which older events count less by a half-life that is chosen on validation.

An event's age is the fraction of target events that are later, and not a span of time. So one
grid suits a shop of any pace, and neither a stray date nor a gap in the log can empty the window.
"""

from dataclasses import replace

import numpy as np

from mgat.clock import UNTIMED
from mgat.kernels.arrays import Doubles
from mgat.storage.version import Arrays
from mgat_trainer.evaluation.evaluation import TUNING_REQUEST_COUNT, Evaluation
from mgat_trainer.evaluation.metrics import Values, compute_paired_difference
from mgat_trainer.sources.base import FitTask, SourceFit
from mgat_trainer.splitting.stage_data import StageData

HALF_LIVES = tuple(2.0**-exponent for exponent in range(1, 9))
"""Fractions of target events. A half-life of None gives all events the same weight."""


def fit_popularity(task: FitTask) -> SourceFit:
    """Add `scores` to the base version's all-time arrays, and sort `orders` by them.

    `counts` and `places` stay all-time, since other sources read them as priors and tie-breakers.
    """
    half_life = None
    if task.previous_fit is not None:
        half_life = task.previous_fit.settings["half_life"]
    elif task.validation is not None:
        half_life = _choose_half_life(task, task.validation)
    return SourceFit(
        _build_arrays(task, half_life),
        settings={"half_life": half_life},
        notes={"popularity_half_life": half_life},
    )


def _choose_half_life(task: FitTask, validation: Evaluation) -> float | None:
    """Return the half-life with the highest gain over all-time counts less one standard error,
    or None if that is positive for none. The fewer the requests, the larger a gain must be."""
    requests = validation.scenarios.live.sample(TUNING_REQUEST_COUNT, task.setup.options.seed)
    if not len(requests):  # The log is not split by time.
        return None
    anonymous = replace(requests, as_of=np.full(len(requests), UNTIMED))

    def evaluate_half_life(half_life: float | None) -> Values:
        version = task.version.with_source("popular", _build_arrays(task, half_life))
        return validation.evaluator.evaluate_objective(version, [anonymous], "popular")

    all_time = evaluate_half_life(None)
    lower_bounds: dict[float | None, float] = {None: 0.0}
    for half_life in HALF_LIVES:
        gain, standard_error = compute_paired_difference(evaluate_half_life(half_life), all_time)
        lower_bounds[half_life] = gain - standard_error
    return max(lower_bounds, key=lower_bounds.__getitem__)


def _build_arrays(task: FitTask, half_life: float | None) -> Arrays:
    all_time = task.version.get_arrays("popular")
    if half_life is None:
        return all_time
    log, edges, counts = task.data.log, task.data.edges, all_time["counts"]
    weights = np.exp2(-_compute_ages(task.data, task.version.manifest.target_index) / half_life)
    flat_indexes = log.item[edges].astype(np.int64) * counts.shape[1] + log.behavior[edges]
    scores = (
        np.bincount(flat_indexes, weights, counts.size).reshape(counts.shape).astype(np.float32)
    )
    orders = [
        order[np.argsort(-scores[order, column], kind="stable")]
        for column, order in enumerate(all_time["orders"])
    ]
    return all_time | {"scores": scores, "orders": np.array(orders)}


def _compute_ages(data: StageData, target_index: int) -> Doubles:
    """For each of `data.edges`, the fraction of target edges that are later. Those with an
    equal time count half. Events without a time are the oldest."""
    times = data.log.time[data.edges]
    target_times = np.sort(times[data.log.behavior[data.edges] == target_index])
    ranks = (target_times.searchsorted(times) + target_times.searchsorted(times, "right")) / 2
    return np.asarray(1 - ranks / max(len(target_times), 1))
