"""The approximate index of a large catalogue: an inverted file of MGAT's items, of whose lists a
query probes those whose centres score highest."""

from dataclasses import replace
from typing import Any

import faiss
import numpy as np

from mgat.domain.options import Query
from mgat.kernels.arrays import Floats, Indexes
from mgat.recommendation.lists import Eligibility
from mgat.recommendation.query import resolve_query
from mgat.recommendation.recommender import Recommender
from mgat.recommendation.search.embeddings import build_query_vectors
from mgat.recommendation.search.index import VectorIndex
from mgat.recommendation.search.ivf import COSINE_INDEX_NAME, Ivf
from mgat.recommendation.sources.mgat import Mgat
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.histories import Users
from mgat.storage.version import Arrays, Version

MIN_ITEMS = 250_000
"""Below this, exact search of a batch is about as fast."""
DEPTH, N_PROBES = 100, 1000
MIN_RECALL, TUNED_RECALL = 0.98, 0.984
"""The recall required on held-out queries, and the target on tuning queries."""
_SAMPLES_PER_LIST = 60
_MIN_RESCORED, _MAX_RESCORED = 300, 5000


def fit_ivf(version: Version, seed: int) -> tuple[Arrays, dict[str, Any]]:
    """For a large catalogue, build indexes for user queries and for similar items, each kept if it
    reaches `MIN_RECALL`. Also return a report note."""
    vectors = version.arrays["mgat.items"]
    if len(vectors) < MIN_ITEMS or not np.isfinite(vectors).all():
        return {}, {"kind": "exact"}
    rng = np.random.default_rng(seed)
    ivf, snapshot = _build_ivf(vectors, rng), Snapshot(version)
    users = rng.permutation(len(snapshot.users))[: 2 * N_PROBES]
    halves = (_RecallQueries.from_users(snapshot, users[half::2].tolist()) for half in (0, 1))
    arrays, note = _tune_index("ivf", ivf, *halves)
    directions = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    items = rng.permutation(len(vectors))[: 2 * N_PROBES].astype(np.int32)
    halves = (_RecallQueries.from_items(directions, items[half::2].copy()) for half in (0, 1))
    similar_arrays, note["similar"] = _tune_index(
        COSINE_INDEX_NAME, _build_ivf(directions, rng), *halves
    )
    return arrays | similar_arrays, note


def _tune_index(
    name: str, ivf: Ivf, tuning: _RecallQueries, holdout: _RecallQueries
) -> tuple[Arrays, dict[str, Any]]:
    # Split the recall loss budget evenly between quantization and unprobed lists.
    while tuning.compute_recall(ivf) < (1 + TUNED_RECALL) / 2 and ivf.rescore_count < _MAX_RESCORED:
        ivf = replace(ivf, rescore_count=ivf.rescore_count * 3 // 2)
    nlist = ivf.index.nlist
    ivf = replace(ivf, nprobe=nlist // 100 + 1)
    while tuning.compute_recall(ivf) < TUNED_RECALL and ivf.nprobe < nlist:
        ivf = replace(ivf, nprobe=min(ivf.nprobe * 6 // 5 + 1, nlist))
    recall = round(holdout.compute_recall(ivf), 4)
    note = {
        "recall@100": recall,
        "nlist": nlist,
        "nprobe": ivf.nprobe,
        "rescored": ivf.rescore_count,
    }
    if recall < MIN_RECALL:
        return {}, {"kind": "exact", "rejected": note}
    return ivf.to_arrays(name), {"kind": "approximate", **note}


class _RecallQueries:
    """Queries and their exact search results."""

    def __init__(self, vectors: Floats, queries: Floats, eligibility: Eligibility) -> None:
        self.vectors, self.queries, self.eligibility = vectors, queries, eligibility
        self.exact = self._search_index(VectorIndex(vectors))

    @classmethod
    def from_items(cls, directions: Floats, items: Indexes) -> _RecallQueries:
        others = Eligibility(np.ones(len(directions), bool), np.arange(len(items) + 1), items)
        return cls(directions, directions[items], others)

    @classmethod
    def from_users(cls, snapshot: Snapshot, users: list[int]) -> _RecallQueries:
        """For each behaviour in turn."""
        recommender = Recommender(snapshot, Catalogue(snapshot.items))
        mgat, query = (
            recommender.get_source("mgat", Mgat),
            resolve_query(Query(), snapshot.manifest),
        )
        context, eligibility = recommender.prepare_retrieval(
            Users.from_indexes(users, [[]] * len(users)), query
        )
        relations = mgat.embeddings.relations
        query_relations = relations[np.arange(len(users)) % len(relations)]
        queries = build_query_vectors(mgat.compute_user_vectors(context), query_relations)
        return cls(mgat.embeddings.items, queries, eligibility)

    def compute_recall(self, ivf: Ivf) -> float:
        retrieved = self._search_index(VectorIndex(self.vectors, ivf))
        hits = (self.exact[:, :, None] == retrieved[:, None, :]).any(axis=2)
        return float(hits[self.exact >= 0].sum() / max((self.exact >= 0).sum(), 1))

    def _search_index(self, index: VectorIndex) -> Indexes:
        return index.search(self.queries, self.eligibility, DEPTH, ivf_only=True).items


def _build_ivf(vectors: Floats, rng: np.random.Generator) -> Ivf:
    """Four bits a coordinate, from the list's centre. Long vectors win most searches, so they are
    drawn more often for training, and get the finer lists and codes."""
    (n_items, dim), nlist = vectors.shape, int(len(vectors) ** 0.5)
    priority = np.linalg.norm(vectors, axis=1) ** 4 / rng.exponential(size=n_items)
    centres = faiss.IndexFlat(dim, faiss.METRIC_L2)
    index = faiss.IndexIVFPQFastScan(centres, dim, nlist, dim, 4, faiss.METRIC_INNER_PRODUCT)
    index.by_residual, index.cp.spherical = True, False
    index.train(vectors[np.argsort(-priority)[: _SAMPLES_PER_LIST * nlist]])
    index.add(vectors)
    # An item goes to its nearest centre, while a query goes by the inner product.
    centres.metric_type = faiss.METRIC_INNER_PRODUCT
    return Ivf(index, nlist, _MIN_RESCORED)
