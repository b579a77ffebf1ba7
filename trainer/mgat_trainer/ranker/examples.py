"""The ranker's training examples: candidates with features from each request's history only."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mgat.domain.options import Query
from mgat.kernels.arrays import Floats, Longs, Mask, Rows, sort_unique
from mgat.kernels.csr import build_indptr, expand_row_indexes, find_in_rows
from mgat.recommendation.query import resolve_query
from mgat.recommendation.recommender import Recommender
from mgat.recommendation.sources.base import Candidates, Context
from mgat.recommendation.sources.candidates import generate_candidates, get_new_item_mask
from mgat.recommendation.sources.ranker import Features, collect_features, list_new_item_sources
from mgat_trainer.evaluation.evaluator import Evaluator
from mgat_trainer.ranker.user_dropout import apply_user_feature_dropout, compute_dropout_rate
from mgat_trainer.splitting.requests import Requests
from mgat_trainer.threads import map_batches

HISTORY_NEGATIVES, OTHER_NEGATIVES = 20, 40
"""Approximate negatives of each kind sampled for a request with one target."""
RANDOM_NEGATIVES, MAX_RANDOM_TARGETS = 60, 8
_ROWS_PER_BATCH = 128


@dataclass(frozen=True)
class Examples:
    """Groups of candidates, each with at least one positive."""

    names: list[str]
    columns: Floats
    """(features, candidates)"""
    sizes: Longs
    positive: Mask
    log_weights: Floats
    """The log of each candidate's inverse sampling probability."""
    new: Mask
    """The candidates that had no events."""

    @classmethod
    def concatenate(cls, batches: Iterable[Examples]) -> Examples:
        """Concatenate `batches`, keeping their common features."""
        batches = list(batches)
        names = [name for name in batches[0].names if all(name in batch.names for batch in batches)]
        ends = build_indptr([len(batch.positive) for batch in batches])
        columns = np.empty((len(names), ends[-1]), np.float32)
        for batch, start, end in zip(batches, ends, ends[1:], strict=False):
            columns[:, start:end] = batch.select_features(names).columns
        fields = ("sizes", "positive", "log_weights", "new")
        others = (np.concatenate([getattr(batch, name) for batch in batches]) for name in fields)
        return cls(names, columns, *others)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def groups(self) -> Longs:
        return expand_row_indexes(build_indptr(self.sizes))

    def select_features(self, names: list[str]) -> Examples:
        if names == self.names:
            return self
        rows = [self.names.index(name) for name in names]
        return replace(self, names=names, columns=self.columns[rows])

    def sample(self, n_candidates: int, seed: int) -> Examples:
        """Sample whole groups, with about `n_candidates` candidates in total."""
        chosen = np.random.default_rng(seed).random(len(self)) * len(self.positive) < n_candidates
        return self.filter_candidates(chosen[self.groups])

    def filter_candidates(self, keep: Mask) -> Examples:
        """Keep the candidates in `keep`, dropping groups left without a positive."""
        groups = self.groups
        keep = keep & (np.bincount(groups, keep & self.positive, len(self)) > 0)[groups]
        if keep.all():
            return self
        sizes, indexes = np.bincount(groups[keep]), np.flatnonzero(keep)
        per_candidate = self.positive[indexes], self.log_weights[indexes], self.new[indexes]
        return Examples(self.names, self.columns.take(indexes, 1), sizes[sizes > 0], *per_candidate)


Downsampler = Callable[[Examples], Examples]


def build_examples(
    recommender: Recommender,
    evaluator: Evaluator,
    request_sets: list[Requests],
    seed: int,
    downsample: Downsampler | None = None,
    *,
    new: bool,
) -> Examples:
    """Build examples for the requests' scenario or, with `new`, for the new-item scorer."""

    def build_batch(requests: Requests, indexes: Longs) -> Examples:
        requests = requests.take(indexes)
        query = Query(model="mgat", exclude=("none",), scenario=requests.scenario)
        query = resolve_query(query, recommender.snapshot.manifest)
        context, eligibility = recommender.prepare_retrieval(evaluator.build_users(requests), query)
        targets = requests.indptr, evaluator.get_targets(requests)
        rng = np.random.default_rng([seed, *indexes[:1]])
        if new:
            candidates = _sample_cold_start_candidates(context, targets, rng)
            candidates = candidates.filter_entries(
                _get_has_positive_mask(context, candidates, targets)
            )
            feature_values = collect_features(context, candidates, list_new_item_sources(context))
            positive, size = _get_positive_mask(context, candidates, targets), len(candidates.items)
            return _assemble_examples(
                candidates, feature_values, positive, np.ones(size), np.zeros(size, bool)
            )
        candidates = generate_candidates(context, eligibility)
        probability = _compute_keep_probability(
            candidates,
            _get_positive_mask(context, candidates, targets),
            get_new_item_mask(context, candidates),
        )
        keep = rng.random(len(probability)) < probability
        keep &= _get_has_positive_mask(context, candidates, targets)
        candidates, fraction = (
            candidates.filter_entries(keep),
            compute_dropout_rate(context.batch.n_known_users),
        )
        feature_values = collect_features(context, candidates)
        feature_values = apply_user_feature_dropout(
            feature_values, candidates.rows, context.sources.values(), fraction, rng
        )
        positive = _get_positive_mask(context, candidates, targets)
        batch_examples = _assemble_examples(
            candidates,
            feature_values,
            positive,
            probability[keep],
            get_new_item_mask(context, candidates),
        )
        return downsample(batch_examples) if downsample and len(batch_examples) else batch_examples

    batches = [build_batch(request_sets[0], np.zeros(0, np.int64))]
    for requests in request_sets:
        batches += map_batches(partial(build_batch, requests), len(requests), _ROWS_PER_BATCH)
    return Examples.concatenate(batches)


def _get_positive_mask(context: Context, candidates: Candidates, targets: Rows) -> Mask:
    return find_in_rows(targets, candidates.pairs, context.catalogue.size) >= 0


def _compute_keep_probability(candidates: Candidates, positive: Mask, new: Mask) -> np.ndarray:
    history = candidates.entries >= 0
    kinds, n_positives = (
        2 * candidates.rows + history,
        np.bincount(candidates.rows, positive)[candidates.rows],
    )
    quota = np.where(history, HISTORY_NEGATIVES, OTHER_NEGATIVES) * np.sqrt(n_positives)
    probability = np.minimum(1, quota / np.bincount(kinds)[kinds])
    return np.where(positive, 1, np.where(new, np.minimum(2 * probability, 1), probability))


def _sample_cold_start_candidates(
    context: Context, targets: Rows, rng: np.random.Generator
) -> Candidates:
    """Mix targets with random items. Any item can simulate a new one if only its text and
    attributes are read."""
    rows, items = expand_row_indexes(targets[0]), targets[1]
    keep = rng.random(len(rows)) * np.diff(targets[0])[rows] < MAX_RANDOM_TARGETS
    others = np.arange(len(context)).repeat(RANDOM_NEGATIVES)
    random_items = rng.integers(len(context.catalogue.known_items), size=len(others))
    pairs = sort_unique(
        np.concatenate([(rows[keep] << 32) + items[keep], (others << 32) + random_items])
    )
    indptr, history = (pairs >> 32).searchsorted(np.arange(len(context) + 1)), context.batch.history
    chosen = indptr, (pairs & 0xFFFFFFFF).astype(np.int32)
    entries = find_in_rows(history.rows, chosen, context.catalogue.size)
    candidates = Candidates(*chosen, entries, np.zeros(len(pairs), np.int8))
    return candidates.filter_entries((entries < 0) & (np.diff(history.indptr) > 0)[candidates.rows])


def _get_has_positive_mask(context: Context, candidates: Candidates, targets: Rows) -> Mask:
    """Mask the candidates of requests that have a positive."""
    return (
        np.bincount(candidates.rows, _get_positive_mask(context, candidates, targets))[
            candidates.rows
        ]
        > 0
    )


def _assemble_examples(
    candidates: Candidates,
    feature_values: Features,
    positive: Mask,
    probability: np.ndarray,
    new: Mask,
) -> Examples:
    columns, sizes = (
        np.array(list(feature_values.values()), np.float32),
        candidates.lengths[candidates.lengths > 0],
    )
    return Examples(
        list(feature_values), columns, sizes, positive, -np.log(probability).astype(np.float32), new
    )
