"""Session kNN: the items of the sessions most similar to the user's latest steps. An order also
counts as a session."""

from functools import cached_property

import numpy as np

from mgat.kernels.csr import select_rows
from mgat.recommendation.lists import Eligibility
from mgat.recommendation.search.neighbor_scores import NeighborScores, NeighborTables
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.sources.base import Context
from mgat.recommendation.sources.neighbors import NeighborSource

N_NEIGHBOR_SESSIONS, MAX_QUERY_ITEMS = 70, 30
STEP_DECAY = 0.6
"""The weight of an item relative to the items of the user's next step."""


class SimilarSessions(NeighborSource):
    """The array `visits` maps an item to the latest sessions that contain it, and `members` maps a
    session to its items. User u's sessions are `owned[u]:owned[u + 1]`."""

    quota = 3

    @cached_property
    def channels(self) -> list[str]:
        return [self.name]

    @property
    def leaky_feature_prefixes(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def _tables(self) -> list[NeighborTables]:
        return [
            NeighborTables.from_table(Sparse.from_arrays(self.arrays, name))
            for name in ("visits", "members")
        ]

    def compute_scores(self, context: Context) -> NeighborScores:
        batch, (item_sessions, session_items) = context.batch, self._tables
        weights = batch.strength * STEP_DECAY**batch.steps * (batch.recency_ranks < MAX_QUERY_ITEMS)
        overlaps = item_sessions.compute_scores(
            batch.history.rows, weights[:, None], None, session_items.height
        )
        neighbors = overlaps.select_top(
            self._exclude_user_sessions(context, session_items.height),
            N_NEIGHBOR_SESSIONS,
            self.reason,
        )
        neighbor_weights = neighbors.scores[neighbors.items >= 0] ** 2
        return session_items.compute_scores(
            neighbors.to_csr(),
            neighbor_weights[:, None],
            batch.history.rows,
            context.catalogue.size,
        )

    def _exclude_user_sessions(self, context: Context, session_count: int) -> Eligibility:
        indptr, user_sessions = select_rows(self.arrays["owned"], context.batch.users)
        return Eligibility(np.ones(session_count, bool), indptr, user_sessions.astype(np.int32))
