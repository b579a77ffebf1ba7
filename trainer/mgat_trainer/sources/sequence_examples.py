"""A request before each target event, as the sequence models are trained on it."""

import numpy as np

from mgat.clock import UNTIMED
from mgat.kernels.arrays import Mask
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.windows import (
    MAX_LENGTH,
    bucket_durations,
    build_windows,
    select_model_events,
)
from mgat_model.sequence.examples import Examples
from mgat_trainer.splitting.scenarios import sample_lead_times
from mgat_trainer.splitting.sessionization import search_rows
from mgat_trainer.splitting.split import hash_to_uniform
from mgat_trainer.splitting.stage_data import StageData

MAX_TARGETS = 300_000
_STRIDE = MAX_LENGTH * 3 // 4
"""A shared window serves the requests after its last so many events. The others are context."""


def build_sequence_examples(
    data: StageData, snapshot: Snapshot, reads: Mask, seed: int, *, shared: bool
) -> Examples:
    """Build examples that see only strictly earlier events. If `shared`, a user's requests share
    windows."""
    log, target = data.log, snapshot.manifest.target
    indexes = np.flatnonzero((log.behavior == log.behaviors.index(target)) & (log.time != UNTIMED))
    indexes = indexes[np.argsort(log.time[indexes], kind="stable")[-MAX_TARGETS:]]
    users, owners = np.unique(log.user[indexes].astype(np.int64), return_inverse=True)
    events = select_model_events(snapshot.history.take(users), reads)
    # A click is requested on the preceding page, and an order at a random lead time.
    as_of = (
        log.time[indexes]
        if target == "view"
        else log.time[indexes] - sample_lead_times(log, indexes, seed)
    )
    starts = events.indptr[owners]
    ends = search_rows(events.times, starts, events.indptr[owners + 1], as_of)

    # When served, ages run from the user's last event if that is newer than the version, and from
    # the version's end if not. Half of the examples stand for each case.
    last = np.where(ends > starts, events.times[ends - 1], as_of)
    clocks = np.where(
        (hash_to_uniform(log, indexes, seed + 4) < 0.5) & (last != UNTIMED), last, as_of
    )

    rows = leaders = np.arange(len(indexes))
    if shared:
        keys = owners * len(log) + (ends - starts) // _STRIDE
        order = np.lexsort((-ends, keys))
        distinct, first = np.unique(keys[order], return_index=True)
        rows, leaders = distinct.searchsorted(keys), order[first]
    sequence_windows = build_windows(events, starts[leaders], ends[leaders], clocks[leaders])
    lengths = np.minimum(ends - starts, MAX_LENGTH - 1)
    return Examples(
        **vars(sequence_windows),
        rows=rows,
        positions=(lengths - ends)[leaders][rows] + ends,
        query_ages=bucket_durations(clocks - last) * (ends > starts),
        targets=log.item[indexes],
    )
