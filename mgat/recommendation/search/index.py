"""Top eligible items by inner product, through FAISS or, for a batch on the CPU, a brute-force
scan."""

from functools import cached_property

import faiss
import numpy as np

from mgat.kernels.arrays import Codes, Floats, Indexes, Longs, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import take_rows
from mgat.kernels.dense import dot_rows
from mgat.recommendation.lists import CATALOGUE, TASTE, Eligibility, Lists
from mgat.recommendation.search.gpu import MAX_K, build_verified_gpu_index
from mgat.recommendation.search.ivf import Ivf
from mgat.recommendation.search.scan import ExactScanner

# Each search method rounds differently. This many extra items are fetched and all are rescored
# individually, so that a list does not depend on the other queries in the batch.
_EXTRA_CANDIDATES = 8
# Below this fraction of allowed items, scanning them is cheaper than filtering an index's results.
MIN_INDEXED_FRACTION = 0.1
# A scan of up to sixteen queries costs as much as this many FAISS queries.
_SCAN_COST_IN_QUERIES = 3


class VectorIndex:
    def __init__(self, vectors: Floats, ivf: Ivf | None = None, *, gpu: bool = False) -> None:
        self.vectors = vectors
        self._gpu = build_verified_gpu_index(vectors) if gpu else None
        self._ivf = ivf if self._gpu is None else None

    @property
    def device(self) -> str:
        return "cpu" if self._gpu is None else "gpu"

    @cached_property
    def norms(self) -> Floats:
        norms: Floats = np.sqrt(np.einsum("id,id->i", self.vectors, self.vectors))
        return norms

    def search(
        self, queries: Floats, eligibility: Eligibility, depth: int, *, ivf_only: bool = False
    ) -> Lists:
        """Return the best `depth` eligible items for each query. A zero query gets none.

        With an IVF, a list starts with the IVF's results and continues with exact search. The IVF's
        results do not depend on `depth`, so pagination is consistent.
        """
        allowed = eligibility.allowed[: len(self.vectors)]
        allowed_fraction = int(np.count_nonzero(allowed)) / max(len(allowed), 1)
        if self._ivf is None or allowed_fraction < MIN_INDEXED_FRACTION:
            return self._search_exact(queries, eligibility, depth, allowed_fraction)
        lists = Lists.empty(len(queries), depth)
        items, scores = self._ivf.search(self.vectors, queries, allowed_fraction)
        lists.extend(Lists.from_arrays(items, scores, _get_reasons(scores)), eligibility)
        unfilled_queries = queries * (lists.items[:, -1:] < 0)
        if unfilled_queries.any() and not ivf_only:
            lists.extend(
                self._search_exact(unfilled_queries, eligibility, depth, allowed_fraction),
                eligibility,
            )
        return lists

    def _search_exact(
        self, queries: Floats, eligibility: Eligibility, depth: int, allowed_fraction: float
    ) -> Lists:
        is_cpu_batch = (
            self._gpu is None and len(queries) >= _SCAN_COST_IN_QUERIES * allowed_fraction
        )
        if is_cpu_batch or allowed_fraction < MIN_INDEXED_FRACTION:
            items = self._scanner.search(queries, eligibility, depth + _EXTRA_CANDIDATES)
        else:
            items = self._search_faiss(
                queries, eligibility, depth + _EXTRA_CANDIDATES, allowed_fraction
            )
        items, scores = _rescore_items(queries, as_readonly(self.vectors), items, depth)
        return Lists(items, scores, _get_reasons(scores))

    def _search_faiss(
        self, queries: Floats, eligibility: Eligibility, depth: int, allowed_fraction: float
    ) -> Indexes:
        """Search with increasing k until each row is full or the items are exhausted."""
        items = Lists.empty(len(queries), depth).items
        hidden = (eligibility.indptr, eligibility.hidden)
        # Hidden items tend to score high, but a long history rarely fills the top entirely.
        fetch_counts = (
            depth + np.minimum(np.diff(eligibility.indptr), 4 * depth)
        ) / allowed_fraction
        rows = np.flatnonzero(queries.any(axis=1))
        while len(rows):
            in_group = fetch_counts[rows] <= 3 * fetch_counts[rows].min() + 100
            group = rows[in_group]
            # In a large group, the 1% of rows that need the most items are retried instead.
            fetch_count = (
                int(min(np.sort(fetch_counts[group])[-1 - len(group) // 100], len(self.vectors)))
                + 1
            )
            labels = self._search_knn(queries[group], fetch_count).astype(np.int32)
            results = Lists.empty(len(group), depth)
            group_eligibility = Eligibility(eligibility.allowed, *take_rows(hidden, group))
            results.extend(Lists.from_unscored(labels, TASTE), group_eligibility)
            items[group] = results.items
            unfilled_rows = group[(results.items[:, -1] < 0) & (labels[:, -1] >= 0)]
            fetch_counts[unfilled_rows] = 4 * fetch_count
            rows = np.concatenate([rows[~in_group], unfilled_rows])
        return items

    def _search_knn(self, queries: Floats, k: int) -> Longs:
        if self._gpu is not None and k <= MAX_K:
            return self._gpu.search(queries, k)
        # This reads mapped vectors in place, where an index would copy them for each worker.
        labels: Longs = faiss.knn(queries, self.vectors, k, faiss.METRIC_INNER_PRODUCT)[1]
        return labels

    @cached_property
    def _scanner(self) -> ExactScanner:
        return ExactScanner(self.vectors, self.norms)


def _get_reasons(scores: Floats) -> Codes:
    return np.where(scores > 0, TASTE, CATALOGUE).astype(np.int8)


@kernel
def _rescore_items(
    queries: Floats, vectors: Floats, items: Indexes, depth: int
) -> tuple[Indexes, Floats]:
    """Rescore and sort `items`. Rows arrive almost sorted, which suits an insertion sort."""
    scores = np.zeros(items.shape, np.float32)
    for row in range(len(items)):
        for end in range(items.shape[1]):
            item = items[row, end]
            if item < 0:
                break
            score, rank = dot_rows(queries, row, vectors, item), end
            while rank and (score, -item) > (scores[row, rank - 1], -items[row, rank - 1]):
                items[row, rank] = items[row, rank - 1]
                scores[row, rank] = scores[row, rank - 1]
                rank -= 1
            items[row, rank], scores[row, rank] = item, score
    return items[:, :depth].copy(), scores[:, :depth].copy()
