"""The user's history items, by purchase intent and then by recency."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgat.clock import DAY, HOUR
from mgat.kernels.arrays import Doubles, Mask
from mgat.kernels.csr import find_in_rows
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, LazyColumn, Source
from mgat.recommendation.sources.batch import MAX_AGE_HOURS, Batch
from mgat.recommendation.users.profiles import BOUGHT_INTENT


class History(Source):
    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        profiles = context.batch.profiles
        history = profiles.filter_entries(profiles.intent > 0)
        return Lists.from_csr(
            history.indptr,
            history.items,
            history.intent,
            context.batch.get_history_reasons(history),
        )

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        yield from context.iter_history_features(
            candidates, self._build_pair_columns(context.batch)
        )
        if context.needs_feature("learned"):
            stored = context.batch.stored_events.indptr, context.batch.stored_events.items
            yield "learned", find_in_rows(stored, candidates.pairs, context.catalogue.size) >= 0
        yield from context.iter_user_features(candidates, self._build_user_columns(context.batch))

    def _build_pair_columns(self, batch: Batch) -> dict[str, tuple[NDArray[Any], float]]:
        history = batch.history
        ages = batch.compute_age_hours(history.last_times.T, batch.entry_rows)
        ages[history.counts.T == 0] = MAX_AGE_HOURS
        columns: dict[str, tuple[NDArray[Any], float]] = {
            "wished": (history.intent > BOUGHT_INTENT, False),
            "intent": (history.intent, -1),
            "history_rank": (history.compute_ranks(), 1e4),
            "touched": (np.ones(len(history.items)), 0),
            "steps": (batch.steps, 1e4),
            "fading": (batch.weightings[:, 1], 0),
            "age": (reduce(np.minimum, ages), MAX_AGE_HOURS),
        }
        for column, name in enumerate(self.manifest.behaviors):
            columns[f"own_{name}"] = history.counts[:, column], 0
            columns[f"age_{name}"] = ages[column], MAX_AGE_HOURS
        return columns

    def _build_user_columns(self, batch: Batch) -> dict[str, LazyColumn]:
        counts, target, sum_by_user = (
            batch.history.counts,
            self.manifest.target_index,
            batch.sum_by_user,
        )
        is_purchased = counts[:, target] > 0

        def build_behavior_columns(name: str, has_behavior: Mask) -> dict[str, LazyColumn]:
            columns: dict[str, LazyColumn] = {f"user_{name}": lambda: sum_by_user(has_behavior)}
            if name != self.manifest.target:
                columns[f"user_{name}_open"] = lambda: sum_by_user(has_behavior & ~is_purchased)
                columns[f"user_{name}_converts"] = lambda: (
                    sum_by_user(has_behavior & is_purchased) / (sum_by_user(has_behavior) + 1)
                )
            return columns

        def compute_idle_hours() -> Doubles:
            hours = np.full(len(batch), MAX_AGE_HOURS)
            np.minimum.at(hours, batch.entry_rows, batch.age_hours)
            return hours

        columns: dict[str, LazyColumn] = {}
        for column, name in enumerate(self.manifest.positive):
            columns |= build_behavior_columns(name, counts[:, column] > 0)
        return columns | {
            "user_repeats": lambda: (
                sum_by_user(counts[:, target] > 1) / (sum_by_user(is_purchased) + 1)
            ),
            "user_idle": compute_idle_hours,
            "user_latest": lambda: sum_by_user(batch.steps == 0),
            "user_fresh": lambda: (
                sum_by_user(batch.last_event_times > self.manifest.clock + HOUR) > 0
            ),
            "user_last_day": lambda: sum_by_user(batch.age_hours < DAY / HOUR),
        }
