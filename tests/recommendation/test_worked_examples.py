"""Co-visits, features and the ranker's loss, on small worked examples."""

import numpy as np
import polars as pl
import pytest

from mgat.clock import HOUR, MINUTE
from mgat.domain.options import Query
from mgat.recommendation.live import open_state
from mgat.recommendation.query import resolve_query
from mgat.recommendation.sources.candidates import generate_candidates
from mgat.storage.event_log import read_snapshot
from mgat_trainer.options import TrainOptions
from mgat_trainer.progress import Progress
from mgat_trainer.ranker.softmax import Softmax
from mgat_trainer.setup import build_setup
from mgat_trainer.stages import fit_sources, prepare_stage
from mgat_trainer.synthetic.shop import END
from tests.support.shops import import_frames, open_test_store

EVENTS = [
    ("ann", "tea", "view", END - 5 * HOUR),
    ("ann", "tea", "buy", END - 4 * HOUR),
    ("ann", "cup", "buy", END - 4 * HOUR + 30 * MINUTE),
    ("ann", "pot", "view", END),
    ("bob", "tea", "buy", END - 3 * HOUR),
    ("bob", "cup", "view", END - 4 * HOUR),
    ("bob", "mat", "cart", END),
    ("cat", "tea", "view", END - 3 * HOUR),
]
ITEMS = {"item_id": ["tea", "cup", "pot", "mat"], "category": ["food", "ware", "ware", "ware"]}
PRICES = [np.e - 1, np.e**2 - 1, np.e**3 - 1, None]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    store = open_test_store(tmp_path_factory.mktemp("paper"))
    events = pl.DataFrame(EVENTS, ["user_id", "item_id", "behavior", "timestamp"], orient="row")
    import_frames(store, events, pl.DataFrame(ITEMS | {"price": PRICES}))
    setup = build_setup(read_snapshot(store), store.settings, TrainOptions(), Progress(quiet=True))
    data, version = prepare_stage(setup, setup.split.everything)
    sources = ["covisits", "trending", "transitions"]
    return open_state(store, fit_sources(setup, data, version, sources, {})[0])


def get_neighbors(shop, kind, item):
    arrays = shop.snapshot.version.get_arrays("covisits")
    index = arrays["kinds"].tolist().index(kind), shop.catalogue.find_index(item)
    pairs = zip(arrays["items"][index], arrays["scores"][index], strict=True)
    return {shop.catalogue.get_item_id(other): score for other, score in pairs if other >= 0}


def compute_feature(shop, user, source, name):
    """Return the feature `name` of `source` for tea, cup, pot and mat."""
    query = resolve_query(Query(candidates=tuple(ITEMS["item_id"])), shop.manifest)
    context, eligibility = shop.recommender.prepare_retrieval(shop.load_users([user]), query)
    return dict(
        context.sources[source].compute_features(context, generate_candidates(context, eligibility))
    )[name]


def test_covisits(shop):
    # Ann and Bob have three items each, so each counts 1 / sqrt(3 + 1). Tea has three users, the
    # cup two and the rest one; each count is shrunk by 3.
    expected = {"cup": 1 / 30**0.5, "pot": 0.5 / 24**0.5, "mat": 0.5 / 24**0.5}
    assert get_neighbors(shop, "any_any", "tea") == pytest.approx(expected)
    # Only Ann bought both, of her two purchases. Tea has two buyers, and the cup one.
    assert get_neighbors(shop, "target_target", "tea") == pytest.approx({"cup": 3**-0.5 / 20**0.5})
    assert get_neighbors(shop, "target_target", "pot") == {}
    # Ann's cup came half an hour after her tea, and Bob's an hour before, which counts double.
    assert get_neighbors(shop, "soon_after", "tea")["cup"] == pytest.approx(
        (1 / 2 + 1 / 5) / 30**0.5
    )


def test_covisit_scores_are_aggregated_over_the_history(shop):
    # Bob bought tea and carted the mat, which count 3 each, and viewed the cup, which counts 1.
    to_pot = [3 * 0.5 / 24**0.5, 1 * 0.5 / 20**0.5]
    assert compute_feature(shop, "bob", "covisits", "any_any")[2] == pytest.approx(sum(to_pot))
    assert compute_feature(shop, "bob", "covisits", "any_any_largest")[2] == pytest.approx(
        max(to_pot)
    )
    assert compute_feature(shop, "cat", "covisits", "any_any_relative") == pytest.approx(
        [0, 1, 0.5 * (30 / 24) ** 0.5, 0.5 * (30 / 24) ** 0.5]
    )


def test_next_and_previous_transition_features(shop):
    # Cat has only seen tea, which counts a third. Tea has four events, and 2 more shrink them.
    # Ann's and Bob's purchases of it are as fresh as 3 and 6 of the 8 events.
    ann, bob = ((1 + 2 * (count / 8) ** 3) / 3 / 3 for count in (3, 6))
    assert compute_feature(shop, "cat", "transitions", "next_latest") == pytest.approx(
        [0, ann / 6, 0, bob / 6]
    )
    assert compute_feature(shop, "cat", "transitions", "previous_latest") == pytest.approx(
        [0, bob / 6, 0, 0]
    )


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("history", "intent", [1.5, 1.5, 1, -1]),
        ("history", "history_rank", [1, 0, 2, 1e4]),
        ("history", "age", [4, 3.5, 1 / 30, 1e5]),
        ("history", "age_view", [5, 1e5, 1 / 30, 1e5]),
        ("history", "own_buy", [1, 1, 0, 0]),
        ("history", "user_view_open", [1] * 4),
        ("history", "user_view_converts", [1 / 3] * 4),
        ("attributes", "category_share", [1.5 / 4, 2.5 / 4, 2.5 / 4, 2.5 / 4]),
        ("attributes", "price", [1, 2, 3, -1]),
        ("attributes", "price_gap", [-1, 0, 1, 0]),
        # Three buyers over four items and the row for unknown ones.
        ("trending", "item_buy", [2 / 0.6, 1 / 0.6, 0, 0]),
        # Of 7 (user, item) pairs 3 were bought, so the prior is 5 users at a rate of 4 / 8.
        ("trending", "item_converts", [4.5 / 8 / 0.5, 3.5 / 7 / 0.5, 2.5 / 6 / 0.5, 2.5 / 6 / 0.5]),
    ],
)
def test_features(shop, source, name, expected):
    assert compute_feature(shop, "ann", source, name) == pytest.approx(expected, abs=1e-5)


def test_the_softmax_gradient():
    # In the first group a sampled negative has weight 2; the second has two positives.
    is_positive = np.array([1, 0, 0, 1, 1, 0], bool)
    log_weights = np.log([1, 2, 1, 1, 1, 1]).astype(np.float32)
    softmax = Softmax(np.array([3, 3]), is_positive, log_weights)
    scores = np.log([1, 1, 1, 1, 2, 1])
    gradient, curvature = (values.numpy() for values in softmax.compute_gradients(scores))
    w = 2**-0.5
    assert gradient == pytest.approx([-3 / 4, 1 / 2, 1 / 4, -w / 2, 0, w / 2], abs=1e-6)
    assert curvature == pytest.approx([3 / 16, 1 / 4, 3 / 16, 3 * w / 8, w / 2, 3 * w / 8])
    assert softmax.compute_loss(scores) == pytest.approx(np.log(4) + w * np.log(8))
