"""Propagation of each user's item weights through sparse tables, such as item-to-item tables."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mgat.kernels.arrays import Doubles, Floats, Indexes, Longs, Mask, Rows, as_readonly
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.simd import (
    QUAD,
    broadcast_scalar,
    load_vector,
    pack_mask,
    select_lanes,
    store_vector,
    sum_lanes,
)
from mgat.kernels.sorting import select_top
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.search.sparse import Sparse, prefetch_entries

_ZERO = np.float32(0)


class LaneLayout(NamedTuple):
    """A column's scores from one table are stored in cells of four SIMD lanes, each updated in one
    operation. A lane holds a channel's sum or its maximum term."""

    tables: Longs
    """Each cell's table."""
    channels: Longs
    """Each lane's channel, or -1."""
    is_sum: Floats
    """1 for a lane that holds a sum."""
    sum_lanes: Longs
    """Each channel's lane."""
    max_lanes: Longs
    """The lanes of the maximum terms, in channel order."""


@lru_cache
def build_lane_layout(
    channel_tables: tuple[int, ...], max_channels: tuple[int, ...] = (0,)
) -> LaneLayout:
    """Return the layout in which channel c reads table `channel_tables[c]`, and `max_channels` also
    track their maximum term."""
    tables: list[int] = []
    lanes: list[tuple[int, bool]] = []
    for table in dict.fromkeys(channel_tables):
        channels = [
            channel
            for channel, channel_table in enumerate(channel_tables)
            if channel_table == table
        ]
        lanes += [(channel, True) for channel in channels]
        lanes += [(channel, False) for channel in channels if channel in max_channels]
        lanes += [(-1, False)] * (-len(lanes) % QUAD)
        tables += [table] * (len(lanes) // QUAD - len(tables))
    return LaneLayout(
        np.array(tables),
        np.array([channel for channel, _ in lanes]),
        np.array([is_sum for _, is_sum in lanes], np.float32),
        np.array([lanes.index((channel, True)) for channel in range(len(channel_tables))]),
        np.array([lanes.index((channel, False)) for channel in max_channels], np.int64),
    )


@dataclass(frozen=True)
class NeighborTables:
    """Stacked tables of equal height. A channel is one table read with one set of weights."""

    stack: Sparse
    height: int
    layout: LaneLayout

    @classmethod
    def from_table(cls, table: Sparse, n_channels: int = 1) -> NeighborTables:
        return cls(table.to_readonly(), table.n_rows, build_lane_layout((0,) * n_channels))

    def compute_scores(
        self, source_rows: Rows, weights: Floats | Doubles, excluded: Rows | None, size: int
    ) -> NeighborScores:
        """For each of `source_rows`, sum its items' table rows, multiplied by `weights` (entries,
        channels), into `size` columns. `excluded` columns do not count towards the row maxima."""
        excluded = excluded or (np.zeros(len(source_rows[0]), np.int64), source_rows[1][:0])
        weights = np.ascontiguousarray(weights, np.float32)
        tables = self.stack, self.height, self.layout
        indptr, columns, cells, row_maxima = _accumulate_scores(
            tables, source_rows, weights, excluded, size
        )
        return NeighborScores((indptr, columns), cells, row_maxima, self.layout, size)


class ChannelScores(NamedTuple):
    """Each field has a row per channel and a column per requested entry."""

    sums: Floats
    relative: Floats
    """The sums as fractions of the row maximum."""
    maxima: Floats
    """Only for the channels that track their maximum term."""


@dataclass(frozen=True)
class NeighborScores:
    columns: Rows
    cells: Floats
    """(entries of `columns`, lanes)"""
    row_maxima: Floats
    """(rows, lanes): the maximum over the columns that are not excluded."""
    layout: LaneLayout
    size: int

    def select_top(self, eligibility: Eligibility, n: int, reason: int) -> Lists:
        """Return each row's `n` best eligible columns, with the channels weighted equally."""
        eligible = as_readonly(eligibility.allowed), eligibility.indptr, eligibility.hidden
        top_entries = _select_top(
            self.columns, self.cells, self.row_maxima, self.layout.is_sum, eligible, n
        )
        return Lists.from_arrays(*top_entries, reason)

    def gather_scores(self, requested: Rows) -> ChannelScores:
        return ChannelScores(
            *_gather_scores(
                self.columns, self.cells, self.row_maxima, self.layout, requested, self.size
            )
        )


@kernel
def _accumulate_scores(
    tables: tuple[Sparse, int, LaneLayout],
    source_rows: Rows,
    weights: Floats,
    excluded: Rows,
    size: int,
) -> tuple[Longs, Indexes, Floats, Floats]:
    stack, height, (cell_tables, channels, is_sum, _, _) = tables
    bounds, targets, values = stack
    (source_indptr, source_items), (excluded_indptr, excluded_items) = source_rows, excluded
    width, n_rows, capacity = len(channels), len(excluded_indptr) - 1, 0
    for row in range(n_rows):
        row_capacity = excluded_indptr[row + 1] - excluded_indptr[row]
        for entry in range(source_indptr[row], source_indptr[row + 1]):
            for cell in range(len(cell_tables) if source_items[entry] < height else 0):
                table_row = cell_tables[cell] * height + source_items[entry]
                row_capacity += bounds[table_row + 1] - bounds[table_row]
        capacity += min(row_capacity, size)
    indptr, columns = np.zeros(n_rows + 1, np.int64), np.empty(capacity, np.int32)
    cells, row_maxima = (
        np.empty((capacity, width), np.float32),
        np.empty((n_rows, width), np.float32),
    )
    slot_by_column = np.zeros(size, np.int32)  # Latest index in `columns`, plus one.
    lane_weights, zeros, slot_count, cleared_count = (
        np.empty(QUAD, np.float32),
        broadcast_scalar(_ZERO, QUAD),
        0,
        0,
    )
    for row in range(n_rows):
        row_start = slot_count
        for entry in range(excluded_indptr[row], excluded_indptr[row + 1]):
            columns[slot_count], slot_by_column[excluded_items[entry]] = (
                excluded_items[entry],
                slot_count + 1,
            )
            slot_count += 1
        excluded_end, cleared_count = slot_count, _clear_cells(cells, cleared_count, slot_count)
        for entry in range(source_indptr[row], source_indptr[row + 1]):
            next_item = min(source_items[min(entry + 2, len(source_items) - 1)], height - 1)
            for cell in range(len(cell_tables) if source_items[entry] < height else 0):
                prefetch_entries(stack, cell_tables[cell] * height + next_item)
                for lane in range(QUAD):
                    channel = channels[QUAD * cell + lane]
                    lane_weights[lane] = weights[entry, channel] if channel >= 0 else _ZERO
                weight, sum_mask = (
                    load_vector(lane_weights, 0, QUAD),
                    load_vector(is_sum, QUAD * cell, QUAD) > _ZERO,
                )
                if not pack_mask(weight != _ZERO):
                    continue
                table_row = cell_tables[cell] * height + source_items[entry]
                start, end = bounds[table_row], bounds[table_row + 1]
                if slot_count + end - start > cleared_count:
                    cleared_count = _clear_cells(
                        cells, cleared_count, min(slot_count + end - start + 64, capacity)
                    )
                # Unsigned indexes avoid the checks for negative values.
                for link in range(np.uint64(start), np.uint64(end)):
                    column = targets[link]
                    if column < 0:
                        break
                    # Without a branch, since whether a column is new cannot be predicted.
                    slot = slot_by_column[np.uint32(column)] - 1
                    is_new = slot < row_start
                    slot = slot_count if is_new else slot
                    columns[np.uint64(slot)], slot_by_column[np.uint32(column)] = column, slot + 1
                    slot_count += is_new
                    offset, term = slot * width + QUAD * cell, weight * values[link]
                    previous = load_vector(cells, offset, QUAD)
                    store_vector(
                        cells,
                        offset,
                        select_lanes(
                            sum_mask, previous + term, select_lanes(term > previous, term, previous)
                        ),
                    )
        for lane in range(0, width, QUAD):
            maximum = zeros
            for slot in range(excluded_end, slot_count):
                cell_values = load_vector(cells, slot * width + lane, QUAD)
                maximum = select_lanes(cell_values > maximum, cell_values, maximum)
            store_vector(row_maxima, row * width + lane, maximum)
        indptr[row + 1] = slot_count
    return indptr, columns[:slot_count], cells[:slot_count], row_maxima


@inline_kernel
def _clear_cells(cells: Floats, start: int, end: int) -> int:
    for offset in range(start * cells.shape[1], end * cells.shape[1], QUAD):
        store_vector(cells, offset, broadcast_scalar(_ZERO, QUAD))
    return max(start, end)


@kernel
def _select_top(
    scored_columns: Rows,
    cells: Floats,
    row_maxima: Floats,
    is_sum: Floats,
    eligible: tuple[Mask, Longs, Indexes],
    n: int,
) -> tuple[Indexes, Floats]:
    (indptr, columns), (allowed, hidden_indptr, hidden) = scored_columns, eligible
    top, top_scores = (
        np.full((len(row_maxima), n), -1, np.int32),
        np.zeros((len(row_maxima), n), np.float32),
    )
    hidden_row, scale = np.zeros(len(allowed), np.int32), np.empty(len(is_sum), np.float32)
    for row in range(len(row_maxima)):
        for offset in range(hidden_indptr[row], hidden_indptr[row + 1]):
            hidden_row[hidden[offset]] = row + 1
        for lane in range(len(scale)):
            scale[lane] = is_sum[lane] / (
                row_maxima[row, lane] if row_maxima[row, lane] > 1e-12 else 1
            )
        start = indptr[row]
        scores = np.empty(indptr[row + 1] - start, np.float32)
        for index in range(len(scores)):
            offset, column = (
                (start + index) * len(scale),
                np.uint32(columns[np.uint64(start + index)]),
            )
            terms = load_vector(cells, offset, QUAD) * load_vector(scale, 0, QUAD)
            for lane in range(QUAD, len(scale), QUAD):
                terms = terms + load_vector(cells, offset + lane, QUAD) * load_vector(
                    scale, lane, QUAD
                )
            is_eligible = allowed[column] & (hidden_row[column] != row + 1)
            scores[index] = sum_lanes(terms) * np.float32(is_eligible)
        top_indexes = select_top(scores, n)
        for rank in range(len(top_indexes)):
            top[row, rank] = columns[start + top_indexes[rank]]
            top_scores[row, rank] = scores[top_indexes[rank]]
    return top, top_scores


@kernel
def _gather_scores(
    scored_columns: Rows,
    cells: Floats,
    row_maxima: Floats,
    layout: LaneLayout,
    requested: Rows,
    size: int,
) -> tuple[Floats, Floats, Floats]:
    (indptr, columns), (requested_indptr, requested_columns) = scored_columns, requested
    sum_lanes, max_lanes, n_sums = layout.sum_lanes, layout.max_lanes, len(layout.sum_lanes)
    out = np.empty((2 * n_sums + len(max_lanes), len(requested_columns)), np.float32)
    slot_by_column, width = np.zeros(size, np.int32), cells.shape[1]
    for row in range(len(row_maxima)):
        start, end = np.uint64(requested_indptr[row]), np.uint64(requested_indptr[row + 1])
        if start == end:
            continue
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            slot_by_column[np.uint32(columns[entry])] = np.int64(entry) + 1
        requested_cells = np.zeros((end - start, width), np.float32)
        for pair in range(start, end):
            slot = slot_by_column[np.uint32(requested_columns[pair])] - 1
            for cell in range(0, width if slot >= indptr[row] else 0, QUAD):
                cell_values = load_vector(cells, slot * width + cell, QUAD)
                store_vector(requested_cells, np.int64(pair - start) * width + cell, cell_values)
        for channel in range(n_sums):
            lane = np.uint64(sum_lanes[channel])
            maximum = row_maxima[row, lane] + np.float32(1e-9)
            for pair in range(start, end):
                out[channel, pair] = requested_cells[pair - start, lane]
            for pair in range(start, end):
                out[n_sums + channel, pair] = out[channel, pair] / maximum
        for channel in range(len(max_lanes)):
            lane = np.uint64(max_lanes[channel])
            for pair in range(start, end):
                out[2 * n_sums + channel, pair] = requested_cells[pair - start, lane]
    return out[:n_sums], out[n_sums : 2 * n_sums], out[2 * n_sums :]
