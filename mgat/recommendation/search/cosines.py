"""The nearest neighbours of one item by cosine similarity."""

from collections.abc import Iterator

import numpy as np

from mgat.kernels.arrays import Mask, as_readonly
from mgat.kernels.dense import score_pairs
from mgat.kernels.sorting import select_top
from mgat.recommendation.lists import SIMILAR, Lists
from mgat.recommendation.search.index import MIN_INDEXED_FRACTION, VectorIndex
from mgat.recommendation.search.ivf import Ivf

_INITIAL_SORT_COUNT = 500


def iter_nearest_items(
    index: VectorIndex, ivf: Ivf | None, item: int, allowed: Mask
) -> Iterator[Lists]:
    """Yield candidate lists of items with a positive cosine to `item`: the results of `ivf` (an
    index of normalized vectors), the exact top items, then all items. Each is needed only if the
    previous ones leave a list short."""
    vectors, norms = as_readonly(index.vectors), index.norms
    query, allowed = vectors[item, None] / (norms[item] + 1e-12), allowed[: len(vectors)]
    if (
        ivf
        and (allowed_fraction := int(np.count_nonzero(allowed)) / len(allowed))
        >= MIN_INDEXED_FRACTION
    ):
        items, cosines = ivf.search(vectors, query, allowed_fraction, norms)
        yield Lists.from_arrays(items[cosines > 0], cosines[cosines > 0], SIMILAR)
    items = np.flatnonzero(allowed).astype(np.int32)
    cosines = score_pairs(query, vectors, np.zeros(len(items), np.int64), items)
    cosines /= norms[items] + 1e-12
    for n in (_INITIAL_SORT_COUNT, len(items)):
        top_indexes = select_top(cosines, n)
        yield Lists.from_arrays(items[top_indexes], cosines[top_indexes], SIMILAR)
