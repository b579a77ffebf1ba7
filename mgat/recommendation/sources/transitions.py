"""Item transitions: the items within a few steps of the user's items, and those two hops away."""

import numpy as np

from mgat.clock import MINUTE, SECOND
from mgat.kernels.arrays import Codes, Floats, Longs, Mask, Rows
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import find_in_rows
from mgat.recommendation.lists import CO_VISITED, TASTE
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns
from mgat.recommendation.sources.neighbors import NeighborSource
from mgat.recommendation.users.profiles import NEVER

DUPLICATE_WINDOW = 5 * SECOND
"""A repeated event within this interval is a page reload or a duplicate log entry."""
_MAX_DWELL_TIME = 10 * MINUTE


class Transitions(NeighborSource):
    """`stays` is each item's self-transition rate; its last entry is for unknown items."""

    quota = 4
    reason = TASTE
    latest_only_kinds = ("next", "previous")

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        yield from super().compute_features(context, candidates)
        batch, lengths = context.batch, candidates.lengths
        events = batch.events
        entries = find_in_rows(
            batch.history.rows, (events.indptr, events.items), context.catalogue.size
        )
        shape = len(batch.history.items), len(self.manifest.behaviors)
        revisits, self_transitions, dwell = _compute_transition_statistics(
            events.indptr, entries, events.behaviors, events.times, shape
        )
        is_latest = candidates.gather_history_values(batch.steps == 0, False)
        self_transition_rates = self.arrays["stays"].take(candidates.items, mode="clip")
        yield "item_stays", self_transition_rates
        yield "stays_here", is_latest * self_transition_rates
        history_columns = {
            "own_returns": (revisits, 0),
            "own_stays": (self_transitions, 0),
            "own_dwell": (dwell, 0),
        }
        yield from context.iter_history_features(candidates, history_columns)
        if context.needs_feature("user_stays") or context.needs_feature("user_goes_back"):
            transition_counts, in_history = (
                batch.sum_by_user(1 + revisits + self_transitions) + 1,
                candidates.entries >= 0,
            )
            yield (
                "user_stays",
                is_latest
                * (batch.sum_by_user(self_transitions) / transition_counts).repeat(lengths),
            )
            yield (
                "user_goes_back",
                in_history * (batch.sum_by_user(revisits) / transition_counts).repeat(lengths),
            )

    def explain_items(self, context: Context, item_rows: Rows) -> tuple[Mask, int]:
        """Ignore the two-hop channels, whose items may have no user in common with the history."""
        is_direct = [not name.startswith("two_hops") for name in self.channels]
        return np.asarray(
            self.get_high_score_mask(context, item_rows)[is_direct].any(axis=0)
        ), CO_VISITED


@kernel
def _compute_transition_statistics(
    indptr: Longs, entries: Longs, behaviors: Codes, times: Longs, shape: tuple[int, int]
) -> tuple[Floats, Floats, Floats]:
    """Return, for each history item, its revisits from another item, its self-transitions, and its
    last dwell time in seconds."""
    revisits, self_transitions, dwell = np.zeros((3, shape[0]), np.float32)
    seen, last_times = np.zeros(shape[0], np.bool_), np.full(shape, NEVER)
    for row in range(len(indptr) - 1):
        previous_entry, previous_time = -1, 0
        for event in range(indptr[row], indptr[row + 1]):
            entry, time = entries[event], times[event]
            if entry < 0 or time - last_times[entry, behaviors[event]] <= DUPLICATE_WINDOW:
                continue
            if entry == previous_entry:
                self_transitions[entry] += 1
            elif seen[entry]:
                revisits[entry] += 1
            if previous_entry >= 0:
                dwell[previous_entry] = min(time - previous_time, _MAX_DWELL_TIME) / SECOND
            previous_entry, previous_time, seen[entry], last_times[entry, behaviors[event]] = (
                entry,
                time,
                True,
                time,
            )
    return revisits, self_transitions, dwell
