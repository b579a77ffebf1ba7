"""The approximate index, with its minimum catalogue size lowered."""

import numpy as np
import polars as pl
import pytest

from mgat.domain.filters import Filter
from mgat.domain.options import Query
from mgat.recommendation.live import open_state
from mgat.recommendation.query import resolve_query
from mgat.storage import registry
from mgat_trainer.sources import ivf
from mgat_trainer.synthetic.shop import generate_synthetic_shop
from tests.support.shops import get_recommended_ids, import_frames, load_live_state, open_test_store
from tests.support.training import train_store

pytestmark = pytest.mark.slow

LARGE_SHOP = generate_synthetic_shop(n_users=3000, n_items=8000, n_views=120_000, seed=2)
USERS = [str(number) for number in range(200)]
TRAIN = {"model": "mgat", "search": False, "epochs": 24, "dim": 16}


@pytest.fixture(scope="module", autouse=True)
def _every_catalogue_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ivf, "MIN_ITEMS", 1)
        yield


@pytest.fixture(scope="module")
def ivf_store(tmp_path_factory):
    store = open_test_store(tmp_path_factory.mktemp("wide"), train=TRAIN)
    import_frames(store, LARGE_SHOP.events, LARGE_SHOP.items)
    train_store(store)
    return store


def load_version_without_ivf(store):
    version = registry.load_last_good(store)
    exact = {
        name: array for name, array in version.get_arrays("mgat").items() if "ivf." not in name
    }
    return version.with_source("mgat", exact)


@pytest.mark.parametrize("max_price", [None, 20, 8])
def test_lists_are_full_eligible_and_have_the_reported_recall(ivf_store, max_price):
    index_report = registry.read_report(ivf_store)["index"]
    assert (index_report["kind"], index_report["recall@100"] >= 0.98) == ("approximate", True)
    query = {"model": "mgat", "k": 100, "filter": Filter(max_price=max_price)}
    actual = get_recommended_ids(load_live_state(ivf_store), USERS, **query)
    exact = get_recommended_ids(
        open_state(ivf_store, load_version_without_ivf(ivf_store)), USERS, **query
    )
    passing = set(
        LARGE_SHOP.items.filter("available", pl.col("price") <= (max_price or np.inf))["item_id"]
    )
    assert all(len(set(item_ids) & passing) == 100 for item_ids in actual)
    recall = np.mean([len(set(a) & set(b)) / 100 for a, b in zip(actual, exact, strict=True)])
    assert recall > 0.97
    if max_price is None:
        assert recall < 1  # The index is in use.
        assert recall == pytest.approx(index_report["recall@100"], abs=0.01)


def test_pages_agree_past_the_index_and_in_any_batch(ivf_store):
    shop, users = load_live_state(ivf_store), [*USERS[:20], "nobody"]
    full_lists = get_recommended_ids(shop, users, model="mgat", k=400)
    for user, expected in zip(users, full_lists, strict=True):
        pages = [
            get_recommended_ids(shop, [user], model="mgat", k=50, offset=offset)[0]
            for offset in range(0, 400, 50)
        ]
        assert [item for page in pages for item in page] == expected
        assert len(set(expected)) == 400


def test_similar_items_use_a_separate_index(ivf_store, monkeypatch):
    def get_similar_items(shop, **query):
        users = shop.load_users([None] * 100, anchors=[[item] for item in range(100)])
        resolved_query = resolve_query(
            Query(kind="similar", scenario="similar", **query), shop.manifest
        )
        return shop.recommender.recommend(users, resolved_query).items

    index_report, shop = (
        registry.read_report(ivf_store)["index"]["similar"],
        load_live_state(ivf_store),
    )
    exact, deep = (
        get_similar_items(open_state(ivf_store, load_version_without_ivf(ivf_store)), k=100),
        get_similar_items(shop, k=400),
    )
    assert (deep >= 0).all()
    monkeypatch.delattr("mgat.recommendation.search.cosines.score_pairs")
    actual = get_similar_items(shop, k=100)
    assert np.array_equal(actual, deep[:, :100])
    recall = np.mean([np.isin(*pair).mean() for pair in zip(exact, actual, strict=True)])
    assert 0.97 < recall == pytest.approx(index_report["recall@100"], abs=0.01)


def test_index_with_low_recall_is_rejected(ivf_store, monkeypatch):
    monkeypatch.setattr(ivf, "TUNED_RECALL", 0.5)
    arrays, index_report = ivf.fit_ivf(load_version_without_ivf(ivf_store), 0)
    assert not arrays
    assert (index_report["kind"], index_report["rejected"]["recall@100"] < 0.98) == ("exact", True)


def test_a_setting_keeps_search_exact(ivf_store):
    store = open_test_store(ivf_store.settings.home, train=TRAIN | {"exact_search": True})
    run = train_store(store, "never")
    assert run.report["index"] == {"kind": "exact"}
    assert not registry.load_version(store, run.version).get_arrays("mgat.ivf")
