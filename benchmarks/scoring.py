"""The time to score 200 candidates on one core: ATRank, and the ranker without sequence scores.

python -m benchmarks.scoring HOME        (trained with --set sequences=on)
"""

import sys
import timeit
from pathlib import Path

import numpy as np

from benchmarks.measure import print_header, print_row
from mgat.domain.options import Query
from mgat.recommendation.live import LiveState, open_state
from mgat.recommendation.query import resolve_query
from mgat.recommendation.sources.candidates import generate_candidates
from mgat.recommendation.sources.ranker import collect_features
from mgat.recommendation.users.histories import Users
from mgat.storage import registry
from tests.support.shops import load_live_state, open_test_store

USERS = 256


def main(home: str) -> None:
    store = open_test_store(Path(home))
    shop = load_live_state(store)
    plain = open_state(store, registry.load_last_good(store).without_sources(["atrank", "gru"]))
    best_sellers = shop.recommender.sources["popular"].get_best_sellers(shop.manifest.target)
    items = tuple(map(shop.catalogue.get_item_id, best_sellers.items[0, :200]))
    query = resolve_query(Query(candidates=items), shop.manifest)
    print_header(
        "Users a batch", "ATRank, ms a user", "Ranker: features and scores", "Scores alone"
    )
    for batch_size in (1, 32):
        batches = [
            Users.from_indexes(range(start, start + batch_size), [[]] * batch_size)
            for start in range(0, USERS, batch_size)
        ]
        seconds = np.sum([time_batch(shop, plain, users, query) for users in batches], axis=0)
        print_row(batch_size, *(f"{1000 * duration / USERS:.3f}" for duration in seconds))


def time_batch(shop: LiveState, plain: LiveState, users: Users, query: Query) -> list[float]:
    context, eligibility = shop.recommender.prepare_retrieval(users, query)
    candidates, scorer = (
        generate_candidates(context, eligibility),
        context.sources["ranker"].scorers["next"],
    )
    features_by_name = collect_features(context, candidates)
    columns = np.array([features_by_name[name] for name in scorer.feature_names], np.float32)
    steps = (
        lambda: list(context.sources["atrank"].compute_features(context, candidates)),
        lambda: collect_features(plain.recommender.prepare_retrieval(users, query)[0], candidates),
        lambda: scorer.predict(columns),
    )
    atrank, building, scoring = (min(timeit.repeat(step, number=1, repeat=3)) for step in steps)
    return [atrank, building + scoring, scoring]


if __name__ == "__main__":
    main(sys.argv[1])
