"""Availability filtering, boosts and group deduplication of a model's ranking."""

import numpy as np

from mgat.domain.options import ListOptions, Query
from mgat.kernels.arrays import Codes, Doubles, Floats, Indexes, Longs, Mask, as_readonly
from mgat.kernels.compilation import kernel
from mgat.kernels.sorting import argsort_ascending
from mgat.recommendation.lists import BOOSTED, Lists
from mgat.recommendation.rules.base import (
    Finding,
    PipelineRun,
    Reordering,
    ReorderingRecord,
    Target,
)
from mgat.recommendation.state.catalogue import Catalogue

_Arrays = tuple[Indexes, Floats, Codes]
_NO_FACTORS, _NO_GROUPS = np.zeros(0), np.zeros(0, np.int32)
_ROUNDING_MARGIN = 1 + 1e-9
_MAX_INITIAL_DEPTH_FACTOR = 8.0


class Order(Reordering):
    """Drops sold-out items, applies boosts and keeps one item per group, in one kernel.

    A boost divides an item's position by its factor. Positions, unlike scores, mean the same in
    every model. Scores keep their positions, so that they still descend.
    """

    def get_input_length(self, run: PipelineRun, length: int) -> int:
        """Return an estimate that suffices for most rows. The others become `run.short_rows`."""
        query, catalogue, depth = run.query, run.catalogue, float(length)
        if query.boost:
            depth *= min(
                max(catalogue.get_boost_factors(query.boost)[1], 1.5), _MAX_INITIAL_DEPTH_FACTOR
            )
        if query.one_per_group and catalogue.groups:
            depth *= 3
        return (
            int(depth * 1.3) + 5
            if depth > length or catalogue.availability.retrieves_undisplayable
            else length
        )

    def reorder_lists(self, run: PipelineRun, lists: Lists, length: int) -> Lists:
        query, catalogue = run.query, run.catalogue
        factors, max_factor = (
            catalogue.get_boost_factors(query.boost) if query.boost else (_NO_FACTORS, 1.0)
        )
        groups = catalogue.group if query.one_per_group and catalogue.groups else _NO_GROUPS
        ordered = Lists.empty(len(lists.items), length)
        examined_counts = _apply_order_rules(
            (lists.items, lists.scores, lists.reasons),
            run.ranking.items[:, -1] < 0,
            (
                as_readonly(catalogue.availability.displayable),
                factors,
                max_factor,
                groups,
                catalogue.groups.code_count,
            ),
            (ordered.items, ordered.scores, ordered.reasons),
        )
        run.short_rows = np.flatnonzero(examined_counts < 0)
        if run.dependencies:
            run.dependencies.add_displayed_prefixes(run.ranking.items, examined_counts)
        return ordered

    def build_cache_key(self, query: Query, catalogue: Catalogue) -> object:
        return catalogue.get_boost_factors(query.boost)[1] if query.boost else None

    def list_targets(self, options: ListOptions) -> list[Target]:
        return [Target(boost, boost.filter.format_spec(), boost.filter) for boost in options.boost]

    def explain_item(self, run: PipelineRun, record: ReorderingRecord, item: int) -> Finding | None:
        query, catalogue, listed_items = run.query, run.catalogue, run.lists.items[0]
        factor = float(catalogue.get_boost_factors(query.boost)[0][item]) if query.boost else 1.0
        fields = {"factor": factor}
        variants = np.intersect1d(listed_items, catalogue.groups.get_members(item))
        if query.one_per_group and len(variants) and item not in variants:
            message = f"Its group is represented by {catalogue.get_item_id(int(variants[0]))!r}."
            return Finding(message, "one_per_group", fields)
        if factor != 1:
            return Finding(f"Boosts divide its place by {factor:g}.", fields=fields)
        return None


@kernel
def _apply_order_rules(
    ranking: _Arrays,
    is_complete: Mask,
    rules: tuple[Mask, Doubles, float, Indexes, int],
    lists: _Arrays,
) -> Longs:
    """Fill `lists`, and return how many positions of each ranking determine its row, or -1 if it
    needs a deeper ranking. `is_complete` marks the rankings that hold every eligible item."""
    (ranked_items, ranked_scores, ranked_reasons), (items, scores, reasons) = ranking, lists
    displayable, factors, max_factor, groups, group_count = rules
    examined_counts = np.full(len(ranked_items), -1)
    columns, keys = np.empty(ranked_items.shape[1], np.int64), np.empty(ranked_items.shape[1])
    reversed_keys = np.empty(len(keys))
    key_bits = reversed_keys.view(np.int64)
    last_row_by_group = np.zeros(
        group_count, np.int32
    )  # The latest row that has the group, plus one.
    for row in range(len(ranked_items)):
        count = 0
        for index, item in enumerate(ranked_items[row]):
            if item >= 0 and displayable[item]:
                columns[count] = index
                keys[count] = (count + 1) / factors[item] if len(factors) else count + 1
                count += 1
        # Ties go to the later item, so that a boosted item reaches position / factor.
        # The bit patterns of positive floats sort in the same order as their values.
        for index in range(count if len(factors) else 0):
            reversed_keys[count - 1 - index] = keys[index]
        order = argsort_ascending(key_bits[: count if len(factors) else 0])
        length, max_old_rank = 0, 0.0
        for new_rank in range(count):
            old_rank = count - 1 - order[new_rank] if len(factors) else new_rank
            index = columns[old_rank]
            item = ranked_items[row, index]
            if len(groups) and groups[item]:
                if last_row_by_group[groups[item]] == row + 1:
                    continue
                last_row_by_group[groups[item]] = row + 1
            items[row, length], scores[row, length] = item, ranked_scores[row, columns[new_rank]]
            is_promoted = len(factors) > 0 and factors[item] > 1 and new_rank < old_rank
            reasons[row, length] = BOOSTED if is_promoted else ranked_reasons[row, index]
            length, max_old_rank = length + 1, keys[old_rank] * max_factor * _ROUNDING_MARGIN
            if length == items.shape[1]:
                break
        # No item ranked below `max_old_rank` can be boosted into the list.
        if length == items.shape[1] and max_old_rank < count + 1:
            examined_counts[row] = columns[int(max_old_rank) - 1] + 1
        elif is_complete[row]:
            examined_counts[row] = ranked_items.shape[1]
    return examined_counts
