"""Demote each item in proportion to the sessions in which the user ignored it. Pins do not move.

The demotion depends on neither `k` nor `offset`, so all pages are slices of one ordering.
"""

import numpy as np

from mgat.recommendation.lists import PINNED, Lists
from mgat.recommendation.rules.base import (
    Finding,
    PipelineRun,
    Reordering,
    ReorderingRecord,
    copy_lists,
)

POSITIONS_PER_SESSION = 2
MAX_DEMOTION = 20


class Fatigue(Reordering):
    """The cache key includes each user's `ignored_counts`."""

    tracks_dependencies = True

    def get_input_length(self, run: PipelineRun, length: int) -> int:
        return length + MAX_DEMOTION + len(run.query.pin) if run.ignored_counts else length

    def reorder_lists(self, run: PipelineRun, lists: Lists, length: int) -> Lists:
        """Scores keep their positions, so that they still descend."""
        if not run.ignored_counts:
            return lists
        lists = copy_lists(lists.get_page(0, self.get_input_length(run, length)))
        for items, reasons, pairs in zip(
            lists.items, lists.reasons, run.ignored_counts, strict=True
        ):
            movable, count_by_id = np.flatnonzero((items >= 0) & (reasons != PINNED)), dict(pairs)
            counts = np.array(
                [
                    count_by_id.get(run.catalogue.get_item_id(item), 0)
                    for item in items[movable].tolist()
                ]
            )
            demotions = np.minimum(counts * POSITIONS_PER_SESSION, MAX_DEMOTION)
            # Of two items with the same target index, the more demoted one comes second.
            order = movable[np.lexsort((demotions, np.arange(len(movable)) + demotions))]
            items[movable], reasons[movable] = items[order], reasons[order]
        return lists

    def explain_item(self, run: PipelineRun, record: ReorderingRecord, item: int) -> Finding | None:
        counts = dict(run.ignored_counts[0]) if run.ignored_counts else {}
        count = counts.get(run.catalogue.get_item_id(item))
        if not count or item not in record.before.items:
            return None
        if PINNED in record.before.reasons[record.before.items == item]:
            return Finding("", fields={"ignored_sessions": count})
        sessions = "session" if count == 1 else "sessions"
        message = f"Fatigue demotes it: the user did not click it in {count} earlier {sessions}."
        return Finding(message, fields={"ignored_sessions": count, "tired": True})
