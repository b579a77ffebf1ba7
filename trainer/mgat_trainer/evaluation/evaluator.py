"""Running evaluation requests against a version through the serving code."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mgat.clock import UNTIMED
from mgat.domain.ids import find_hash_indexes
from mgat.domain.items import Item
from mgat.domain.options import Query
from mgat.kernels.arrays import Indexes, Longs, Mask
from mgat.kernels.csr import build_indptr
from mgat.recommendation.query import resolve_query
from mgat.recommendation.recommender import Recommender
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.histories import Events, Users
from mgat.storage.event_log import EventLog
from mgat.storage.version import Version
from mgat_trainer.evaluation.metrics import DEPTH, Values, compute_request_metrics
from mgat_trainer.splitting.requests import Requests
from mgat_trainer.threads import map_batches

_ROWS_PER_BATCH = 128


class Evaluator:
    """Translates between the log's indexes and those of the versions that share `version`'s ids.

    The events of the mask `replayed` reach the version as live events would.
    """

    def __init__(
        self, version: Version, log: EventLog, items: Sequence[Item], replayed: Mask
    ) -> None:
        snapshot = Snapshot(version)
        self.catalogue = Catalogue(snapshot.items)
        self._cached_recommender: tuple[Version, Recommender] | None = None
        # Current availability does not apply to historical requests.
        self.catalogue.update_items(item._replace(available=True) for item in items)
        self._users = find_hash_indexes(snapshot.users.hashes, log.users.hashes)
        self._items = find_hash_indexes(snapshot.items.hashes, log.items.hashes).astype(np.int32)
        unknown = np.flatnonzero(self._items < 0)
        self._items[unknown] = self.catalogue.add_items(log.items.to_series().gather(unknown))
        names = version.manifest.behaviors
        behaviors = np.array([names.index(n) if n in names else -1 for n in log.behaviors], np.int8)
        later = log.select_events(replayed & (behaviors[log.behavior] >= 0))
        indptr = build_indptr(np.bincount(later.user, minlength=len(log.users)))
        self._replayed_events = Events(
            indptr, self._items[later.item], behaviors[later.behavior], later.time
        )

    def build_users(self, requests: Requests) -> Users:
        indexes = np.where(requests.as_of == UNTIMED, -1, self._users[requests.users])
        anchors = requests.anchors[0], self._items[requests.anchors[1]]
        return Users(indexes, self._replayed_events.take(requests.users), requests.as_of, anchors)

    def get_targets(self, requests: Requests) -> Indexes:
        return self._items[requests.targets]

    def get_recommender(self, version: Version) -> Recommender:
        """Return a recommender for `version`. The last one is cached, with its sources' new-item
        state."""
        if self._cached_recommender is None or self._cached_recommender[0] is not version:
            self._cached_recommender = version, Recommender(Snapshot(version), self.catalogue)
        return self._cached_recommender[1]

    def recommend(
        self,
        version: Version,
        requests: Requests,
        model: str,
        query: Query | None = None,
        depth: int = DEPTH,
    ) -> Indexes:
        """Return the top `depth` items per request. Only the ranker supports item-anchored
        scenarios; other models treat the anchors as a cart."""
        scenario = requests.scenario if model == "ranker" or requests.scenario == "next" else "cart"
        query = replace(query or Query(), model=model, k=depth, scenario=scenario)
        query = resolve_query(query, version.with_updates(models=[model]).manifest)
        recommender = self.get_recommender(version)

        def recommend_batch(rows: Longs) -> Indexes:
            return recommender.recommend(self.build_users(requests.take(rows)), query).items

        batches = map_batches(recommend_batch, len(requests), _ROWS_PER_BATCH)
        return np.concatenate([np.empty((0, depth), np.int32), *batches])

    def compute_metrics(self, lists: Indexes, requests: Requests) -> dict[str, Values]:
        return compute_request_metrics(lists, requests.indptr, self.get_targets(requests))

    def evaluate_objective(
        self, version: Version, request_sets: list[Requests], model: str, query: Query | None = None
    ) -> Values:
        return np.concatenate(
            [
                self.compute_objective(self.recommend(version, requests, model, query), requests)
                for requests in request_sets
            ]
        )

    def compute_objective(self, lists: Indexes, requests: Requests) -> Values:
        """Return the model selection objective per request. NDCG@10 measures the top of a page, and
        recall@50 the candidates available to a later stage."""
        values = self.compute_metrics(lists, requests)
        return (2 * values["ndcg@10"] + values["recall@50"]) / 3
