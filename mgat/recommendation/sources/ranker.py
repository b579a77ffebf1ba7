"""The ranker: for each scenario, a scorer over the features of every other source."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgat.errors import BrokenVersionError
from mgat.kernels.arrays import Floats, Mask
from mgat.kernels.csr import find_in_rows
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.ranker.scorer import Scorer
from mgat.recommendation.sources.base import Candidates, Context, Source
from mgat.recommendation.sources.candidates import (
    generate_candidates,
    get_new_item_mask,
    rank_candidates,
)
from mgat.storage.version import Version

Features = dict[str, NDArray[Any]]


class Ranker(Source):
    """Holds a scorer for each scenario, and the scorer `new` for items without events."""

    def __init__(self, version: Version, name: str, *, gpu: bool = False) -> None:
        super().__init__(version, name)
        scenarios = dict.fromkeys(key.split(".")[0] for key in self.arrays)
        self.scorers = {
            scenario: Scorer.from_arrays(version.get_arrays(f"{name}.{scenario}"))
            for scenario in scenarios
        }

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        candidates = generate_candidates(context, eligibility)
        return rank_candidates(
            context, candidates, self.score_candidates(context, eligibility, candidates), n
        )

    def score_candidates(
        self, context: Context, eligibility: Eligibility, candidates: Candidates
    ) -> Floats:
        scenarios, scores = (
            self._assign_scenarios(context, eligibility),
            np.empty(len(candidates.items), np.float32),
        )
        new_mask = get_new_item_mask(context, candidates) & ("new" in self.scorers)
        if has_new := new_mask.any():
            scores[new_mask] = self._apply_scorer(
                context, candidates.filter_entries(new_mask), "new", list_new_item_sources(context)
            )
        for scenario, rows in scenarios.items():
            scenario_mask = rows.repeat(candidates.lengths)
            known_mask = scenario_mask & ~new_mask
            if known_mask.any():
                subset = candidates if known_mask.all() else candidates.filter_entries(known_mask)
                scores[known_mask] = self._apply_scorer(context, subset, scenario, context.sources)
            if has_new:
                n_new = len(context.catalogue.get_new_items())
                scores[scenario_mask & new_mask] += self.scorers[scenario].compute_new_item_offset(
                    n_new
                )
        return scores

    def _assign_scenarios(self, context: Context, eligibility: Eligibility) -> dict[str, Mask]:
        """Return the row mask of each scenario. A `next` request that excludes all of the user's
        current cart uses the `cart` scenario."""
        scenario = context.scenario if context.scenario in self.scorers else "next"
        if scenario == "next" and "cart" in self.scorers and context.batch.focus_mask.any():
            cart = context.batch.history.filter_entries(context.batch.focus_mask)
            hidden = eligibility.indptr, eligibility.hidden
            is_eligible = find_in_rows(hidden, cart.rows, context.catalogue.size) < 0
            is_eligible &= eligibility.allowed[cart.items]
            is_cart_request = (np.diff(cart.indptr) > 0) & (
                np.diff(cart.filter_entries(is_eligible).indptr) == 0
            )
            if is_cart_request.any():
                return {scenario: ~is_cart_request, "cart": is_cart_request}
        return {scenario: np.ones(len(context), bool)}

    def _apply_scorer(
        self, context: Context, candidates: Candidates, scenario: str, sources: Collection[str]
    ) -> Floats:
        scorer = self.scorers[scenario]
        columns = collect_features(
            replace(context, required_features=scorer.required_features), candidates, sources
        )
        if missing := [name for name in scorer.feature_names if name not in columns]:
            raise BrokenVersionError(
                f"The ranker of version {self.manifest.id} reads the feature {missing[0]}, which"
                " this mgat does not compute. Run `mgat train`."
            )
        return scorer.score_features(columns)


def list_new_item_sources(context: Context) -> list[str]:
    return [name for name, source in context.sources.items() if source.supports_new_items]


def collect_features(
    context: Context, candidates: Candidates, sources: Collection[str] | None = None
) -> Features:
    return {
        name: column
        for source in context.sources.values()
        if sources is None or source.name in sources
        for name, column in source.compute_features(context, candidates)
    }
