"""The pipeline from a query and a batch of users to lists: restrictions, candidate generation, then
reorderings. Evaluation, export, the library and the API all use it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mgat.attribution.fatigue import IgnoredCounts
from mgat.domain.options import Query
from mgat.kernels.arrays import Longs, as_readonly
from mgat.recommendation.cache_dependencies import CacheDependencies
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.kinds.base import Retrieval
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.rules import RULES
from mgat.recommendation.rules.base import (
    PipelineRun,
    Reordering,
    ReorderingRecord,
    Restriction,
    RestrictionRecord,
)
from mgat.recommendation.sources.base import Context, Source, get_source
from mgat.recommendation.sources.batch import Batch
from mgat.recommendation.sources.registry import load_sources
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.state.trends import Trends
from mgat.recommendation.users.histories import Users

_MAX_POSITIONS = 4_000_000
"""The limit on rows times depth in one pass."""
_RESTRICTIONS = [rule for rule in RULES if isinstance(rule, Restriction)]
_REORDERINGS = [rule for rule in RULES if isinstance(rule, Reordering)]


class _Inputs(NamedTuple):
    users: Users
    dependencies: CacheDependencies | None = None
    precomputed_ranking: Lists | None = None
    ignored_counts: Sequence[IgnoredCounts] = ()

    def take(self, rows: Longs) -> _Inputs:
        dependencies, precomputed_ranking = (
            self.dependencies and self.dependencies.take(rows),
            self.precomputed_ranking and self.precomputed_ranking.take(rows),
        )
        counts = self.ignored_counts and [self.ignored_counts[row] for row in rows]
        return _Inputs(self.users.take(rows), dependencies, precomputed_ranking, counts)


class Recommender:
    def __init__(
        self,
        snapshot: Snapshot,
        catalogue: Catalogue,
        *,
        gpu: bool = False,
        trends: Trends | None = None,
    ) -> None:
        self.snapshot, self.catalogue, self._trends = snapshot, catalogue, trends
        self.sources = load_sources(snapshot.version, gpu=gpu)

    def get_source[Kind: Source](self, name: str, source_type: type[Kind]) -> Kind:
        return get_source(self.sources, name, source_type)

    def recommend(self, users: Users, query: Query) -> Lists:
        """Return the lists for a resolved `query`. A list is short only if too few items are
        eligible."""
        return self.run_pipeline(users, query).lists

    def run_pipeline(
        self,
        users: Users,
        query: Query,
        *,
        dependencies: CacheDependencies | None = None,
        precomputed_ranking: Lists | None = None,
        ignored_counts: Sequence[IgnoredCounts] = (),
    ) -> PipelineRun:
        """Like `recommend`, but also record each rule's result. `precomputed_ranking` replaces the
        kind's candidates.

        If only some rows need a deeper ranking, the records of those rows are from the first pass.
        """
        return self._run_pass(
            _Inputs(users, dependencies, precomputed_ranking, ignored_counts), query, depth_factor=1
        )

    def prepare_retrieval(self, users: Users, query: Query) -> tuple[Context, Eligibility]:
        """Return the context for the candidate sources and each user's eligible items."""
        run = self._apply_restrictions(_Inputs(users), query)
        return run.context, run.eligibility

    def _run_pass(self, inputs: _Inputs, query: Query, depth_factor: int) -> PipelineRun:
        run = self._apply_restrictions(inputs, query)
        steps, length = [], query.offset + query.k
        for rule in reversed(_REORDERINGS):
            if rule.is_active(query):
                steps.append((rule, length))
                length = rule.get_input_length(run, length)
        depth = length * depth_factor
        lists = run.ranking = Lists.empty(len(run.context), min(depth, self.catalogue.size + 1))
        lists.fill(self._generate_candidates(run, inputs.precomputed_ranking), run.eligibility)
        for rule, length in reversed(steps):
            before, lists = lists, rule.reorder_lists(run, lists, length)
            run.reorderings.append(ReorderingRecord(rule, before, lists))
        run.lists = lists.get_page(query.offset, query.k)
        batch_size = max(_MAX_POSITIONS // (4 * depth), 1)
        for start in range(0, len(run.short_rows), batch_size):
            rows = run.short_rows[start : start + batch_size]
            deeper_run = self._run_pass(inputs.take(rows), query, 4 * depth_factor)
            if len(rows) == len(run.context):
                return deeper_run
            run.lists.put(rows, deeper_run.lists)
        return run

    def _apply_restrictions(self, inputs: _Inputs, query: Query) -> PipelineRun:
        batch, catalogue, manifest = (
            Batch(self.snapshot, inputs.users),
            self.catalogue,
            self.snapshot.manifest,
        )
        requested = None
        if query.candidates is not None:
            items = catalogue.find_indexes(list(dict.fromkeys(query.candidates)))
            requested = items[items >= 0]
        behavior = query.behavior or manifest.target
        discovery = set(manifest.positive) <= set(query.exclude)
        context = Context(
            batch, catalogue, self.sources, behavior, query.scenario, requested, discovery
        )
        no_hidden_items = np.zeros(len(batch) + 1, np.int64), np.zeros(0, np.int32)
        eligibility = Eligibility(
            as_readonly(catalogue.availability.get_retrievable_mask()[0]), *no_hidden_items
        )
        run = PipelineRun(
            query, context, catalogue, eligibility, inputs.dependencies, inputs.ignored_counts
        )
        for rule in _RESTRICTIONS:
            if rule.is_active(query):
                run.eligibility = rule.restrict_items(run)
                run.restrictions.append(RestrictionRecord(rule, run.eligibility))
        return run

    def _generate_candidates(
        self, run: PipelineRun, precomputed_ranking: Lists | None
    ) -> Iterator[Lists]:
        retrieval = Retrieval(
            run.query, run.context, run.eligibility, run.ranking.depth, self.snapshot, self._trends
        )
        if precomputed_ranking is not None:
            yield precomputed_ranking
            yield retrieval.query_source("popular")
            return
        kind = LIST_KINDS[run.query.kind]
        for index, lists in enumerate(kind.generate_candidates(retrieval)):
            if index == 0 and run.dependencies:
                kind.record_dependencies(retrieval, lists, run.dependencies)
            yield lists
