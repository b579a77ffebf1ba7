"""`mgat compare`, and the contract that every model in it meets."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from mgat.errors import MgatError
from mgat.storage import registry
from mgat.storage.event_log import read_snapshot
from mgat_model.baselines.bpr import McBpr
from mgat_model.baselines.lightgcn import LightGcn
from mgat_trainer.compare import run
from mgat_trainer.compare.baselines import SEARCHES, fit_paper_baseline, recommend_with_baseline
from mgat_trainer.compare.plan import ABLATIONS, PAPER_BASELINES, plan_trials
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.options import read_options
from mgat_trainer.progress import Progress
from mgat_trainer.setup import build_setup
from mgat_trainer.stages import prepare_stage
from tests.support.processes import run_mgat
from tests.support.shops import CPU_TRAINING, SHOP, import_frames, open_test_store

RANDOM = np.random.default_rng(0)
LEVELS = [
    sp.csr_array((RANDOM.random((30, 20)) < density).astype(np.float32))
    for density in (0.4, 0.2, 0.1)
]


@pytest.mark.parametrize("name", PAPER_BASELINES)
def test_baseline_is_deterministic_applies_exclusions_and_learns_preferences(trained_store, name):
    setup = build_setup(
        read_snapshot(trained_store),
        trained_store.settings,
        read_options(trained_store.settings.model_copy(update={"train": CPU_TRAINING})),
        Progress(quiet=True),
    )
    data, version = prepare_stage(setup, setup.split.test.before)
    test = Evaluation.from_stage(version, setup.contents, setup.split.test)
    evaluator, requests = test.evaluator, test.scenarios.at_cut
    results = []
    for _ in range(2):
        baseline = fit_paper_baseline(
            name, setup, data, SEARCHES[name][1] | {"lr": 0.03, "steps": 120}
        )
        results.append(recommend_with_baseline(baseline, evaluator, version, requests))
    assert np.array_equal(*results)
    for user, items in zip(evaluator.build_users(requests).indexes, results[0], strict=True):
        assert len(set(items[items >= 0])) == 100
        assert not data.interactions[3][[user]][:, items].nnz
    category = evaluator.catalogue.category
    users = evaluator.build_users(requests).indexes
    purchased_categories = [set(category[data.interactions[3][[user]].indices]) for user in users]

    def compute_category_hit_rate(lists):
        return np.mean(
            [
                category[row[0]] in categories
                for row, categories in zip(lists, purchased_categories, strict=True)
                if categories
            ]
        )

    assert (
        compute_category_hit_rate(results[0])
        > compute_category_hit_rate(evaluator.recommend(version, requests, "popular")) + 0.05
    )


def test_lightgcn_is_the_mean_of_the_powers_of_the_normalised_graph():
    model = LightGcn(LEVELS, 0)
    graph = sp.block_array([[None, LEVELS[-1]], [LEVELS[-1].T, None]]).toarray().astype(float)
    scale = np.maximum(graph.sum(axis=1), 1) ** -0.5
    powers = [np.linalg.matrix_power(scale[:, None] * graph * scale, n) for n in range(4)]
    expected = np.mean(powers, axis=0) @ model.nodes.detach().numpy()
    assert model.compute_embeddings().detach().numpy() == pytest.approx(expected, abs=1e-6)


def test_mcbpr_draws_negatives_from_lower_levels():
    top = np.max([level * matrix.toarray() for level, matrix in enumerate(LEVELS, 1)], axis=0)
    model = McBpr(LEVELS, 0, lower_share=0.5)
    model.batch = 3000
    (user, positive, negative), is_valid = (tensor.numpy() for tensor in model.sample_triples())
    positive_level, negative_level = top[user, positive - 30], top[user, negative - 30]
    assert np.array_equal(is_valid, positive_level > negative_level)
    assert np.mean(negative_level[is_valid & (positive_level == 3)] > 0) > 0.6


def test_plan_lists_the_requested_trials():
    names = [
        trial.name
        for trial in plan_trials(
            ["als"], ["subsets", "ablations"], ["view", "cart", "buy"], "buy", False
        )
    ]
    assert names == [
        "als",
        "mgat",
        "mgat:buy",
        "mgat:buy+view",
        "mgat:buy+cart",
        *(f"mgat:{ablation}" for ablation in ABLATIONS),
    ]
    with pytest.raises(MgatError, match="lightgcn"):
        plan_trials(["svd"], None, ["buy"], "buy", False)


def test_comparison_resumes_only_on_unchanged_events(tmp_path, monkeypatch):
    store, output_directory, trial_names, original_run = (
        open_test_store(tmp_path / "home"),
        tmp_path / "out",
        [],
        run._run_trial,
    )

    def run_or_interrupt(trial, *rest):
        trial_names.append(trial.name)
        if len(trial_names) == 3:
            raise KeyboardInterrupt
        return original_run(trial, *rest)

    def compare_models():
        return run.run_comparison(
            store, output_directory, ["history", "knn", "mgat"], ["balancers"], Progress(quiet=True)
        )

    monkeypatch.setattr(run, "_run_trial", run_or_interrupt)
    import_frames(store, SHOP.events.head(15_000))
    with pytest.raises(KeyboardInterrupt):
        compare_models()
    assert pl.read_csv(output_directory / "results.csv")["model"].to_list() == ["history", "knn"]
    rows = compare_models()
    assert trial_names[:4] == ["history", "knn", "mgat", "mgat"]
    assert len({row["ndcg@50"] for row in rows}) == len(rows) == 7
    assert (output_directory / "balancers.png").read_bytes().startswith(b"\x89PNG")
    import_frames(store, SHOP.events.head(16_000))
    compare_models()
    assert trial_names.count("history") == 2


def test_command_reproduces_the_report_metrics(shop_store, tmp_path):
    run_mgat(
        shop_store.settings.home,
        "compare",
        tmp_path / "out",
        "--models",
        "history,als,mgat",
        MGAT_HIDE_PURCHASED="true",
        MGAT_TRAIN='{"search": false, "epochs": 24, "device": "cpu"}',
    )
    report = registry.read_report(shop_store)["models"]
    for row in pl.read_csv(tmp_path / "out/results.csv").iter_rows(named=True):
        assert row["ndcg@50"] == pytest.approx(report[row["model"]]["ndcg@50"], abs=1e-3)
