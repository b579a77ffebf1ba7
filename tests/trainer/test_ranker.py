"""The corrections to a scorer's linear start, on synthetic requests whose rule is known."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mgat.recommendation.ranker.network import Network
from mgat.recommendation.ranker.scorer import Scorer, compute_signed_logs
from mgat_trainer.ranker.examples import Examples
from mgat_trainer.ranker.fit import fit_mix_on_holdout, fit_ranker
from mgat_trainer.ranker.linear import fit_linear, minimize_newton
from mgat_trainer.ranker.mixing import Mix, apply_mix
from mgat_trainer.ranker.negatives import ScoredExamples
from mgat_trainer.ranker.network import fit_network
from mgat_trainer.ranker.scheduling import run_fits_by_size
from mgat_trainer.ranker.softmax import Softmax
from mgat_trainer.ranker.user_dropout import apply_user_feature_dropout
from tests.support.fake_cuda import CPU_DEVICE, CUDA_DEVICE, FakeCudaDevice

CANDIDATE_COUNT = 8


def build_examples(count, seed, sign=1):
    """Build `count` requests on which no linear model beats random ranking.

    The positive has the largest `appeal` where `mood` is 1, and otherwise the smallest.
    """
    random = np.random.default_rng(seed)
    appeal, mood = random.random((count, CANDIDATE_COUNT)), random.integers(2, size=(count, 1))
    liking = sign * (2 * mood - 1) * appeal
    is_positive = (liking == liking.max(axis=1, keepdims=True)).ravel()
    # A tree sees only some of the features, so each comes at three scales.
    columns = np.outer([1, 2, 3], [appeal.ravel(), mood.repeat(CANDIDATE_COUNT)]).reshape(6, -1)
    zeros = np.zeros(len(is_positive), np.float32)
    return Examples(
        list("abcdef"),
        np.float32(columns),
        np.full(count, CANDIDATE_COUNT),
        is_positive,
        zeros,
        zeros > 0,
    )


def compute_hit_rate(scorer, data):
    scores = scorer.predict(data.select_features(scorer.feature_names).columns).reshape(
        -1, CANDIDATE_COUNT
    )
    return data.positive.reshape(-1, CANDIDATE_COUNT)[
        np.arange(len(data)), scores.argmax(axis=1)
    ].mean()


@pytest.fixture(scope="module")
def ranker():
    return fit_ranker(
        {"next": build_examples(1500, 0)}, {"next": build_examples(300, 1)}, 10, 0, lambda *_: 0
    )


@pytest.mark.parametrize(("network", "trees"), [(1, 0), (0, 1), (0, 0)])
def test_each_correction_learns_what_no_weighted_sum_can(ranker, network, trees):
    scorer = apply_mix(ranker.unmixed["next"], Mix(150, network, trees))
    actual_hit_rate = compute_hit_rate(
        Scorer.from_arrays(scorer.to_arrays()), build_examples(500, 2)
    )
    assert actual_hit_rate > 0.8 if network or trees else actual_hit_rate < 0.6


def test_linear_model_and_network_fit_on_gpu_as_on_cpu():
    data = build_examples(200, 0)
    data.columns[0] += data.positive

    def fit_on_device(device):
        scales, weights = fit_linear(data, {}, 0, device)
        network = fit_network(
            ScoredExamples(data, np.zeros_like(data.log_weights)), scales, 0, device
        )
        return weights, network.first

    with nullcontext() if torch.cuda.is_available() else FakeCudaDevice():
        on_gpu = fit_on_device(CUDA_DEVICE)
    for actual, expected in zip(on_gpu, fit_on_device(CPU_DEVICE), strict=True):
        assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def test_corrections_that_do_not_generalize_are_dropped(ranker):
    mix = fit_mix_on_holdout("next", ranker.unmixed["next"], build_examples(1000, 3))
    assert min(mix) > 0.3
    assert fit_mix_on_holdout(
        "next", ranker.unmixed["next"], build_examples(1000, 3, sign=-1)
    ) == Mix(0, 0, 0)


@pytest.mark.parametrize("count", [0, 1, 31, 32, 70])
def test_the_network_equals_matrix_products_whatever_the_batch(count):
    random = np.random.default_rng(count)
    inputs, first, second, last = (
        random.standard_normal(shape).astype(np.float32)
        for shape in ((5, count), (6, 8), (9, 4), 4)
    )
    network = Network(np.array([[-1] * 5, [0.5] * 5], np.float32), first, second, last)
    hidden = np.maximum(inputs.clip(-1, 0.5).T @ first[:-1] + first[-1], 0)
    expected = np.maximum(hidden @ second[:-1] + second[-1], 0) @ last
    assert network.predict(inputs) == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(network.predict(inputs[:, 3:].copy()), network.predict(inputs)[3:])


def test_the_logarithms_keep_the_sign_and_are_exact_at_powers_of_two():
    actual = compute_signed_logs(np.array([[0, 2, -6, 4]], np.float32), np.array([2], np.float32))
    assert actual[0] == pytest.approx(np.log(2) * np.array([0, 1, -2, 1.5]))


def test_a_feature_far_beyond_its_range_moves_the_network_no_further(ranker):
    scorer = replace(ranker.scorers["next"], weights=np.zeros(6, np.float32))
    far, farther = scorer.predict(np.array([[5, 5e6], [1, 1]] * 3, np.float32))
    assert far == farther


def test_user_dropout_removes_only_leaky_features_of_history_items():
    rows, learned = np.arange(2000).repeat(2), np.tile([True, False], 2000)
    features = {"learned": learned, "pairs_all": np.ones(4000), "frequency": np.ones(4000)}
    sources = [SimpleNamespace(leaky_feature_prefixes=("pairs",))]
    actual = apply_user_feature_dropout(features, rows, sources, 0.15, np.random.default_rng(0))
    is_dropped = learned & ~actual["learned"]
    assert is_dropped.sum() == pytest.approx(300, rel=0.2)
    assert np.array_equal(actual["pairs_all"] < 1, is_dropped)
    assert (actual["frequency"] == 1).all()


@pytest.mark.parametrize("start", [-20, 0, 20])
def test_newton_reaches_the_optimum_from_far_off(start):
    # The positive of two candidates has the feature in 90 of 100 requests: odds of 9.
    is_positive = np.array([[True, False]] * 90 + [[False, True]] * 10).ravel()
    softmax = Softmax(np.full(100, 2), is_positive, np.zeros(200, np.float32))
    terms = torch.tensor([[0.5, -0.5] * 100])
    [weight] = minimize_newton(softmax, terms, np.array([float(start)]), np.array([1e-3]))
    assert weight == pytest.approx(np.log(9), abs=0.1)


def test_newton_takes_a_last_step_that_gains_little():
    is_positive = np.array([[True, False]] * 510 + [[False, True]] * 490).ravel()
    softmax = Softmax(np.full(1000, 2), is_positive, np.zeros(2000, np.float32))
    terms = torch.tensor([[0.5, -0.5] * 1000])
    [weight] = minimize_newton(softmax, terms, np.zeros(1), np.array([1e-3]))
    assert weight == pytest.approx(np.log(51 / 49), abs=1e-3)


def test_large_scenario_uses_all_threads_and_small_scenarios_one_each():
    before, sizes = torch.get_num_threads(), {"cart": 2, "next": 9, "similar": 2, "new": 1}
    torch.set_num_threads(2)
    try:
        threads = dict(run_fits_by_size(lambda job: torch.get_num_threads(), sizes))
        assert threads == {"next": 2, "cart": 1, "similar": 1, "new": 1}
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
