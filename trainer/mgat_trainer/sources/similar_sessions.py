"""Indexing sessions by item for nearest-session search."""

import numpy as np

from mgat.kernels.arrays import Longs
from mgat.kernels.csr import build_indptr
from mgat.recommendation.search.sparse import Sparse
from mgat.storage.event_log import EventLog
from mgat_trainer.sources.base import FitTask, SourceFit
from mgat_trainer.splitting import sessionization
from mgat_trainer.splitting.stage_data import find_last_occurrences

MAX_SESSIONS, MAX_SESSION_ITEMS, MAX_SESSIONS_PER_ITEM = 200_000, 60, 150
"""Always the latest."""


def fit_similar_sessions(task: FitTask) -> SourceFit | None:
    log, sessions = _select_session_items(
        task.data.recent, sessionization.assign_session_ids(task.data.recent)
    )
    if task.previous_fit is None and not len(log):
        return None
    sizes, n_items = np.bincount(sessions), len(log.items)
    indptr = build_indptr(sizes)
    ends = log.time[indptr[1:] - 1]
    rarity = np.log1p(len(sizes) / np.maximum(np.bincount(log.item, minlength=n_items), 1))
    overlaps = rarity[log.item] * sizes[sessions] ** -0.5
    by_item = Sparse(indptr, log.item, overlaps.astype(np.float32)).transpose(
        n_items, ends[sessions]
    )
    members = Sparse(indptr, log.item, np.ones(len(log), np.float32))
    owned = build_indptr(np.bincount(log.user[indptr[:-1]], minlength=len(log.users)))
    latest = by_item.truncate_rows(MAX_SESSIONS_PER_ITEM)
    return SourceFit({**latest.to_arrays("visits"), **members.to_arrays("members"), "owned": owned})


def _select_session_items(log: EventLog, sessions: Longs) -> tuple[EventLog, Longs]:
    """Return one event per item of each multi-item session, and renumbered session ids."""
    indexes = find_last_occurrences(sessions * len(log.items) + log.item)
    indexes = indexes[sessionization.rank_from_end(sessions[indexes]) < MAX_SESSION_ITEMS]
    indexes = indexes[np.bincount(sessions[indexes])[sessions[indexes]] > 1]
    last = indexes[sessionization.rank_from_end(sessions[indexes]) == 0]
    latest = sessions[last[np.argsort(log.time[last], kind="stable")[-MAX_SESSIONS:]]]
    indexes = indexes[np.isin(sessions[indexes], latest)]
    return log.select_events(indexes), np.unique(sessions[indexes], return_inverse=True)[1]
