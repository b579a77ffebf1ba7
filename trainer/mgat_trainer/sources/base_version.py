"""What every version holds before anything is fitted: ids, histories and best sellers."""

import numpy as np

from mgat.clock import UNTIMED
from mgat.kernels.arrays import Floats, Longs
from mgat.kernels.csr import build_indptr
from mgat.storage.event_log import EventLog, compute_plausible_range
from mgat.storage.version import Arrays, Manifest, Version
from mgat_trainer.splitting.stage_data import StageData

_OUTLIER_COUNT = 2


def build_base_version(data: StageData, manifest: Manifest) -> Version:
    log = data.log
    arrays = {
        **log.users.to_arrays("users"),
        **log.items.to_arrays("items"),
        "events.indptr": build_indptr(np.bincount(log.user, minlength=len(log.users))),
        "events.items": log.item,
        "events.behaviors": log.behavior,
        "events.times": log.time,
    }
    counts = np.column_stack([matrix.sum(axis=0) for matrix in data.interactions]).astype(
        np.float32
    )
    answered = [name for column, name in enumerate(data.positive) if counts[:, column].any()]
    if manifest.target not in answered:
        answered.append(manifest.target)
    clock, until = _compute_clock_and_end(log, arrays["events.indptr"])
    version = Version(manifest, arrays).with_updates(
        clock=clock, until=until, answered=answered, sources=["history", "frequent", "attributes"]
    )
    return version.with_source("popular", _build_popularity_arrays(counts, manifest.target_index))


def _build_popularity_arrays(counts: Floats, target: int) -> Arrays:
    orders = np.array([np.lexsort((-counts.sum(axis=1), -column)) for column in counts.T], np.int32)
    ranks = np.argsort(orders[target]).astype(np.int32)
    return {"counts": counts, "orders": orders, "places": ranks}


def _compute_clock_and_end(log: EventLog, indptr: Longs) -> tuple[int, int]:
    # Neither outlier timestamps nor one active user may age all other events, so use each user's
    # last event and skip the latest of those.
    last = log.time[indptr[1:] - 1]
    last = np.sort(last[last != UNTIMED])
    if not len(last):
        return 0, 0
    clock = last[max(len(last) - 1 - _OUTLIER_COUNT - len(last) // 1000, len(last) // 2)]
    return min(int(clock), compute_plausible_range(last)[1]), int(last[-1])
