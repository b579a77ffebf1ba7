"""Fitting ATRank or the GRU on one stage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mgat.domain.ids import find_hash_indexes, hash_ids
from mgat.domain.options import Query
from mgat.kernels.arrays import Floats, Longs
from mgat.recommendation.query import resolve_query
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.windows import AGE_BUCKET_COUNT, FIRST_BEHAVIOR, MAX_LENGTH
from mgat.storage.version import Arrays
from mgat_model.sequence.embedding import SequenceConfig
from mgat_model.sequence.export import export_onnx
from mgat_model.sequence.fit import fit_sequence
from mgat_model.sequence.model import AtRankModel, GruModel, ItemFeatures, SequenceModel
from mgat_trainer.sources.base import FitTask, SourceFit, take_rows_or_fill
from mgat_trainer.sources.sequence_examples import build_sequence_examples
from mgat_trainer.splitting import sessionization

MIN_EXAMPLES, MIN_EXAMPLE_FRACTION = 20_000, 0.5
"""Below these thresholds, a default run skips the GRU trial."""
_ROWS = {"table.items": "item_hashes", "table.shared": "attribute_hashes"}
"""The parameters with a row per item or attribute, and what names their rows in a state."""


def fit_sequences(task: FitTask) -> SourceFit | None:
    options, earlier = task.setup.options, task.previous_fit
    is_trial = earlier is None and options.model is None and options.sequences == "auto"
    if is_trial and not _should_try_gru(task):
        return None
    snapshot, manifest = Snapshot(task.version), task.version.manifest
    reads = np.ones(len(manifest.behaviors), bool)
    if task.name == "gru" and options.gru_behaviors == "target":
        reads = np.array(manifest.behaviors) == manifest.target

    config = SequenceConfig(FIRST_BEHAVIOR + len(reads), AGE_BUCKET_COUNT, MAX_LENGTH)
    # Starting from MGAT's vectors, a fit knows the items' text and needs only a few passes.
    vectors = snapshot.arrays["mgat.items"] - snapshot.arrays["mgat.items"].mean(axis=0)
    axes = (
        _compute_principal_axes(vectors, config.dim) if earlier is None else earlier.state["axes"]
    )
    attributes, attribute_hashes = _encode_attributes(snapshot, task.data.items)
    counts = snapshot.arrays["popular.counts"]
    popularity = counts[:, manifest.target_index] + 0.1 * counts.sum(axis=1)
    torch.manual_seed(options.seed)
    model = _build_model(task, config, ItemFeatures(vectors @ axes, popularity, attributes))
    names: Arrays = {"item_hashes": snapshot.items.hashes, "attribute_hashes": attribute_hashes}
    if earlier is not None:
        model.load_parameters(_reindex_state(earlier.state, names))

    shared = task.name == "gru"
    examples = build_sequence_examples(task.data, snapshot, reads, options.seed, shared=shared)
    fit_sequence(model.to(task.setup.device), examples, task.advance, warm=earlier is not None)
    table, graph = export_onnx(model)
    served: Arrays = {"vectors": table, "onnx": np.frombuffer(graph, np.uint8), "reads": reads}
    notes = {"gru_validation": task.score(served)} if is_trial and task.score else {}
    return SourceFit(served, model.export_parameters() | names | {"axes": axes}, notes=notes)


def _should_try_gru(task: FitTask) -> bool:
    """Return whether there are enough single-item steps to new items. Only the GRU is cheap enough
    to try, and other sources model whole orders and repeat items better."""
    if task.name != "gru" or task.score is None:
        return False
    log = task.data.recent
    targets = log.behavior == task.version.manifest.target_index
    if targets.sum() < MIN_EXAMPLES:
        return False
    steps = sessionization.assign_step_ids(log)
    single_event_steps = targets & (np.bincount(steps)[steps] == 1)
    example_count = single_event_steps[np.unique(log.encode_pairs(), return_index=True)[1]].sum()
    return bool(example_count >= max(MIN_EXAMPLES, MIN_EXAMPLE_FRACTION * targets.sum()))


def _build_model(task: FitTask, config: SequenceConfig, items: ItemFeatures) -> SequenceModel:
    if task.name == "gru":
        return GruModel(config, items)
    manifest = task.version.manifest
    if hidden := resolve_query(Query(), manifest).exclude:
        return AtRankModel(config, items, FIRST_BEHAVIOR + manifest.behaviors.index(hidden[0]))
    return AtRankModel(config, items)


def _compute_principal_axes(vectors: Floats, count: int) -> Floats:
    """As columns, with zeros where the vectors have fewer."""
    axes = np.linalg.eigh(np.nan_to_num(vectors.T @ vectors))[1][:, -count:]
    return np.pad(axes, ((0, 0), (0, count - axes.shape[1]))).astype(np.float32)


def _reindex_state(state: Arrays, names: Arrays) -> Arrays:
    """Reindex `state` for the items and attributes in `names`. Unknown ones get NaN rows."""
    return state | {
        parameter: take_rows_or_fill(
            state[parameter], find_hash_indexes(state[key], names[key]), np.nan
        )
        for parameter, key in _ROWS.items()
    }


def _encode_attributes(snapshot: Snapshot, catalogue: Sequence[Any]) -> tuple[Longs, np.ndarray]:
    """Each item's category and brand as codes, and each code's hash; 0 stands for unknown."""
    hashes = np.zeros((len(snapshot.items) + 1, 2), np.uint64)
    indexes = find_hash_indexes(snapshot.items.hashes, hash_ids(row.item_id for row in catalogue))
    for column, name in enumerate(("category", "brand")):
        values = [getattr(row, name) for row in catalogue]
        known = np.array([value is not None for value in values], bool) & (indexes >= 0)
        hashes[indexes[known], column] = hash_ids(f"{name} {value}" for value in values)[known]
    distinct, codes = np.unique(hashes, return_inverse=True)
    return codes.reshape(-1, 2)[:-1], distinct
