"""Exact search of a home's trained vectors on one core: the scan beside FAISS.

python -m benchmarks.searching HOME...
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import faiss
import numpy as np

from benchmarks.measure import print_header, print_row
from mgat.recommendation.lists import Eligibility
from mgat.recommendation.search.embeddings import build_query_vectors
from mgat.recommendation.search.scan import ExactScanner
from mgat.storage import registry
from tests.support.shops import open_test_store

USERS = 1024
CASES = {"One user, 60 items": (1, 60), "Batches of 32, 60": (32, 60), "Of 1,024, 18": (1024, 18)}
"""Batch size and k of the ranker's candidate generation, and of an export."""


def time_search(
    search: Callable[[np.ndarray, int], object], queries: np.ndarray, size: int, k: int
) -> float:
    """Return the microseconds per user in the fastest of three passes."""
    passes, queries = [], queries[: 16 * size]
    for _ in range(3):
        started = time.perf_counter()
        for start in range(0, len(queries), size):
            search(queries[start : start + size], k)
        passes.append(time.perf_counter() - started)
    return 1e6 * min(passes) / len(queries)


def compare_searches(home: Path) -> None:
    arrays = registry.load_last_good(open_test_store(home)).get_arrays("mgat")
    items = arrays["items"]
    queries = build_query_vectors(arrays["users"][:USERS], arrays["relations"][-1])
    norms, allowed = np.linalg.norm(items, axis=1), np.ones(len(items), bool)

    def search_with_scan(scan: ExactScanner, batch: np.ndarray, k: int) -> object:
        no_exclusions = np.zeros(len(batch) + 1, np.int64), np.zeros(0, np.int32)
        return scan.search(batch, Eligibility(allowed, *no_exclusions), k)

    def search_with_faiss(batch: np.ndarray, k: int) -> object:
        return faiss.knn(batch, items, k, faiss.METRIC_INNER_PRODUCT)

    scans = (
        partial(search_with_scan, ExactScanner(items, norms, quantize=in_bytes))
        for in_bytes in (False, True)
    )
    searches = search_with_faiss, *scans
    cells = [
        "; ".join(f"{time_search(search, queries, *case):,.0f}" for search in searches)
        for case in CASES.values()
    ]
    print_row(home.name, "{:,} x {}".format(*items.shape), *cells)


if __name__ == "__main__":
    faiss.omp_set_num_threads(1)
    # FAISS's matrix product pays from a handful of queries on. Its default waits for a thousand.
    faiss.cvar.distance_compute_blas_threshold = 512
    print_header("Microseconds a user: FAISS; the scan in floats; in bytes", "Items", *CASES)
    for name in sys.argv[1:]:
        compare_searches(Path(name))
