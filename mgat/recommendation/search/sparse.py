"""Sparse matrices that kernels accept, and the top entries of their products."""

from typing import NamedTuple

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Longs, as_readonly
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.csr import build_indptr, expand_row_indexes, select_rows
from mgat.kernels.simd import prefetch
from mgat.kernels.sorting import select_top
from mgat.storage.version import Arrays

_PREFETCH_DISTANCE, _PREFETCH_TARGET_COUNT = 4, 48
"""Links access memory randomly, so each link's first targets are prefetched this far ahead."""


class Sparse(NamedTuple):
    """CSR. A column of -1 ends its row early."""

    indptr: Longs
    columns: Indexes
    values: Floats

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Sparse:
        return cls(*(arrays[f"{name}.{field}"] for field in cls._fields))

    @classmethod
    def from_padded(cls, columns: Indexes, values: Floats) -> Sparse:
        """A view of arrays whose last axis is a row."""
        indptr = np.arange(0, columns.size + 1, columns.shape[-1])
        return cls(indptr, columns.reshape(-1), values.reshape(-1))

    @classmethod
    def from_stack(cls, matrices: list[Sparse]) -> Sparse:
        return cls(
            build_indptr(np.concatenate([np.diff(matrix.indptr) for matrix in matrices])),
            np.concatenate([matrix.columns for matrix in matrices]),
            np.concatenate([matrix.values for matrix in matrices]),
        )

    def to_arrays(self, name: str) -> Arrays:
        return {f"{name}.{field}": array for field, array in self._asdict().items()}

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    def to_readonly(self) -> Sparse:
        return Sparse(as_readonly(self.indptr), as_readonly(self.columns), as_readonly(self.values))

    def take_rows(self, rows: Longs | Indexes, width: int | None = None) -> Sparse:
        """Return `rows`, each truncated to `width` entries."""
        indptr, entries = select_rows(self.indptr, rows, width)
        return Sparse(indptr, self.columns[entries], self.values[entries])

    def truncate_rows(self, width: int) -> Sparse:
        return self.take_rows(np.arange(self.n_rows), width)

    def transpose(self, n_columns: int, priority: np.ndarray | None = None) -> Sparse:
        """Return the transpose, with each row sorted by descending `priority` (default: the
        values)."""
        order = np.lexsort((-(self.values if priority is None else priority), self.columns))
        indptr = build_indptr(np.bincount(self.columns, minlength=n_columns))
        return Sparse(
            indptr, expand_row_indexes(self.indptr)[order].astype(np.int32), self.values[order]
        )


@inline_kernel
def prefetch_entries(matrix: Sparse, row: int) -> None:
    prefetch(matrix.columns, matrix.indptr[row], matrix.indptr[row + 1])
    prefetch(matrix.values, matrix.indptr[row], matrix.indptr[row + 1])


class Links(NamedTuple):
    """Row r has the links indptr[r]:indptr[r + 1], each to the targets starts[l]:ends[l]."""

    indptr: Longs
    starts: Longs
    ends: Longs
    weights: Floats
    positions: Longs


class Targets(NamedTuple):
    columns: Indexes
    weights: Floats
    positions: Longs
    scales: Floats
    """A factor for each column."""
    decay: tuple[float, float] = (0.0, 0.0)
    """A target g positions after its link is weighted by 1 / (1 + g decay[0]); a target before its
    link uses decay[1]."""


def build_product_operands(left: Sparse, right: Sparse, n_columns: int) -> tuple[Links, Targets]:
    """Return the operands with which `compute_top_sums` computes `left @ right`."""
    starts, ends = right.indptr[left.columns], right.indptr[left.columns + 1]
    no_positions = np.zeros(0, np.int64)
    links = Links(left.indptr, starts, ends, left.values, no_positions)
    return links, Targets(right.columns, right.values, no_positions, np.ones(n_columns, np.float32))


def compute_top_sums(
    links: Links, targets: Targets, rows: Longs, width: int, *, include_diagonal: bool
) -> Sparse:
    """Return, for each row, the `width` columns with the highest summed link weight, in descending
    order. Row r omits column r unless `include_diagonal`."""
    # Read-only throughout, so that the kernel is compiled once for mapped and other arrays.
    targets = targets._replace(
        columns=as_readonly(targets.columns), weights=as_readonly(targets.weights)
    )
    columns, values = _compute_top_sums(links, targets, rows, width, include_diagonal)
    is_present = columns >= 0
    return Sparse(build_indptr(is_present.sum(axis=1)), columns[is_present], values[is_present])


@kernel
def _compute_top_sums(
    links: Links, targets: Targets, rows: Longs, width: int, include_diagonal: bool
) -> tuple[Indexes, Floats]:
    columns = np.full((len(rows), width), -1, np.int32)
    values = np.zeros((len(rows), width), np.float32)
    sums = np.zeros(len(targets.scales), np.float32)
    nonzero_columns, scores = np.empty(len(sums) + 1, np.int32), np.empty(len(sums), np.float32)
    (forward_decay, backward_decay), epsilon = targets.decay, np.float32(1e-20)
    for output_row, row in enumerate(rows):
        count = 0
        for link in range(links.indptr[row], links.indptr[row + 1]):
            next_link = min(link + _PREFETCH_DISTANCE, len(links.starts) - 1)
            start = links.starts[next_link]
            end = min(links.ends[next_link], start + _PREFETCH_TARGET_COUNT)
            prefetch(targets.columns, start, end)
            prefetch(targets.weights, start, end)
            if forward_decay or backward_decay:
                prefetch(targets.positions, start, end)
            for entry in range(np.uint64(links.starts[link]), np.uint64(links.ends[link])):
                column = np.uint32(targets.columns[entry])
                weight = links.weights[link] * targets.weights[entry]
                if forward_decay or backward_decay:
                    gap = targets.positions[entry] - links.positions[link]
                    weight /= np.float32(
                        1 + (gap * forward_decay if gap > 0 else -gap * backward_decay)
                    )
                nonzero_columns[count] = column
                count += sums[column] == 0
                sums[column] += weight + epsilon
        for entry, column in enumerate(nonzero_columns[:count]):
            scores[entry] = (
                sums[column] * targets.scales[column] if include_diagonal or column != row else 0
            )
            sums[column] = 0
        for rank, entry in enumerate(select_top(scores[:count], width)):
            columns[output_row, rank], values[output_row, rank] = (
                nonzero_columns[entry],
                scores[entry],
            )
    return columns, values
