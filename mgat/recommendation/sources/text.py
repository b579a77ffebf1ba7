"""Items with text similar to the user's items: title, description, brand, category and attributes.

No feature depends on the candidate's events, so all are valid for new items too.
"""

import threading
from dataclasses import replace

import numpy as np

from mgat.kernels.arrays import Indexes, Mask, Rows
from mgat.recommendation.lists import NEW_ITEM, SIMILAR_TEXT, Eligibility, Lists
from mgat.recommendation.search.neighbor_scores import NeighborScores, NeighborTables
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, Source
from mgat.recommendation.sources.batch import WEIGHTINGS
from mgat.recommendation.sources.candidates import generate_candidates
from mgat.recommendation.sources.cold_start import compute_cold_start_features
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.text.matching import (
    compute_history_similarity,
    compute_profile_cosines,
    locate_item_rows,
)
from mgat.recommendation.text.new_items import NewItems
from mgat.storage.version import Version

MAX_PROFILE_ITEMS, MAX_PROFILE_TERMS = 60, 80


class Text(Source):
    """`vectors` are the items' TF-IDF vectors, `postings` their inverted index, and `neighbours`
    each item's nearest neighbours by text, with their cosines."""

    quota = 2
    supports_new_items = True

    def __init__(self, version: Version, name: str, *, gpu: bool = False) -> None:
        super().__init__(version, name)
        self._new_items: tuple[object, NewItems | None] = None, None
        self._lock = threading.Lock()
        self._known_matrices = {
            name: Sparse.from_arrays(self.arrays, name) for name in ("vectors", "neighbours")
        }

    def get_new_items(self, catalogue: Catalogue) -> NewItems:
        with self._lock:
            revision, new_items = self._new_items
            if new_items is None or revision != catalogue.new_revision:
                known_postings = Sparse.from_arrays(self.arrays, "postings")
                new_items = NewItems.from_catalogue(
                    catalogue, self.arrays["idf"], known_postings, new_items
                )
                self._new_items = catalogue.new_revision, new_items
            return new_items

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        if context.requested is None:
            return context.compute_once(self._compute_neighbor_scores).select_top(
                eligibility, n, SIMILAR_TEXT
            )
        candidates = generate_candidates(context, eligibility)
        columns = dict(self.compute_features(replace(context, required_features=()), candidates))
        scores = columns["reads_fading"] + 0.1 * (columns["text_fading"] + columns["tags_fading"])
        return Lists.from_csr(candidates.indptr, candidates.items, scores, candidates.reasons)

    def retrieve_new_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        """Return the new items that best match the highest-weighted terms of each user's items."""
        new_items = self.get_new_items(context.catalogue)
        if not new_items.count:
            return Lists.empty(len(context), 0)
        profile, empty_indptr = (
            context.compute_once(self._compute_term_profile),
            np.zeros(len(context) + 1, np.int64),
        )
        term_eligibility = Eligibility(new_items.has_term, empty_indptr, np.zeros(0, np.int32))
        terms = profile.select_top(term_eligibility, MAX_PROFILE_TERMS, 0)
        weights = terms.scores[terms.items >= 0][:, None]
        scores = NeighborTables.from_table(new_items.postings).compute_scores(
            terms.to_csr(), weights, None, context.catalogue.size
        )
        return scores.select_top(eligibility, n, NEW_ITEM)

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        batch, indptr, size = context.batch, candidates.indptr, context.catalogue.size
        neighbours, rows = self._locate_rows(context, "neighbours", candidates.items)
        similarities = compute_history_similarity(
            batch.history.rows, batch.weightings, (indptr, rows), neighbours, size
        )
        for name, (total, maximum) in zip(WEIGHTINGS, similarities, strict=True):
            yield f"reads_{name}", total
            yield f"reads_{name}_largest", maximum
        if context.needs_feature("borrowed"):
            yield from compute_cold_start_features(context, candidates, neighbours, rows)
        profile = context.compute_once(self._compute_term_profile)
        vectors, rows = self._locate_rows(context, "vectors", candidates.items)
        profile_cosines = compute_profile_cosines(
            profile.columns, profile.cells, (indptr, rows), vectors, profile.size
        )
        for field, columns in zip(("tags", "text"), profile_cosines, strict=True):
            yield from zip((f"{field}_{name}" for name in WEIGHTINGS), columns, strict=True)

    def explain_items(self, context: Context, item_rows: Rows) -> tuple[Mask, int]:
        maxima = (
            context.compute_once(self._compute_neighbor_scores).gather_scores(item_rows).maxima[0]
        )
        return maxima > 0.5, SIMILAR_TEXT

    def _compute_neighbor_scores(self, context: Context) -> NeighborScores:
        history, weights = context.batch.history, context.batch.weightings
        table, rows = self._locate_rows(context, "neighbours", history.items)
        tables = NeighborTables.from_table(table, len(WEIGHTINGS))
        return tables.compute_scores(
            (history.indptr, rows), weights, history.rows, context.catalogue.size
        )

    def _compute_term_profile(self, context: Context) -> NeighborScores:
        """Return the mean vector of the user's latest items, under each weighting."""
        batch = context.batch
        weights = batch.weightings * (batch.recency_ranks < MAX_PROFILE_ITEMS)[:, None]
        totals = np.column_stack([batch.sum_by_user(column) for column in weights.T])
        weights /= totals[batch.entry_rows] + 1e-9
        table, rows = self._locate_rows(context, "vectors", batch.history.items)
        tables = NeighborTables.from_table(table, len(WEIGHTINGS))
        return tables.compute_scores(
            (batch.history.indptr, rows), weights, None, len(self.arrays["idf"])
        )

    def _locate_rows(self, context: Context, name: str, items: Indexes) -> tuple[Sparse, Indexes]:
        new_matrix: Sparse = getattr(self.get_new_items(context.catalogue), name)
        return locate_item_rows(self._known_matrices[name], new_matrix, items)
