"""Reserved positions: for pinned items, and every `new_item_every` positions for a new item."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from mgat.domain.filters import CompiledCondition, Filter
from mgat.domain.options import ListOptions, Query
from mgat.recommendation.kinds.new import iter_new_item_lists
from mgat.recommendation.lists import NEW_ITEM, PINNED, Lists
from mgat.recommendation.rules.base import (
    PipelineRun,
    Reordering,
    Target,
)
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.fingerprints import combine_hashes

_Entry = tuple[int, float, int]


class Slots(Reordering):
    """Inserts pins and new items. An ineligible pin is skipped. Of two pins with the same position
    the second follows the first, and a pin beyond the end of a list is appended."""

    explains_moves = False

    def is_active(self, query: Query) -> bool:
        return bool(query.pin or query.new_item_every)

    def get_input_length(self, run: PipelineRun, length: int) -> int:
        """A pin may move an item out of the page, to a later one."""
        return length + len(run.query.pin)

    def reorder_lists(self, run: PipelineRun, lists: Lists, length: int) -> Lists:
        query, catalogue, row_count = run.query, run.catalogue, len(lists.items)
        eligibility = run.restrict_to(catalogue.availability.displayable)
        new_item_lists = Lists.empty(row_count, length if query.new_item_every else 0)
        if query.new_item_every:
            new_item_lists.fill(iter_new_item_lists(run.context, eligibility, length), eligibility)
            if run.dependencies:
                run.dependencies.add_scored_items(
                    (run.context.batch.history.indptr, run.context.batch.history.items)
                )
        positions: dict[int, int] = {}
        for pin in query.pin:
            positions.setdefault(catalogue.find_index(pin.item), pin.position)
        pinned = Lists.empty(row_count, len(positions))
        pinned.extend(Lists.from_unscored(np.array(list(positions), np.int32), PINNED), eligibility)
        merger, merged_lists = (
            _SlotMerger(query, catalogue, positions, length),
            Lists.empty(row_count, length),
        )
        columns = lists.items, lists.scores, lists.reasons, pinned.items, new_item_lists.items
        for row, (items, scores, reasons, pins, new_items) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True)
        ):
            entries = merger.merge_row(
                zip(items, scores, reasons, strict=True), pins, iter(new_items)
            )
            if entries:
                selection = row, slice(len(entries))
                (
                    merged_lists.items[selection],
                    merged_lists.scores[selection],
                    merged_lists.reasons[selection],
                ) = zip(*entries, strict=True)
        return merged_lists

    def build_cache_key(self, query: Query, catalogue: Catalogue) -> object:
        """Pinned items are in the cache entry's checksums."""
        if not query.new_item_every:
            return None
        new_items = catalogue.get_new_items()
        return combine_hashes(
            catalogue.hashes[new_items] * catalogue.availability.displayable[new_items]
        )

    def list_targets(self, options: ListOptions) -> list[Target]:
        return [
            Target(
                pin,
                f"item {pin.item}",
                Filter(conditions=(CompiledCondition("item_id", (pin.item,)),)),
            )
            for pin in options.pin
        ]


class _SlotMerger:
    def __init__(
        self, query: Query, catalogue: Catalogue, positions: dict[int, int], length: int
    ) -> None:
        self._length, self._new_item_every = length, query.new_item_every
        self._groups = catalogue.group if query.one_per_group and catalogue.groups else None
        self._positions = positions
        self._used_keys: set[int] = set()

    def merge_row(
        self, ranking: Iterator[_Entry], pins: list[int], new_items: Iterator[int]
    ) -> list[_Entry]:
        """Merge `pins` and `new_items` into `ranking`. An inserted item gets the preceding
        score."""
        self._used_keys = set()
        pending_pins = deque(item for item in pins if self._claim_item(item))
        entries: list[_Entry] = []
        remaining = (entry for entry in ranking if self._is_unused(entry[0]))
        next_entry = next(remaining, None)
        score = next_entry[1] if next_entry else 0.0
        for position in range(1, self._length + 1):
            if next_entry and not self._is_unused(next_entry[0]):
                next_entry = next(remaining, None)
            is_new_item_slot = self._new_item_every and position % self._new_item_every == 0
            if pending_pins and (
                self._positions[pending_pins[0]] <= position or next_entry is None
            ):
                entries.append((pending_pins.popleft(), score, PINNED))
            elif (
                is_new_item_slot
                and (item := next(filter(self._claim_item, new_items), None)) is not None
            ):
                entries.append((item, score, NEW_ITEM))
            elif next_entry:
                self._claim_item(next_entry[0])
                entries.append(next_entry)
                score = next_entry[1]
            else:
                break
        return entries

    def _get_dedup_key(self, item: int) -> int:
        """Return the deduplication key of `item`. With `one_per_group`, variants share a key."""
        group = 0 if self._groups is None else int(self._groups[item])
        return -group if group else item

    def _is_unused(self, item: int) -> bool:
        return item >= 0 and self._get_dedup_key(item) not in self._used_keys

    def _claim_item(self, item: int) -> bool:
        if is_unused := self._is_unused(item):
            self._used_keys.add(self._get_dedup_key(item))
        return is_unused
