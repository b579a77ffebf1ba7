"""Approximate against exact search, on MGAT trained on a synthetic log with a million items."""

import time
from dataclasses import replace
from pathlib import Path

import faiss
import numpy as np

from benchmarks.importing import write_large_shop
from benchmarks.measure import measure_mgat, print_header, print_row
from mgat.domain.filters import Filter
from mgat.domain.options import Query
from mgat.recommendation.query import resolve_query
from mgat.recommendation.recommender import Recommender
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.histories import Users
from mgat.storage import registry
from tests.support.shops import load_live_state, open_test_store

ROWS, ITEMS, USERS = 10_000_000, 1_100_000, 512
_TOP_100_QUERY, _SIMILAR_QUERY = (
    Query(model="mgat", k=100),
    Query(kind="similar", scenario="similar"),
)
CASES = {
    "k=100, one user": (1, _TOP_100_QUERY),
    "k=100, batches of 32": (32, _TOP_100_QUERY),
    "k=100, batches of 32, `max_price=20`": (
        32,
        replace(_TOP_100_QUERY, filter=Filter(max_price=20)),
    ),
    "`similar`, k=10, one item": (1, _SIMILAR_QUERY),
}


def main(home: Path) -> None:
    home.mkdir(parents=True)
    write_large_shop(file := home / "events.csv", ROWS, ITEMS)
    measure_mgat(home, "import", file)
    file.unlink()
    print(f"\n`mgat train --model mgat`: {measure_mgat(home, 'train', '--model', 'mgat')}")
    compare_search(home)


def compare_search(home: Path) -> None:
    """Time exact and approximate lists through the serving code, on one core."""
    faiss.omp_set_num_threads(1)
    store = open_test_store(home)
    shop, version = load_live_state(store), registry.load_last_good(store)
    print("Items:", version.arrays["mgat.items"].shape, registry.read_report(store)["index"])
    vectors = {
        name: array for name, array in version.get_arrays("mgat").items() if "ivf." not in name
    }
    exact = Recommender(Snapshot(version.with_source("mgat", vectors)), shop.catalogue)
    print_header("Case", "Exact, ms a user", "Approximate", "Faster", "Recall", "Full lists")
    for case, (batch_size, request_query) in CASES.items():
        query = resolve_query(request_query, shop.manifest)
        (exact_ms, expected), (approximate_ms, actual) = (
            time_lists(recommender, query, batch_size) for recommender in (exact, shop.recommender)
        )
        recall = np.mean([np.isin(*pair).mean() for pair in zip(expected, actual, strict=True)])
        full_fraction = (actual >= 0).all(axis=1).mean()
        print_row(
            case,
            f"{exact_ms:.2f}",
            f"{approximate_ms:.2f}",
            f"{exact_ms / approximate_ms:.1f}x",
            f"{recall:.3f}",
            f"{full_fraction:.0%}",
        )


def time_lists(recommender: Recommender, query: Query, batch_size: int) -> tuple[float, np.ndarray]:
    batches = [
        Users.from_indexes(range(start, start + batch_size), [[]] * batch_size)
        for start in range(0, USERS, batch_size)
    ]
    if query.scenario == "similar":
        batches = [Users.from_indexes([-1], [[]], [[item]]) for item in range(USERS)]
    recommender.recommend(batches[0], query)
    started = time.perf_counter()
    items = np.vstack([recommender.recommend(users, query).items for users in batches])
    return 1000 * (time.perf_counter() - started) / USERS, items
