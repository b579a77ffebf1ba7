"""The text vectors of items that a version lacks, synchronized with the catalogue."""

import heapq
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mgat.domain.items import Item
from mgat.kernels.arrays import Floats, Longs, Mask
from mgat.recommendation.search.sparse import Sparse, build_product_operands, compute_top_sums
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.text.vectors import N_NEIGHBOURS, build_postings, build_tfidf_vectors

MAX_NEW_ITEMS = 50_000
"""Only this many of the newest items are vectorized. The others rank last, like items without
text."""


@dataclass(frozen=True)
class NewItems:
    """Row r is the item at offset r past the version's items."""

    records: list[Item | None]
    vectors: Sparse
    neighbours: Sparse
    """Each item's nearest neighbours by text among the version's items, with their cosines."""
    postings: Sparse
    """From each term to catalogue indexes."""
    count: int

    @cached_property
    def has_term(self) -> Mask:
        return np.diff(self.postings.indptr) > 0

    @classmethod
    def from_catalogue(
        cls, catalogue: Catalogue, idf: Floats, known_postings: Sparse, previous: NewItems | None
    ) -> NewItems:
        """Vectorize the new items that changed since `previous`. `known_postings` is the inverted
        index of the version's items."""
        records, previous_records = (
            _collect_records(catalogue),
            previous.records if previous else [],
        )
        changed_rows = [
            row
            for row, item in enumerate(records)
            if row >= len(previous_records) or item != previous_records[row]
        ]
        if previous and not changed_rows:
            return previous
        vectors, n_known = (
            build_tfidf_vectors([records[row] for row in changed_rows], idf),
            len(catalogue.known_items),
        )
        rows = np.arange(len(changed_rows))
        neighbours = compute_top_sums(
            *build_product_operands(vectors, known_postings, n_known),
            rows,
            N_NEIGHBOURS,
            include_diagonal=True,
        )
        if previous:
            row_indexes = np.arange(len(records))
            row_indexes[changed_rows] = len(previous_records) + rows
            vectors = Sparse.from_stack([previous.vectors, vectors]).take_rows(row_indexes)
            neighbours = Sparse.from_stack([previous.neighbours, neighbours]).take_rows(row_indexes)
        # Indexes differ between workers, so ties are broken by item id.
        id_order = _argsort_by_id(records)
        postings = build_postings(vectors.take_rows(id_order), len(idf))
        postings = postings._replace(
            columns=(n_known + id_order[postings.columns]).astype(np.int32)
        )
        return cls(records, vectors, neighbours, postings, len(id_order))


def _collect_records(catalogue: Catalogue) -> list[Item | None]:
    """Return the new items without their price, availability and sequence number, so that changes
    to those cause no recomputation."""
    listed_items = [(index, item) for index, item in catalogue.new_records.items() if item.listed]
    if len(listed_items) > MAX_NEW_ITEMS:
        listed_items = heapq.nlargest(
            MAX_NEW_ITEMS, listed_items, lambda pair: (pair[1].added_at or 0, pair[1].item_id)
        )
    records: list[Item | None] = [None] * (catalogue.size - len(catalogue.known_items))
    for index, item in listed_items:
        records[index - len(catalogue.known_items)] = item._replace(
            price=None, available=None, seq=0
        )
    return records


def _argsort_by_id(records: list[Item | None]) -> Longs:
    id_row_pairs = sorted((item.item_id, row) for row, item in enumerate(records) if item)
    return np.array([row for _, row in id_row_pairs], np.int64)
