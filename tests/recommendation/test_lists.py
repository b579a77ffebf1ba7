"""Lists against brute force, and regression tests for bugs known from other systems."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgat.domain.options import Query
from mgat.recommendation.lists import CO_VISITED, Eligibility, list_reason_names
from mgat.recommendation.query import resolve_query
from mgat.recommendation.search.index import VectorIndex
from mgat.recommendation.search.scan import ExactScanner
from mgat.recommendation.sources.batch import Batch
from mgat.recommendation.users.edges import compute_edge_weights
from mgat_trainer.synthetic.shop import END
from tests.support.shops import SHOP, get_interacted_items, get_recommended_ids, load_live_state

USERS = [str(number) for number in range(40)]
AVAILABLE = SHOP.items.filter("available")


@pytest.fixture(scope="module")
def shop(trained_store):
    return load_live_state(trained_store)


@pytest.mark.parametrize("behavior", ["view", "cart", "buy"])
def test_mgat_equals_brute_force_eq_13(shop, behavior):
    arrays, items = shop.snapshot.arrays, np.array(shop.snapshot.items.to_series())
    relation = np.diag(arrays["mgat.relations"][shop.manifest.positive.index(behavior)])
    for user, actual in zip(
        USERS, get_recommended_ids(shop, USERS, model="mgat", behavior=behavior, k=20), strict=True
    ):
        vector = arrays["mgat.users"][
            arrays["mgat.user_rows"][shop.snapshot.users.find_index(user)]
        ]
        order = items[np.argsort(-(vector @ relation @ arrays["mgat.items"].T))]
        eligible = set(AVAILABLE["item_id"]) - get_interacted_items(user, "buy")
        assert actual == [item for item in order if item in eligible][:20]


@given(
    seed=st.integers(0, 99),
    allowed_fraction=st.sampled_from([0, 0.001, 0.05, 0.3, 1]),
    n_hidden=st.sampled_from([0, 40, 5000]),
    depth=st.sampled_from([1, 10, 3000]),
)
def test_the_index_finds_the_best_eligible_items(seed, allowed_fraction, n_hidden, depth):
    random = np.random.default_rng(seed)
    vectors, queries = (random.standard_normal((n, 8), np.float32) for n in (8000, 3))
    allowed, scores = random.random(8000) < allowed_fraction, queries.astype(float) @ vectors.T
    hidden = np.argsort(-scores, axis=1)[:, :n_hidden].astype(np.int32)  # The worst case.
    eligibility = Eligibility(allowed, n_hidden * np.arange(4), hidden.ravel())
    index = VectorIndex(vectors, gpu=True)
    lists = index.search(queries, eligibility, depth)
    assert np.array_equal(
        index.search(queries, eligibility, depth).items, lists.items
    )  # In a copy.
    for row, items in enumerate(lists.items):
        eligible = np.setdiff1d(np.flatnonzero(allowed), hidden[row])
        assert np.isin(items[items >= 0], eligible).all()
        expected = np.sort(scores[row, eligible])[::-1][:depth]
        assert scores[row, items[items >= 0]] == pytest.approx(expected, abs=1e-4)


def test_lists_are_personalized_and_unknown_users_get_best_sellers(shop):
    assert len({tuple(item_ids) for item_ids in get_recommended_ids(shop, USERS)}) == len(USERS)
    buyers = (
        SHOP.events.filter(behavior="buy").group_by("item_id").agg(n=pl.col("user_id").n_unique())
    )
    counts = dict(buyers.join(AVAILABLE, "item_id").select("item_id", "n").iter_rows())
    assert [counts[item] for item in get_recommended_ids(shop, ["nobody"])[0]] == sorted(
        counts.values()
    )[:-11:-1]


def test_every_reason_is_true_and_scores_descend(shop):
    query = resolve_query(Query(model="ranker", k=400, exclude=("none",)), shop.manifest)
    lists = shop.recommender.recommend(shop.load_users(USERS), query)
    names, seen = list_reason_names(shop.manifest.behaviors), set()
    assert (np.diff(lists.scores) <= 0).all()
    for user, items, reasons in zip(USERS, lists.items, lists.reasons, strict=True):
        for item, reason in zip(
            map(shop.catalogue.get_item_id, items), (names[r] for r in reasons), strict=True
        ):
            seen.add(reason)
            if reason.startswith("history:"):
                assert item in get_interacted_items(user, reason.removeprefix("history:"))
    assert seen >= {"history:view", "history:cart", "history:buy", "co_visited", "similar_taste"}


def test_a_co_visited_item_shares_a_user_with_the_history(shop):
    """The sessions view the rarest items, with which many others share no user."""
    baskets = SHOP.events.group_by("item_id").agg(pl.col("user_id").unique())
    users_by_item = {item: set(users) for item, users in baskets.iter_rows()}
    rarest = sorted(users_by_item, key=lambda item: (len(users_by_item[item]), item))[:20]
    users = shop.load_users(
        [None] * 20, [[shop.encode_event(item, "view", END)] for item in rarest]
    )
    lists = shop.recommender.recommend(
        users, resolve_query(Query(model="ranker", k=400), shop.manifest)
    )
    has_common_user = np.array(
        [
            [
                bool(users_by_item[seen] & users_by_item[shop.catalogue.get_item_id(item)])
                for item in row
            ]
            for seen, row in zip(rarest, lists.items, strict=True)
        ]
    )
    is_co_visited = lists.reasons == CO_VISITED
    assert is_co_visited.sum() > 200
    assert has_common_user[is_co_visited].all()
    assert has_common_user[~is_co_visited].mean() < 0.8


def test_diversity_spreads_the_categories(shop):
    category = dict(SHOP.items.select("item_id", "category").iter_rows())
    plain, diverse = (
        np.mean(
            [
                len({category[item] for item in item_ids})
                for item_ids in get_recommended_ids(shop, USERS, diversity=d)
            ]
        )
        for d in (0, 1)
    )
    assert plain < 6
    assert diverse == 10


def test_folding_in_solves_eq_14(shop):
    embeddings = shop.recommender.sources["mgat"].embeddings
    batch = Batch(shop.snapshot, shop.load_users(USERS))
    base = np.linalg.inv(embeddings.whitener.astype(float) @ embeddings.whitener)
    for row, folded in enumerate(embeddings.fold_in(batch.history)):
        span = slice(*batch.history.indptr[row : row + 2])
        entries, kinds = np.nonzero(batch.history.counts[span, : len(embeddings.relations)])
        z = embeddings.items[batch.history.items[span][entries]] * embeddings.relations[kinds]
        w = compute_edge_weights(batch.history, embeddings.decay.item())[span][entries, kinds]
        pull = embeddings.pull[kinds]
        c = 1 - embeddings.curvature[kinds] / pull
        exact = np.linalg.solve(base + (z.T * pull * (w - c)) @ z, (pull * w * w) @ z)
        assert np.linalg.norm(folded - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize("in_bytes", [False, True])
@given(
    seed=st.integers(0, 99),
    dim=st.sampled_from([1, 7, 128]),
    k=st.sampled_from([1, 30, 400]),
    spread=st.sampled_from([0, 3]),
    common_offset=st.sampled_from([0, 100]),
)
def test_a_scan_loses_nothing_to_rounding(in_bytes, seed, dim, k, spread, common_offset):
    """With a large common part, items differ by less than one step of the rounding."""
    random = np.random.default_rng(seed)
    vectors, queries = (
        (
            (random.standard_normal((n, dim)) + common_offset) * random.lognormal(0, spread, (n, 1))
        ).astype("f")
        for n in (333, 20)
    )
    vectors[0] = 0
    scores, allowed = queries.astype(float) @ vectors.T, random.random(333) < 0.9
    hidden = np.argsort(-scores)[:, [0, 2]].astype(np.int32)
    eligibility = Eligibility(allowed, np.arange(21) * 2, hidden.ravel())
    results = ExactScanner(vectors, np.linalg.norm(vectors, axis=1), quantize=in_bytes).search(
        queries, eligibility, k
    )
    for row, excluded, labels in zip(scores, hidden, results, strict=True):
        eligible = np.setdiff1d(np.flatnonzero(allowed), excluded)
        assert len(np.intersect1d(labels, eligible)) == min(k, len(eligible))
        assert row[labels[labels >= 0]] == pytest.approx(
            np.sort(row[eligible])[::-1][:k], abs=1e-5 * np.abs(row).max()
        )


def test_a_large_batch_gets_the_lists_of_single_queries():
    random = np.random.default_rng(0)
    vectors, queries = (random.standard_normal((n, 32), np.float32) for n in (20_000, 300))
    index, allowed = VectorIndex(vectors), random.random(20_000) < 0.8

    def search_top_items(batch):
        nothing_hidden = np.zeros(len(batch) + 1, int), np.zeros(0, np.int32)
        return index.search(batch, Eligibility(allowed, *nothing_hidden), 20).items

    expected = np.vstack([search_top_items(query[None]) for query in queries])
    assert "_scanner" not in vars(index)
    assert np.array_equal(search_top_items(queries), expected)
    assert "_scanner" in vars(index)
