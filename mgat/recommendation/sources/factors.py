"""A source that scores by the inner product of a user vector and an item vector. ALS uses it as
is."""

import numpy as np

from mgat.kernels.arrays import Floats, Longs
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.search.embeddings import Embeddings, build_query_vectors
from mgat.recommendation.search.index import VectorIndex
from mgat.recommendation.search.ivf import Ivf
from mgat.recommendation.sources.base import Context, Source
from mgat.recommendation.users.profiles import Profiles
from mgat.storage.version import Version


class Factors(Source):
    def __init__(self, version: Version, name: str, *, gpu: bool = False) -> None:
        super().__init__(version, name)
        self.embeddings = Embeddings.from_arrays(self.arrays)
        self.index = VectorIndex(self.embeddings.items, Ivf.from_arrays(self.arrays), gpu=gpu)

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        return self.index.search(
            self.build_queries(context, context.compute_once(self.compute_user_vectors)),
            eligibility,
            n,
        )

    def build_queries(self, context: Context, users: Floats) -> Floats:
        relation = self.embeddings.relations[self.manifest.positive.index(context.behavior)]
        return build_query_vectors(users, relation)

    def compute_user_vectors(self, context: Context) -> Floats:
        """Return each user's trained vector plus the change in the fold-in caused by their fresh
        events. A user without a trained vector gets the folded-in vector."""
        batch, embeddings = context.batch, self.embeddings
        rows = np.where(batch.users < 0, -1, embeddings.user_rows[batch.users])
        vectors = embeddings.users[rows]
        updated_rows = np.flatnonzero((rows >= 0) & (batch.fresh_event_counts > 0))
        if len(updated_rows):
            stored_vectors = embeddings.fold_in(
                batch.build_history(batch.stored_events.take(updated_rows))
            )
            vectors[updated_rows] += self._fold_in_rows(context, updated_rows) - stored_vectors
        unknown_rows = np.flatnonzero(rows < 0)
        if len(unknown_rows):
            vectors[unknown_rows] = self._fold_in_rows(context, unknown_rows)
        return vectors

    def compute_folded_vectors(self, context: Context) -> Floats:
        return self.fold_in(context, context.batch.history)

    def fold_in(self, context: Context, profiles: Profiles) -> Floats:
        return self.embeddings.fold_in(profiles)

    def _fold_in_rows(self, context: Context, rows: Longs) -> Floats:
        if len(rows) == len(context):
            return context.compute_once(self.compute_folded_vectors)
        return self.fold_in(context, context.batch.history.take(rows))
