"""Embeddings for items without events in a version, computed from their text alone."""

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import select_entries
from mgat.recommendation.lists import NEW_ITEM, Eligibility, Lists
from mgat.recommendation.search.index import VectorIndex
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.text.new_items import NewItems

TEXT_EDGE_COUNT = 20
"""In MGAT's graph, an item's text links it to this many nearest neighbours by text."""


class NewVectors:
    """A new item's vector is the mean of its text neighbours', weighted by the squared cosine."""

    def __init__(self, new_items: NewItems, known_vectors: Floats) -> None:
        self.source, self._n_known = new_items, len(known_vectors)
        self.vectors = _average_neighbor_vectors(
            new_items.neighbours.truncate_rows(TEXT_EDGE_COUNT), as_readonly(known_vectors)
        )
        """Row r is the item at offset r past the version's items; zero if it has no neighbours."""
        # Indexes differ between workers, so ties are broken by item id.
        id_row_pairs = [
            (item.item_id, row)
            for row, item in enumerate(new_items.records)
            if item and self.vectors[row].any()
        ]
        rows = np.array([row for _, row in sorted(id_row_pairs)], np.int32)
        self._items: Indexes = self._n_known + rows
        self._index_rows = np.full(len(self.vectors) + 1, -1, np.int32)
        self._index_rows[rows] = np.arange(len(rows))
        self._index = VectorIndex(self.vectors[rows])

    def __len__(self) -> int:
        return len(self._items)

    def search(self, queries: Floats, eligibility: Eligibility, depth: int) -> Lists:
        rows = np.clip(eligibility.hidden - self._n_known, -1, len(self.vectors))
        index_rows = self._index_rows[rows]
        indptr, hidden = select_entries(eligibility.indptr, index_rows >= 0)
        new_item_eligibility = Eligibility(
            eligibility.allowed[self._items], indptr, index_rows[hidden]
        )
        results = self._index.search(queries, new_item_eligibility, depth)
        items = np.where(results.items < 0, np.int32(-1), self._items[results.items])
        return Lists.from_arrays(items, results.scores, NEW_ITEM)


@kernel
def _average_neighbor_vectors(neighbours: Sparse, known_vectors: Floats) -> Floats:
    means = np.zeros((len(neighbours.indptr) - 1, known_vectors.shape[1]), np.float32)
    for row in range(len(means)):
        total = 1e-12
        for entry in range(neighbours.indptr[row], neighbours.indptr[row + 1]):
            weight, vector = neighbours.values[entry] ** 2, known_vectors[neighbours.columns[entry]]
            total += weight
            for column in range(len(vector)):
                means[row, column] += weight * vector[column]
        for column in range(known_vectors.shape[1]):
            means[row, column] /= total
    return means
