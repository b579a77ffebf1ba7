"""Evaluation metrics are correct and free of data leakage."""

import ir_measures
import lightgbm
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgat.clock import DAY, UNTIMED
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.kernels.csr import build_indptr
from mgat.recommendation.sources.batch import Batch
from mgat.recommendation.state.snapshot import Snapshot
from mgat.storage.event_log import read_snapshot
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.evaluation.metrics import (
    compute_confidence_intervals,
    compute_lift,
    compute_request_metrics,
)
from mgat_trainer.model_selection import select_default_model, select_model
from mgat_trainer.options import read_options
from mgat_trainer.pipeline import fit_stage
from mgat_trainer.progress import Progress
from mgat_trainer.ranker.trees import to_forest
from mgat_trainer.setup import build_setup
from mgat_trainer.splitting.split import split_at, split_log
from mgat_trainer.stages import prepare_stage
from mgat_trainer.synthetic.shop import END
from tests.support.shops import (
    CPU_TRAINING,
    SHOP,
    get_recommended_ids,
    import_frames,
    load_live_state,
    open_test_store,
)
from tests.support.training import train_store

BUY = 3


@given(st.integers(0, 10_000))
def test_metrics_equal_trec_eval(seed):
    random = np.random.default_rng(seed)
    lists = np.array([random.permutation(150)[:100] for _ in range(20)], np.int32)
    lists[0, 3:] = -1
    targets = [random.permutation(150)[: random.integers(1, 15)] for _ in lists]
    metrics = compute_request_metrics(
        lists, build_indptr(list(map(len, targets))), np.concatenate(targets)
    )
    truth = {str(q): {str(item): 1 for item in items} for q, items in enumerate(targets)}
    run = {
        str(q): {str(item): -float(rank) for rank, item in enumerate(items) if item >= 0}
        for q, items in enumerate(lists)
    }
    measures = {"hr": ir_measures.Success, "ndcg": ir_measures.nDCG, "recall": ir_measures.R}
    for name, values in metrics.items():
        kind, k = name.split("@")
        measure = measures[kind] @ int(k)
        assert values.mean() == pytest.approx(
            ir_measures.calc_aggregate([measure], truth, run)[measure]
        )


def test_unknown_target_item_is_a_miss():
    assert compute_request_metrics(np.full((1, 100), -1), np.array([0, 1]), np.array([-1]))[
        "hr@100"
    ] == [0]


def test_intervals_match_the_normal_approximation_and_resample_users():
    hits = (np.arange(4000) % 5 == 0).astype(float)[:, None]
    margin = 1.96 * np.sqrt(0.2 * 0.8 / 4000)
    expected = pytest.approx([0.2 - margin, 0.2 + margin], abs=0.002)
    assert compute_confidence_intervals(hits, np.arange(4000)).ravel() == expected
    assert (
        compute_confidence_intervals(
            np.repeat(hits, 4, axis=0), np.repeat(np.arange(4000), 4)
        ).ravel()
        == expected
    )


def test_the_forest_equals_lightgbm():
    random = np.random.default_rng(0)
    rows = random.standard_normal((3000, 6)).round(1).astype(np.float32)
    settings = {"num_leaves": 32, "min_data_in_leaf": 5, "verbosity": -1, "use_missing": False}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, np.sin(rows).prod(axis=1)), 30)
    assert to_forest(booster).predict(rows.T.copy()) == pytest.approx(
        booster.predict(rows), abs=1e-5
    )


def test_ranker_is_replaced_only_by_a_significantly_better_model():
    random = np.random.default_rng(0)
    ranker, noise = random.random(200), random.standard_normal(200)
    noise -= noise.mean()
    assert select_default_model({"ranker": ranker, "history": ranker + noise + 0.2})[0] == "ranker"
    assert select_default_model({"ranker": ranker, "history": ranker + noise + 0.3})[0] == "history"
    assert select_default_model({"ranker": ranker[:3], "history": ranker[:3] + 0.5})[0] == "ranker"


def test_lift_is_not_significant_with_few_users():
    scores, baseline_scores = np.full(400, 0.1), np.full(400, 0.2)
    assert compute_lift(scores[:4], baseline_scores[:4], np.zeros(4, int)) is None
    few, many = (compute_lift(scores[:n], baseline_scores[:n], np.arange(n)) for n in (4, 400))
    assert few["value"] == many["value"] == -0.5
    assert few["high"] > 0 > many["high"] > many["low"] > -0.6


def test_events_after_the_cutoff_change_no_list(tmp_path):
    first, second = END - 14 * DAY, END - 7 * DAY
    history, future = (
        SHOP.events.filter(side)
        for side in (pl.col("timestamp") < second, pl.col("timestamp") >= second)
    )
    other = future.with_columns(pl.col("item_id").shuffle(1) + "-x", pl.col("behavior").shuffle(2))
    other = pl.concat([other, other.with_columns(pl.col("user_id") + "-x")])
    results = []
    for name, events in (("real", [history, future]), ("other", [other, history.reverse()])):
        store = open_test_store(tmp_path / name, train=CPU_TRAINING)
        import_frames(store, pl.concat(events), SHOP.items)
        contents = read_snapshot(store)
        split = split_at(contents.log, BUY, first, second)
        setup = build_setup(
            contents, store.settings, read_options(store.settings), Progress(quiet=True), split
        )
        version = fit_stage(setup, split.test.before, select_model(setup)).version
        evaluation = Evaluation.from_stage(version, contents, split.test)
        evaluator, requests = evaluation.evaluator, evaluation.scenarios.at_cut
        requests = requests.take(np.zeros(50, int))
        requests.users[:] = [contents.log.users.find_index(str(user)) for user in range(50)]
        results.append(
            [evaluator.recommend(version, requests, model) for model in version.manifest.models]
        )
        assert "ranker" in version.manifest.models
    assert np.array_equal(*results)


def test_a_live_request_sees_only_what_is_strictly_earlier(trained_store):
    setup = build_setup(
        read_snapshot(trained_store),
        trained_store.settings,
        read_options(trained_store.settings),
        Progress(quiet=True),
    )
    stage, log = setup.split.test, setup.log
    _, version = prepare_stage(setup, stage.before)
    evaluation = Evaluation.from_stage(version, setup.contents, stage)
    evaluator, live = evaluation.evaluator, evaluation.scenarios.live
    live.as_of[0] = log.time[stage.targets & (log.user == live.users[0])][0]
    events = Batch(Snapshot(version), evaluator.build_users(live)).events
    for row in range(100):
        expected = log.time[(log.user == live.users[row]) & (log.time < live.as_of[row])]
        assert (
            events.times[events.indptr[row] : events.indptr[row + 1]].tolist() == expected.tolist()
        )


def test_held_out_purchases_are_hidden_and_some_leave_no_cart(store):
    carts = SHOP.events.filter(behavior="buy").with_columns(behavior=pl.lit("cart"))
    import_frames(store, pl.concat([SHOP.events, carts]).drop("timestamp"))
    log = read_snapshot(store).log
    split = split_log(log, BUY, 0)
    assert split.protocol == "held-out"
    assert not (split.validation.before & (split.test.targets | ~split.test.before)).any()
    for stage in (split.validation, split.test):
        assert np.bincount(log.user[stage.targets]).max() == 1
        targets = log.encode_pairs()[stage.targets]
        assert not np.isin(targets, log.encode_pairs()[stage.before & (log.behavior == BUY)]).any()
        assert np.isin(targets, log.encode_pairs()[stage.before]).mean() == pytest.approx(
            2 / 3, abs=0.06
        )


def test_no_training_reads_test_txt(tmp_path):
    lists, reports = [], []
    for shift in (0, 1):
        directory = tmp_path / f"data{shift}"
        directory.mkdir()
        for name, behavior in (("pv", "view"), ("cart", "cart"), ("train", "buy")):
            rows = SHOP.events.filter(behavior=behavior).group_by("user_id").agg("item_id")
            (directory / f"{name}.txt").write_text(
                "".join(f"{u} {' '.join(i)}\n" for u, i in rows.iter_rows())
            )
        (directory / "test.txt").write_text(
            "".join(f"{u} {u % 400 + shift}\n" for u in range(1000))
        )
        store = open_test_store(tmp_path / f"home{shift}")
        run_import(store, ImportRequest([str(directory)], []))
        reports.append(train_store(store).report)
        lists.append(
            get_recommended_ids(load_live_state(store), list(map(str, range(1000))), k=100)
        )
    assert lists[0] == lists[1]
    # The reported metric equals that of the served lists.
    hits = np.mean([str(user % 400) in item_ids for user, item_ids in enumerate(lists[0])])
    assert (reports[0]["requests"], reports[0]["metrics"]["hr@100"]) == (1000, pytest.approx(hits))


def test_outlier_timestamps_change_neither_cutoffs_nor_the_clock(trained_store, store):
    outliers = (
        SHOP.events.filter(behavior="buy")
        .head(4)
        .with_columns(timestamp=pl.Series([1, -5, 2**31 * 1000, 4 * 10**12]))
    )
    import_frames(store, pl.concat([SHOP.events, outliers]))
    clean, dirty = read_snapshot(trained_store).log, read_snapshot(store).log
    assert (dirty.time == UNTIMED).sum() == 4
    assert split_log(dirty, BUY, 0).test.cut == split_log(clean, BUY, 0).test.cut
    assert dirty.time.max() == clean.time.max()
