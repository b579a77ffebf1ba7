"""End-to-end training: typical, small and unusual logs, the gate, warm starts."""

from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from mgat import clock
from mgat.clock import DAY
from mgat.domain.ids import hash_ids
from mgat.errors import MgatError
from mgat.storage import registry
from mgat.storage.log_writer import delete_user
from mgat_trainer import memory, pipeline, warm_start
from mgat_trainer.evaluation.conclusion import build_conclusion, describe_scenarios
from mgat_trainer.evaluation.rescoring import score_on_newer_events
from mgat_trainer.progress import Progress
from mgat_trainer.run import run_training
from mgat_trainer.sources.coordinate_search import MIN_GAIN
from mgat_trainer.synthetic.shop import END
from tests.support.shops import (
    MGAT_TRAINING,
    SHOP,
    get_interacted_items,
    get_recommended_ids,
    import_frames,
    load_live_state,
    open_test_store,
    read_stored_events,
)
from tests.support.training import train_store

EARLY, LATE = (
    SHOP.events.filter((pl.col("timestamp") < END - 7 * DAY) == side) for side in (True, False)
)


def build_event_frame(*rows):
    return pl.DataFrame(rows, ["user_id", "item_id", "behavior"], orient="row")


def test_the_pipeline_beats_every_baseline_on_the_synthetic_shop(trained_store):
    report = registry.read_report(trained_store)
    assert (report["model"], report["verdict"]["outcome"]) == ("ranker", "passed")
    assert set(report["slices"]) == {
        "discovery",
        "live",
        "seen_before",
        "short_history",
        "long_history",
        "together",
        "similar",
    }
    ndcg = {
        name: metrics["ndcg@50"] for name, metrics in report["slices"]["live"]["models"].items()
    }
    assert all(ndcg["ranker"] > ndcg[name] for name in ("history", "popular", "als", "knn", "mgat"))
    assert ndcg["mgat"] > 1.5 * ndcg["popular"]


def test_the_search_tries_settings_and_keeps_the_best(tmp_path):
    store = open_test_store(tmp_path, train={"model": "mgat"})
    import_frames(store, SHOP.events)
    training = train_store(store).report["training"]
    assert len(training["search"]) >= 5
    chosen, scores = (
        training["hyperparameters"],
        [trial.pop("validation") for trial in training["search"]],
    )
    # A trial displaces the best so far only by more than noise.
    assert (
        scores[training["search"].index(chosen)] * MIN_GAIN >= max(scores) > MIN_GAIN * min(scores)
    )


@pytest.mark.parametrize(
    "events",
    [
        build_event_frame(("u", "a", "buy")),
        build_event_frame(
            ("u", "a", "view"), ("u", "b", "buy"), ("u", "c", "buy"), ("u", "d", "cart")
        ),
        build_event_frame(*((str(user), "a", "buy") for user in range(50))),
        build_event_frame(("u", "a", "buy"), ("v", "b", "view"), ("w", "c", "remove_from_cart")),
        SHOP.events.head(400),
        SHOP.events.head(4000).with_columns(timestamp=END),
    ],
    ids=["one event", "one user", "one item", "disjoint users", "one morning", "one instant"],
)
def test_small_log_gets_full_lists(store, events):
    import_frames(store, events)
    run = train_store(store)
    assert run.promoted
    assert set(get_recommended_ids(load_live_state(store), ["nobody"], k=1000)[0]) == set(
        events["item_id"]
    )


def test_a_log_without_purchases_trains_for_its_strongest_behaviour(tmp_path):
    store = open_test_store(tmp_path)
    with pytest.raises(MgatError, match="mgat import"):
        train_store(store)
    import_frames(store, SHOP.events.head(3000).filter(pl.col("behavior") != "buy"))
    report = train_store(store).report
    assert (report["target"], report["target_is_a_fallback"]) == ("cart", True)
    with pytest.raises(MgatError, match=r"no share events.*target=cart"):
        train_store(open_test_store(tmp_path, target="share"))


def test_bot_does_not_degrade_the_lists(trained_store, store):
    random, n = np.random.default_rng(0), 300_000
    bot = pl.DataFrame(
        {
            "item_id": random.integers(500, size=n).astype(str),
            "timestamp": END - random.integers(50 * DAY, size=n),
        }
    )
    import_frames(
        store,
        pl.concat(
            [SHOP.events, bot.with_columns(user_id=pl.lit("bot"), behavior=pl.lit("view"))],
            how="diagonal",
        ),
        SHOP.items,
    )
    assert (
        train_store(store).report["metrics"]["ndcg@50"]
        > 0.9 * registry.read_report(trained_store)["metrics"]["ndcg@50"]
    )
    assert len(get_recommended_ids(load_live_state(store), ["bot"])[0]) == 10


def test_repeat_purchases_are_recommended_and_a_declared_behavior_is_learned(tmp_path):
    again = SHOP.events.filter(behavior="buy").with_columns(pl.col("timestamp") - 5 * DAY)
    shares = SHOP.events.filter(behavior="cart").with_columns(behavior=pl.lit("share"))
    store = open_test_store(tmp_path, train=MGAT_TRAINING)
    import_frames(store, pl.concat([SHOP.events, again, shares]))
    report = train_store(store).report
    assert (report["hide_purchased"], report["data"]["ignored"]) == (False, {"share": len(shares)})
    assert get_interacted_items("7", "buy") <= set(
        get_recommended_ids(load_live_state(store), ["7"], k=1000)[0]
    )
    store = open_test_store(tmp_path, train=MGAT_TRAINING, positive=["share"], hide_purchased=True)
    assert train_store(store).report["training"]["behaviors"] == ["share", "buy"]
    assert not get_interacted_items("7", "buy") & set(
        get_recommended_ids(load_live_state(store), ["7"], behavior="share", k=1000)[0]
    )


def test_users_left_out_of_the_fit_are_folded_in(trained_store, tmp_path):
    store = open_test_store(tmp_path, train=MGAT_TRAINING | {"max_users": 1200})
    import_frames(store, SHOP.events)
    full_fit_ndcg = registry.read_report(trained_store)["models"]["mgat"]["ndcg@50"]
    assert train_store(store).report["metrics"]["ndcg@50"] > 0.85 * full_fit_ndcg
    assert len(load_live_state(store).snapshot.arrays["mgat.users"]) == 1200


def test_a_warm_start_matches_a_cold_one_and_drops_deleted_users(trained_store, store):
    import_frames(store, EARLY, SHOP.items)
    first = train_store(store)
    with pytest.raises(MgatError, match="No new buy"):
        score_on_newer_events(store, first.version)
    import_frames(store, LATE)
    later = score_on_newer_events(store, first.version)["slices"]["live"]["models"]
    assert later["ranker"]["ndcg@10"] > 2 * later["popular"]["ndcg@10"]
    delete_user(store, "7")
    run = train_store(store, "gated", may_warm=True)
    assert (run.report["training"]["start"], run.promoted) == ("warm", True)
    assert run.report["jobs"]["discovery"]["specialist"] == "covisits"
    assert (
        run.report["metrics"]["ndcg@50"]
        > 0.93 * registry.read_report(trained_store)["metrics"]["ndcg@50"]
    )
    arrays = registry.load_version(store, run.version).arrays
    assert not any(
        np.isin(hash_ids(["7"]), arrays[name])
        for name in ("users.hashes", "warm.final.mgat.user_hashes")
    )
    other = open_test_store(store.settings.home, train=MGAT_TRAINING)
    assert "settings" in train_store(other, may_warm=True).report["training"]["start"]


def test_enough_new_events_become_the_test_split_and_one_stage_is_fitted(tmp_path, monkeypatch):
    store, progress = open_test_store(tmp_path, train=MGAT_TRAINING), Progress(quiet=True)
    import_frames(store, EARLY)
    first = train_store(store)
    import_frames(store, LATE)
    delete_user(store, "7")
    monkeypatch.setattr(warm_start, "TARGET_EVENT_COUNT", 100)
    monkeypatch.setattr(pipeline, "prepare_stage", stages := Mock(wraps=pipeline.prepare_stage))
    run = run_training(store, "gated", progress, allow_warm_start=True)
    assert (run.promoted, stages.call_count) == (True, 1)
    rescored = score_on_newer_events(store, first.version)
    assert run.report["metrics"] == rescored["metrics"]
    assert run.report["split"]["test_from"] == rescored["split"]["test_from"]
    arrays = registry.load_version(store, run.version).arrays
    assert len(arrays["events.times"]) == len(read_stored_events(store))
    assert hash_ids(["7"]) not in arrays["warm.final.mgat.user_hashes"]
    assert len(np.unique(arrays["covisits.until"])) == 2  # Reused and recomputed rows.
    # A broken feed is held all the same.
    later = LATE.filter(behavior="buy").with_columns(pl.col("timestamp") + 7 * DAY)
    import_frames(store, later)
    assert "all but stopped" in train_store(store, "gated", may_warm=True).verdict.reason


@pytest.mark.parametrize(
    ("free_bytes", "message", "stages"),
    [(0, "events needs", []), (25_000_000, "500 items needs", ["Reading events"])],
)
def test_a_log_that_cannot_fit_is_refused_at_the_start(
    trained_store, monkeypatch, free_bytes, message, stages
):
    monkeypatch.setattr(memory, "_get_available_bytes", lambda: memory.BASE_BYTES + free_bytes)
    store, progress = (
        open_test_store(trained_store.settings.home, train={"dim": 512}),
        Progress(quiet=True),
    )
    with pytest.raises(MgatError, match=message):
        run_training(store, "never", progress, allow_warm_start=False)
    assert list(progress.seconds) == stages


def test_a_log_too_large_for_memory_is_trained_on_its_latest_events(tmp_path, monkeypatch):
    store = open_test_store(tmp_path, train=MGAT_TRAINING)
    import_frames(store, SHOP.events)
    monkeypatch.setattr(
        memory,
        "_get_available_bytes",
        lambda: memory.BASE_BYTES + 51_000 * memory.TOTAL_BYTES_PER_EVENT,
    )
    data = train_store(store).report["data"]
    assert data["left_out"] == pytest.approx(len(SHOP.events) - 51_000, abs=100)
    assert data["window_from"] == clock.format_iso(SHOP.events["timestamp"][data["left_out"]])


def test_constant_timestamps_equal_missing_timestamps(tmp_path):
    untimed, results = SHOP.events.head(6000).drop("timestamp").unique(), []
    for name, events in {"none": untimed, "one": untimed.with_columns(timestamp=END)}.items():
        store = open_test_store(tmp_path / name, train=MGAT_TRAINING)
        import_frames(store, events)
        report = train_store(store).report
        results.append((report["requests"], report["models"]["history"]["ndcg@10"]))
    assert results[0] == results[1] > (50, 0)


def test_conclusion_states_the_lift_and_its_significance():
    def build_scenario_result(value, low, high):
        lift = {"value": value, "low": low, "high": high}
        return {"requests": 9, "model": "ranker", "specialist": "popular", "lift": lift}

    scenarios = {
        "cart": build_scenario_result(-0.2, -0.3, -0.1),
        "live": build_scenario_result(0.1, -0.02, 0.2),
        "new": build_scenario_result(1, 0.5, 2),
    }
    assert build_conclusion(describe_scenarios(scenarios, "cart"), "cart") == [
        "For the next cart, `ranker` ranks 10% better than the best simple rule (best sellers), which is within noise (NDCG@10; 95% interval -2% to +20%).",
        "Beyond noise, it is better than the best simple rule for: items without events.",
        "Beyond noise, it is worse than the best simple rule for: the rest of a cart.",
    ]
