"""What MGAT has beyond the paper: recency and counts on its edges, and items' text."""

import numpy as np
import polars as pl
import pytest

from mgat.clock import DAY
from mgat.domain.options import Query
from mgat.recommendation.query import resolve_query
from mgat.recommendation.users.edges import compute_edge_weights
from mgat.recommendation.users.histories import Events
from mgat.recommendation.users.profiles import build_profiles
from mgat.storage.catalogue import put_items
from mgat_trainer.synthetic.shop import END
from tests.support.shops import get_recommended_ids, import_frames, load_live_state, open_test_store
from tests.support.training import train_store

THEMES = ["garden spade", "coffee grinder", "violin string", "puppy collar", "sailing rope"]
COLOURS = ["red", "green", "blue", "black", "white", "yellow", "brown", "violet"]


def test_edge_weights_match_a_worked_example():
    """Item 0 is bought twice, 1 and 2 in one order, and 3 last."""
    days = [(0, 1), (0, 2), (1, 3), (2, 3), (3, 9)]
    events = Events.from_rows([[(item, 0, day * DAY) for item, day in days], [(0, 0, DAY)]])
    profiles = build_profiles(events, ["buy"], 1, np.arange(4, dtype=np.int32))
    assert profiles.items.tolist() == [3, 1, 2, 0, 0]
    assert compute_edge_weights(profiles, 1.0)[:, 0] ** 2 == pytest.approx(
        [1, 1 / 2, 1 / 2, 2 / 3, 1]
    )
    assert compute_edge_weights(profiles, None)[:, 0].tolist() == [1] * 5


def build_catalogue(colours):
    rows = [
        (f"{n}-{colour}", f"{colour} {theme}")
        for n, theme in enumerate(THEMES)
        for colour in colours
    ]
    return pl.DataFrame(rows, ["item_id", "title"], orient="row")


def train_themed_store(home, **train):
    """Train on users with one theme each, and on `turned`, who switched from theme 0 to 1."""
    random = np.random.default_rng(0)
    baskets = {
        str(user): [f"{user % 5}-{colour}" for colour in random.choice(COLOURS, 4, replace=False)]
        for user in range(300)
    }
    baskets["turned"] = ["0-red", "0-green", "0-blue", "1-red", "1-green"]
    rows = [
        (user, item, "buy", END + (day - 9) * DAY)
        for user, items in baskets.items()
        for day, item in enumerate(items)
    ]
    events = pl.DataFrame(rows, ["user_id", "item_id", "behavior", "timestamp"], orient="row")
    store = open_test_store(home, train={"model": "mgat", "search": False, "dim": 6} | train)
    import_frames(store, events, build_catalogue(COLOURS))
    train_store(store)
    return store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return train_themed_store(tmp_path_factory.mktemp("themes"))


def test_recent_items_dominate_unless_edges_are_unweighted(store, tmp_path):
    unweighted_store = train_themed_store(tmp_path, edge_weights=False)
    top_items = [
        get_recommended_ids(load_live_state(variant), ["turned"], model="mgat", k=1)[0][0]
        for variant in (store, unweighted_store)
    ]
    assert [item[0] for item in top_items] == ["1", "0"]


def test_an_item_put_after_training_is_found_and_can_be_folded_in(store):
    put_items(store, build_catalogue(["orange", "purple"]).to_dicts())
    shop = load_live_state(store)
    for theme, item_ids in enumerate(get_recommended_ids(shop, list("01234"), model="mgat", k=6)):
        assert {f"{theme}-orange", f"{theme}-purple"} <= set(item_ids)

    visitor = shop.load_users([None], [[shop.encode_event("3-orange", "buy", END)]])
    lists = shop.recommender.recommend(
        visitor, resolve_query(Query(model="mgat", k=9), shop.manifest)
    )
    item_ids = {shop.catalogue.get_item_id(item) for item in lists.items[0]}
    assert item_ids == {f"3-{colour}" for colour in [*COLOURS, "purple"]}


def test_the_papers_preset_has_plain_edges_and_no_text(tmp_path):
    shop = load_live_state(train_themed_store(tmp_path, preset="paper", epochs=2))
    arrays = shop.snapshot.arrays
    assert "mgat.decay" not in arrays
    assert len(arrays["warm.final.mgat.text_hashes"]) == 0
