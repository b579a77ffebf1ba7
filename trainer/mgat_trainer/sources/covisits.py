"""Item-to-item co-occurrence tables over views, intent events and purchases."""

from functools import cache, partial

import numpy as np

from mgat.clock import UNTIMED
from mgat.domain.ids import find_hash_indexes
from mgat.kernels.arrays import Longs, Mask
from mgat.kernels.csr import build_indptr
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.sources.covisits import KINDS
from mgat.recommendation.users.profiles import BOUGHT_INTENT, get_intent_weights
from mgat.storage.event_log import EventLog
from mgat.storage.version import Arrays
from mgat_trainer.sources.base import FitTask, SourceFit, run_grid_search
from mgat_trainer.sources.tables import NEIGHBOURS, Occurrences, Similarity, compute_cooccurrences
from mgat_trainer.splitting.sessionization import SESSION_GAP
from mgat_trainer.splitting.stage_data import find_latest_pairs

MAX_ITEMS = 300
"""Each user's latest items that count; the work grows with the square of this."""
MAX_CHANGE = 0.05
"""A warm run reuses an item's row until this fraction of its users has changed."""
_SOON_AFTER = Similarity(decay=(1 / SESSION_GAP, 2 / SESSION_GAP))


def fit_covisits(task: FitTask) -> SourceFit:
    """Fit the tables. The arrays `users` and `until` record each row's user count and log end."""
    kinds = task.previous_fit.settings["kinds"] if task.previous_fit else _select_table_kinds(task)
    earlier, log = task.previous_fit.arrays if task.previous_fit else {}, task.data.log
    select_events, shape = cache(partial(_select_events, task)), (len(kinds), len(log.items))
    arrays = _allocate_table_arrays(*shape, NEIGHBOURS)
    arrays |= {"users": np.zeros(shape, np.int32), "until": np.zeros(shape, np.int64)}
    for table_index, kind in enumerate(kinds):
        if kind == "soon_after":
            left = right = select_events("any").select_events(select_events("any").time != UNTIMED)
            similarity, damping = _SOON_AFTER, 0.0
        else:
            left, right = map(select_events, kind.split("_"))
            similarity, damping = Similarity(), 0.5
        arrays["users"][table_index] = np.bincount(left.item, minlength=len(log.items))
        arrays["until"][table_index] = task.version.manifest.clock
        if earlier:
            left = left.select_events(
                ~_reuse_unchanged_rows(earlier, arrays, table_index, left)[left.item]
            )
        _write_table(arrays, table_index, _build_table(left, right, similarity, damping))
    return SourceFit(arrays | {"kinds": np.array(kinds)}, settings={"kinds": kinds})


def _reuse_unchanged_rows(earlier: Arrays, arrays: Arrays, table: int, left: EventLog) -> Mask:
    """Copy the rows that are still valid and return their item mask. Popular items cost the most to
    count and change the least."""
    previous_indexes = find_hash_indexes(earlier["item_hashes"], left.items.hashes)
    previous_counts, until = (
        earlier["users"][table][previous_indexes],
        earlier["until"][table][previous_indexes],
    )
    added_counts = np.bincount(
        left.item[left.time > until[left.item]], minlength=len(previous_indexes)
    )
    change = np.maximum(added_counts, np.abs(arrays["users"][table] - previous_counts))
    rows: Longs = np.flatnonzero((previous_indexes >= 0) & (change < MAX_CHANGE * previous_counts))

    # Rows with a neighbour that is no longer in the log are recomputed.
    current_indexes = find_hash_indexes(left.items.hashes, earlier["item_hashes"])
    removed, padding = -2, -1
    renumbered = np.append(np.where(current_indexes < 0, removed, current_indexes), padding).astype(
        np.int32
    )
    neighbours = renumbered[earlier["items"][table][previous_indexes[rows]]]
    complete = neighbours.min(axis=1, initial=0) != removed
    rows = rows[complete]
    arrays["items"][table][rows] = neighbours[complete]
    for name in ("scores", "users", "until"):
        arrays[name][table][rows] = earlier[name][table][previous_indexes[rows]]
    return np.bincount(rows, minlength=len(previous_indexes)) > 0


def fit_knn(task: FitTask) -> SourceFit:
    touched, bought = _select_events(task, "any"), _select_events(task, "target")

    def fit_table(settings: dict[str, float]) -> Arrays:
        similarity = Similarity(settings["power"], shrink=0, include_self=True, width=200)
        arrays = _allocate_table_arrays(1, len(touched.items), similarity.width)
        _write_table(arrays, 0, _build_table(touched, bought, similarity, damping=0))
        return arrays

    return run_grid_search(task, [{"power": 0.5}, {"power": 0.2}], fit_table)


def _select_table_kinds(task: FitTask) -> list[str]:
    if task.setup.options.model in ("mgat", "gru"):  # They need only bought-together.
        return ["target_target"]
    if len(task.setup.behaviors) == 1:
        return ["any_any"]
    return [kind for kind in KINDS if kind != "soon_after" or len(task.data.recent)]


def _select_events(task: FitTask, kind: str) -> EventLog:
    data = task.data
    target: Mask = data.log.behavior == task.version.manifest.target_index
    wishes = np.flatnonzero(get_intent_weights(data.positive) > BOUGHT_INTENT)
    masks = {
        "any": data.counted,
        "target": target,
        "wish": target | np.isin(data.log.behavior, wishes),
    }
    return data.log.select_events(
        find_latest_pairs(data.log, data.counted & masks[kind], MAX_ITEMS)
    )


def _build_table(left: EventLog, right: EventLog, similarity: Similarity, damping: float) -> Sparse:
    """A user counts 1 / (their number of items + 1) to the power `damping`."""
    sizes = np.bincount(right.user, minlength=len(right.users))
    indptr = build_indptr(sizes).astype(np.int32)
    weights = ((sizes + 1.0) ** -damping).astype(np.float32)
    return compute_cooccurrences(
        Occurrences(left.item, weights[left.user], left.time),
        (indptr[left.user], indptr[1:][left.user]),
        Occurrences(right.item, np.ones(len(right), np.float32), right.time),
        len(left.items),
        similarity,
    )


def _allocate_table_arrays(*shape: int) -> Arrays:
    return {"items": np.full(shape, -1, np.int32), "scores": np.zeros(shape, np.float32)}


def _write_table(arrays: Arrays, table_index: int, table: Sparse) -> None:
    filled = np.arange(arrays["items"].shape[2]) < np.diff(table.indptr)[:, None]
    arrays["items"][table_index][filled], arrays["scores"][table_index][filled] = (
        table.columns,
        table.values,
    )
