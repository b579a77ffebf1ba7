"""Building item-to-item nearest-neighbour tables from co-occurrences."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Longs, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import build_indptr
from mgat.recommendation.search.sparse import Links, Sparse, Targets, compute_top_sums
from mgat.storage.version import Arrays
from mgat_trainer.threads import map_batches

NEIGHBOURS = 100


@dataclass(frozen=True)
class Occurrences:
    """Events of items, each with a weight and a position in time."""

    items: Indexes
    weights: Floats
    positions: Longs


@dataclass(frozen=True)
class Similarity:
    """what i and j share / ((count of i + shrink) ^ (1 - power) (count of j + shrink) ^ power)

    Plain cosine, a power of 0.5 and no shrinking, favours rare items.
    """

    power: float = 0.5
    shrink: float = 3.0
    decay: tuple[float, float] = (0.0, 0.0)
    """See `Targets`."""
    include_self: bool = False
    width: int = NEIGHBOURS


def compute_cooccurrences(
    left: Occurrences,
    ranges: tuple[Longs | Indexes, Longs | Indexes],
    right: Occurrences,
    n_items: int,
    similarity: Similarity,
) -> Sparse:
    """Pair each occurrence in `left` with its range in `right`, and return each item's top
    neighbours."""
    left_counts = np.bincount(left.items, minlength=n_items)
    right_counts = np.bincount(right.items, minlength=n_items)
    row_scales = ((left_counts + similarity.shrink + 1e-9) ** (similarity.power - 1)).astype(
        np.float32
    )
    scales = (right_counts + similarity.shrink + 1e-9) ** -similarity.power
    targets = Targets(
        right.items, right.weights, right.positions, scales.astype(np.float32), similarity.decay
    )
    indptr = build_indptr(left_counts)
    by_item = _argsort_by_item(as_readonly(left.items), indptr)

    def compute_rows(rows: Longs) -> Sparse:
        indexes = by_item[indptr[rows[0]] : indptr[rows[-1] + 1]]
        starts, ends = (bounds.take(indexes).astype(np.int64, copy=False) for bounds in ranges)
        positions = left.positions.take(indexes if any(similarity.decay) else indexes[:0])
        links = Links(indptr - indptr[rows[0]], starts, ends, left.weights.take(indexes), positions)
        table = compute_top_sums(
            links, targets, rows, similarity.width, include_diagonal=similarity.include_self
        )
        return table._replace(values=table.values * row_scales[rows].repeat(np.diff(table.indptr)))

    return _build_in_batches(compute_rows, n_items)


def find_nearest_items(links: Links, targets: Targets, width: int) -> Sparse:
    def compute_rows(rows: Longs) -> Sparse:
        return compute_top_sums(links, targets, rows, width, include_diagonal=False)

    return _build_in_batches(compute_rows, len(links.indptr) - 1)


def _build_in_batches(function: Callable[[Longs], Sparse], n_rows: int) -> Sparse:
    return Sparse.from_stack(list(map_batches(function, n_rows, max(256, n_rows // 64))))


@kernel
def _argsort_by_item(items: Indexes, indptr: Longs) -> Indexes:
    """A stable argsort, by counting."""
    order, ends = np.empty(len(items), np.int32), indptr.copy()
    for index, item in enumerate(items):
        order[ends[item]] = index
        ends[item] += 1
    return order


def stack_tables(tables: dict[str, Sparse]) -> Arrays:
    """The arrays of a `NeighborSource` source."""
    return {
        "kinds": np.array(list(tables)),
        **Sparse.from_stack([*tables.values()]).to_arrays("table"),
    }


def compute_recency_weights(times: Longs) -> Floats:
    """Return weights from 1/3 (oldest) to 1 (newest), by rank so that outlier timestamps have no
    effect."""
    _, inverse, counts = np.unique(times, return_inverse=True, return_counts=True)
    ranks = counts.cumsum()[inverse] / max(len(times), 1)
    return np.asarray((1 + 2 * ranks**3) / 3, np.float32)
