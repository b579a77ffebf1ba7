"""Ranked lists. `Lists.extend` is the only code that adds a candidate to a list."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mgat.kernels.arrays import Codes, Floats, Indexes, Longs, Mask, Rows, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.sorting import argsort_descending

REASONS = (
    "similar_taste",
    "co_visited",
    "popular",
    "catalogue",
    "new_item",
    "requested",
    "similar_item",
    "bought_together",
    "same_category",
    "similar_text",
    "due",
    "trending",
    "recently_added",
    "variant",
    "boosted",
    "pinned",
)
(
    TASTE,
    CO_VISITED,
    POPULAR,
    CATALOGUE,
    NEW_ITEM,
    REQUESTED,
    SIMILAR,
    TOGETHER,
    SAME_CATEGORY,
    SIMILAR_TEXT,
    DUE,
    TRENDING,
    RECENTLY_ADDED,
    VARIANT,
    BOOSTED,
    PINNED,
) = range(len(REASONS))
HISTORY = len(REASONS)
"""The reason `HISTORY + b` means that the user's history has behaviour b on this item."""
_SCORE_STEP = 1e-4
_Arrays = tuple[Indexes, Floats, Codes]


def list_reason_names(behaviors: list[str]) -> list[str]:
    return [*REASONS, *(f"history:{behavior}" for behavior in behaviors)]


@dataclass(frozen=True)
class Eligibility:
    """Row r may show the `allowed` items, except hidden[indptr[r]:indptr[r + 1]]."""

    allowed: Mask
    indptr: Longs
    hidden: Indexes

    def get_row(self, row: int) -> Eligibility:
        return replace(self, indptr=self.indptr[row : row + 2])

    def hide_items(self, rows: Rows) -> Eligibility:
        """Return a copy in which each row also hides its items in `rows`."""
        if not len(rows[1]):
            return self
        return Eligibility(self.allowed, *_concatenate_rows((self.indptr, self.hidden), rows))


@dataclass(frozen=True)
class Lists:
    """Arrays of shape (rows, depth). Short rows are padded with item -1."""

    items: Indexes
    scores: Floats
    reasons: Codes

    @classmethod
    def empty(cls, row_count: int, depth: int) -> Lists:
        shape = row_count, depth
        items = np.empty(shape, np.int32)
        items.fill(-1)
        return cls(items, np.zeros(shape, np.float32), np.zeros(shape, np.int8))

    @classmethod
    def from_arrays(cls, items: Indexes, scores: Floats, reasons: Codes | int) -> Lists:
        """Wrap the arrays. 1-D arrays give one row, which `extend` broadcasts to every row."""
        codes = np.full(items.shape, reasons, np.int8) if isinstance(reasons, int) else reasons
        if items.ndim == 1:
            return cls(items[None], scores[None], codes[None])
        return cls(items, scores, codes)

    @classmethod
    def from_unscored(cls, items: Indexes, reason: int) -> Lists:
        return cls.from_arrays(items, np.zeros(items.shape, np.float32), reason)

    @classmethod
    def from_csr(cls, indptr: Longs, items: Indexes, scores: Floats, reasons: Codes) -> Lists:
        """Sort each CSR row by descending score. The sort is stable."""
        return cls(*_sort_rows_by_score(indptr, (items, np.asarray(scores, np.float32), reasons)))

    @property
    def depth(self) -> int:
        return int(self.items.shape[1])

    @property
    def is_full(self) -> bool:
        return bool((self.items[:, -1:] >= 0).all())

    def get_row(self, row: int) -> Lists:
        """Return a writable view of `row`."""
        selection = slice(row, row + 1)
        return Lists(self.items[selection], self.scores[selection], self.reasons[selection])

    def take(self, rows: Longs) -> Lists:
        return Lists(self.items[rows], self.scores[rows], self.reasons[rows])

    def put(self, rows: Longs, other: Lists) -> None:
        self.items[rows], self.scores[rows] = other.items, other.scores
        self.reasons[rows] = other.reasons

    def to_csr(self) -> Rows:
        return _convert_to_csr(np.ascontiguousarray(self.items))

    def get_page(self, offset: int, k: int) -> Lists:
        selection = np.s_[:, offset : offset + k]
        return Lists(self.items[selection], self.scores[selection], self.reasons[selection])

    def fill(self, candidate_lists: Iterable[Lists], eligibility: Eligibility) -> None:
        """Extend from `candidate_lists` in order. Stop iterating once every row is full."""
        for candidates in candidate_lists:
            self.extend(candidates, eligibility)
            if self.is_full:
                break

    def extend(self, source: Lists, eligibility: Eligibility, depth: int | None = None) -> None:
        """Fill each row from `source`, up to `depth`, skipping ineligible and duplicate items.

        Scores of different sources are not comparable, so items appended to a non-empty row get
        scores just below its last score.
        """
        candidates = (
            as_readonly(source.items),
            as_readonly(source.scores),
            as_readonly(source.reasons),
        )
        hidden = eligibility.indptr, eligibility.hidden
        destination = self.items, self.scores, self.reasons
        _extend_rows(
            destination,
            candidates,
            as_readonly(eligibility.allowed),
            hidden,
            self.depth if depth is None else depth,
        )


@kernel
def _sort_rows_by_score(indptr: Longs, entries: _Arrays) -> _Arrays:
    (items, scores, reasons), depth = entries, 0
    for row in range(len(indptr) - 1):
        depth = max(depth, indptr[row + 1] - indptr[row])
    shape = len(indptr) - 1, depth
    out = np.full(shape, -1, np.int32), np.zeros(shape, np.float32), np.zeros(shape, np.int8)
    out_items, out_scores, out_reasons = out
    for row in range(len(indptr) - 1):
        order = argsort_descending(scores[indptr[row] : indptr[row + 1]])
        for rank in range(len(order)):
            entry = indptr[row] + order[rank]
            out_items[row, rank], out_scores[row, rank] = items[entry], scores[entry]
            out_reasons[row, rank] = reasons[entry]
    return out


@kernel
def _concatenate_rows(rows: Rows, other: Rows) -> Rows:
    (indptr, items), (other_indptr, other_items) = rows, other
    out_indptr, out_items = (
        np.zeros(len(indptr), np.int64),
        np.empty(len(items) + len(other_items), np.int32),
    )
    count = 0
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            out_items[count], count = items[entry], count + 1
        for entry in range(other_indptr[row], other_indptr[row + 1]):
            out_items[count], count = other_items[entry], count + 1
        out_indptr[row + 1] = count
    return out_indptr, out_items[:count]


@kernel
def _convert_to_csr(items: Indexes) -> Rows:
    indptr, flat_items, count = (
        np.zeros(len(items) + 1, np.int64),
        np.empty(items.size, np.int32),
        0,
    )
    for row in range(len(items)):
        for column in range(items.shape[1]):
            if items[row, column] >= 0:
                flat_items[count], count = items[row, column], count + 1
        indptr[row + 1] = count
    return indptr, flat_items[:count]


@kernel
def _extend_rows(
    lists: _Arrays, candidates: _Arrays, allowed: Mask, hidden_rows: Rows, depth: int
) -> None:
    (items, scores, reasons), (new_items, new_scores, new_reasons) = lists, candidates
    indptr, hidden = hidden_rows
    is_blocked = np.zeros(len(allowed), np.bool_)
    for row in range(len(items)):
        length = 0
        while length < depth and items[row, length] >= 0:
            is_blocked[items[row, length]] = True
            length += 1
        for item in hidden[indptr[row] : indptr[row + 1]]:
            is_blocked[item] = True
        has_prefix = length > 0
        source_row = row if len(new_items) > 1 else 0
        for column, item in enumerate(new_items[source_row]):
            if length == depth:
                break
            if item < 0 or not allowed[item] or is_blocked[item]:
                continue
            is_blocked[item] = True
            items[row, length], reasons[row, length] = item, new_reasons[source_row, column]
            scores[row, length] = (
                scores[row, length - 1] - _SCORE_STEP
                if has_prefix
                else new_scores[source_row, column]
            )
            length += 1
        for item in items[row, :length]:
            is_blocked[item] = False
        for item in hidden[indptr[row] : indptr[row + 1]]:
            is_blocked[item] = False
