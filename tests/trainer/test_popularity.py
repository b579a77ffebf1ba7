"""The half-life of best sellers is chosen on validation, and all fallbacks use it."""

import numpy as np
import polars as pl
import pytest

from mgat.clock import DAY
from mgat.recommendation.live import open_state
from mgat.storage.event_log import read_snapshot
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.options import TrainOptions
from mgat_trainer.progress import Progress
from mgat_trainer.setup import build_setup
from mgat_trainer.sources.base import SourceFit
from mgat_trainer.stages import fit_sources, prepare_stage
from mgat_trainer.synthetic.shop import END
from tests.support.shops import (
    MGAT_TRAINING,
    get_recommended_ids,
    import_frames,
    load_live_state,
    open_test_store,
)
from tests.support.training import train_store


def build_purchases(*, seasonal, event_count=4000):
    """100 synthetic days. If `seasonal`, the `new` items replace the `old` for the last 45."""
    random = np.random.default_rng(0)
    ages = random.integers(100 * DAY, size=event_count)
    demand = 1 / np.arange(1, 201)
    ranks = random.choice(200, event_count, p=demand / demand.sum())
    prefixes = np.where(seasonal & (ages < 45 * DAY), "new", "old")
    return pl.DataFrame(
        {
            "user_id": random.integers(1500, size=event_count).astype(str),
            "item_id": np.char.add(prefixes, ranks.astype(str)),
            "behavior": "buy",
            "timestamp": END - ages,
        }
    )


def prepare_setup(store, events):
    import_frames(store, events)
    return build_setup(read_snapshot(store), store.settings, TrainOptions(), Progress(quiet=True))


def choose_half_life(store, events):
    setup = prepare_setup(store, events)
    data, base = prepare_stage(setup, setup.split.validation.before)
    validation = Evaluation.from_stage(base, setup.contents, setup.split.validation)
    _, fits = fit_sources(setup, data, base, ["popular"], {}, validation)
    return fits["popular"].settings["half_life"]


def test_unknown_user_gets_current_best_sellers_after_cold_and_warm_runs(tmp_path):
    store = open_test_store(tmp_path, train=MGAT_TRAINING)
    import_frames(store, build_purchases(seasonal=True))
    cold = train_store(store).report["training"]
    cold_list = get_recommended_ids(load_live_state(store), ["unknown"])
    warm = train_store(store, may_warm=True).report["training"]
    assert warm["start"] == "warm"
    assert 0 < cold["popularity_half_life"] == warm["popularity_half_life"]
    assert cold_list[0][0] == "new0"
    assert all(item.startswith("new") for item in cold_list[0])
    for query in ({}, {"model": "history"}, {"model": "popular"}, {"scenario": "together"}):
        assert get_recommended_ids(load_live_state(store), ["unknown"], **query) == cold_list


@pytest.mark.parametrize(
    "events",
    [
        build_purchases(seasonal=False),
        build_purchases(seasonal=True, event_count=200),
        build_purchases(seasonal=True).drop("timestamp"),
        build_purchases(seasonal=True).with_columns(timestamp=pl.lit(END)),
    ],
    ids=["stationary demand", "few events", "no times", "one time for all"],
)
def test_all_time_counts_are_kept_without_evidence_of_a_gain(store, events):
    assert choose_half_life(store, events) is None


def test_half_life_ignores_the_test_split(store):
    """Demand changes only within the last 15 days, and the test split has the last 20."""
    is_latest = pl.col("timestamp") > END - 15 * DAY
    events = build_purchases(seasonal=False).with_columns(
        item_id=pl.when(is_latest).then("new-" + pl.col("item_id")).otherwise("item_id")
    )
    assert choose_half_life(store, events) is None


def test_scores_halve_with_each_half_life(store):
    """The four ages are 7/8, 5/8, 3/8 and 1/8, whatever the intervals between the times."""
    times = [None, END - 300 * DAY, END - DAY, END]
    events = pl.DataFrame(
        {"user_id": list("1234"), "item_id": list("aabc"), "behavior": "buy", "timestamp": times}
    )
    setup = prepare_setup(store, events)
    data, base = prepare_stage(setup, setup.split.everything)
    earlier = {"popular": SourceFit(settings={"half_life": 1 / 8})}
    shop = open_state(store, fit_sources(setup, data, base, ["popular"], earlier)[0])
    assert get_recommended_ids(shop, ["unknown"], model="popular") == [["c", "b", "a"]]
    scores = shop.recommender.sources["popular"].get_best_sellers("buy").scores[0]
    assert scores.tolist() == [2**-1, 2**-3, 2**-5 + 2**-7]
