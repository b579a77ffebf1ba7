"""MGAT's embeddings, searched through eq. 13."""

from collections.abc import Iterator

import numpy as np

from mgat.kernels.arrays import Floats, Mask
from mgat.kernels.dense import score_pairs
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.search.cosines import iter_nearest_items
from mgat.recommendation.search.embeddings import transform_vectors
from mgat.recommendation.search.ivf import COSINE_INDEX_NAME, Ivf
from mgat.recommendation.search.similarity_features import STATISTICS, compute_similarity_features
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, get_source
from mgat.recommendation.sources.factors import Factors
from mgat.recommendation.sources.text import Text
from mgat.recommendation.text.new_vectors import NewVectors
from mgat.recommendation.users.profiles import BOUGHT_INTENT, Profiles
from mgat.storage.version import Version


class Mgat(Factors):
    """The array `spread` maps a query to a vector whose norm is the root mean square of its
    scores."""

    quota = 5
    _new_vectors: NewVectors | None = None

    def __init__(self, version: Version, name: str, *, gpu: bool = False) -> None:
        super().__init__(version, name, gpu=gpu)
        self._cosine_index = Ivf.from_arrays(self.arrays, COSINE_INDEX_NAME)

    @property
    def leaky_feature_prefixes(self) -> tuple[str, ...]:
        return "trained", "folded", "like_"

    def get_new_vectors(self, context: Context) -> NewVectors | None:
        """Return the vectors of the catalogue's new items, or None if the graph had no text
        edges."""
        if "reads_text" not in self.arrays or "text" not in context.sources:
            return None
        items = get_source(context.sources, "text", Text).get_new_items(context.catalogue)
        new_vectors = self._new_vectors
        if new_vectors is None or new_vectors.source is not items:
            new_vectors = self._new_vectors = NewVectors(items, self.embeddings.items)
        return new_vectors

    def propose_candidates(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        return super().retrieve_items(context, eligibility, n)

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        known_lists = self.propose_candidates(context, eligibility, n)
        if not (new_vectors := self.get_new_vectors(context)):
            return known_lists
        queries = self.build_queries(context, context.compute_once(self.compute_user_vectors))
        return _merge_lists(known_lists, new_vectors.search(queries, eligibility, n))

    def fold_in(self, context: Context, profiles: Profiles) -> Floats:
        new_vectors = self.get_new_vectors(context)
        return self.embeddings.fold_in(profiles, new_vectors.vectors if new_vectors else None)

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        rows, items = candidates.rows, candidates.items
        for name, compute_vectors in (
            ("trained", self.compute_user_vectors),
            ("folded", self.compute_folded_vectors),
        ):
            queries = self.build_queries(context, context.compute_once(compute_vectors))
            scores = score_pairs(queries, self.embeddings.items, rows, items)
            rms_scores = np.linalg.norm(transform_vectors(self.arrays["spread"], queries), axis=1)
            yield name, scores
            yield f"{name}_relative", scores / (rms_scores + 1e-9).repeat(candidates.lengths)
        if context.needs_feature("like"):
            yield from self._iter_similarity_features(context, candidates)
        norms = self.index.norms
        yield "item_norm", norms.take(items, mode="clip") * (items < len(norms))

    def iter_similar_items(self, item: int, allowed: Mask) -> Iterator[Lists]:
        return iter_nearest_items(self.index, self._cosine_index, item, allowed)

    def _iter_similarity_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        history = context.batch.history
        is_purchased = history.counts[:, self.manifest.target_index] > 0
        groups = {
            "bought": is_purchased,
            "wished": history.intent > BOUGHT_INTENT,
            "open": ~is_purchased,
            "recent": 1 / np.sqrt(1 + context.batch.age_hours),
        }
        vectors, norms = self.embeddings.items, self.index.norms
        weights = np.array(list(groups.values()), np.float32)
        similarities = compute_similarity_features(
            vectors, norms, history.rows, weights, candidates.pairs
        )
        for group, columns in zip(groups, similarities, strict=True):
            for statistic, column in zip(STATISTICS, columns, strict=True):
                yield f"like_{group}_{statistic}", column


def _merge_lists(first: Lists, second: Lists) -> Lists:
    """Return the top items of both lists, at the depth of `first`."""
    items, scores = np.hstack([first.items, second.items]), np.hstack([first.scores, second.scores])
    reasons = np.hstack([first.reasons, second.reasons])
    order = np.argsort(np.where(items < 0, np.inf, -scores), axis=1, kind="stable")
    top_indexes = np.arange(len(items))[:, None], order[:, : first.depth]
    return Lists(items[top_indexes], scores[top_indexes], reasons[top_indexes])
