"""Storing test requests in a version, for previews of placement changes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mgat.domain.ids import find_hash_indexes
from mgat.domain.options import Scenario
from mgat.kernels.arrays import Indexes, Rows
from mgat.recommendation.serving.samples import MAX_REQUESTS, build_sample_arrays
from mgat.storage.version import Version
from mgat_trainer.evaluation.evaluator import Evaluator
from mgat_trainer.splitting.requests import Requests

SAMPLED_TABLES = ("all", "cart", "similar")
SAMPLE_DEPTH = 150
"""Within the ranker's candidate count, so it costs no more than a short list."""


class RankedRequests(NamedTuple):
    requests: Requests
    lists: Indexes


class Samples(NamedTuple):
    """Recommendations from a fit that was not trained on their targets."""

    hashes: np.ndarray
    """Item hashes, by the indexes used in `scenarios`."""
    scenarios: dict[Scenario, tuple[Indexes, Rows, Rows]]
    """Per scenario: the recommendations, anchors and targets."""

    @classmethod
    def from_ranked(cls, evaluator: Evaluator, ranked: Iterable[RankedRequests]) -> Samples:
        scenarios = {}
        for requests, lists in ranked:
            rows = np.random.default_rng(0).permutation(len(requests))[:MAX_REQUESTS]
            requests = requests.take(rows)
            targets = requests.indptr, evaluator.get_targets(requests)
            scenarios[requests.scenario] = (
                lists[rows],
                evaluator.build_users(requests).anchors,
                targets,
            )
        return cls(evaluator.catalogue.hashes, scenarios)

    def add_to_version(self, version: Version) -> Version:
        known = find_hash_indexes(version.arrays["items.hashes"], self.hashes).astype(np.int32)
        for scenario, (lists, *rows) in self.scenarios.items():
            anchors, targets = ((indptr, known[items]) for indptr, items in rows)
            lists = np.where(lists < 0, -1, known[lists])
            version = version.with_updates(build_sample_arrays(scenario, lists, anchors, targets))
        return version
