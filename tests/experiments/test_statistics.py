"""Lifts and their intervals, against independent references and seeded simulations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from mgat.experiments import statistics
from mgat.experiments.conclusion import build_conclusion
from mgat.experiments.statistics import Sample


def simulate_sample(user_count, lift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    arm, spending_level = rng.integers(2, size=user_count), rng.lognormal(3, 1, user_count)
    prior_revenue, revenue = (
        spending_level * rng.poisson(0.05 * spending_level * rate) for rate in (4, 1)
    )
    return Sample(
        arm, np.ones(user_count), prior_revenue, np.sign(revenue), revenue * (1 + lift * arm)
    )


def compute_conclusion(sample):
    counts = (sample.sum_by_arm(values).astype(int).tolist() for values in (1.0, sample.converted))
    lifts = statistics.compute_conversion_lifts(sample), statistics.compute_revenue_lifts(sample)
    return build_conclusion(["a", "b"], *counts, *lifts)


@pytest.mark.parametrize("standard_error", [0.01, 0.1, 1.0])
def test_the_interval_ends_where_the_mixtures_likelihood_ratio_is_one_over_alpha(standard_error):
    half_width = statistics.compute_half_width(standard_error**2, 2)
    lifts = np.linspace(-6, 6, 200_001)
    mixture_likelihood = integrate.trapezoid(
        stats.norm.pdf(half_width, lifts, standard_error) * stats.norm.pdf(lifts, 0, 0.3), lifts
    )
    assert mixture_likelihood / stats.norm.pdf(half_width, 0, standard_error) == pytest.approx(
        2 / statistics.ALPHA, rel=1e-3
    )


def test_reported_variance_matches_simulation_and_covariate_halves_it():
    samples = [simulate_sample(4000, seed=seed) for seed in range(200)]
    lifts = [statistics.compute_revenue_lifts(sample)[0] for sample in samples]
    reported_variance = np.mean([lift.variance for lift in lifts])
    assert np.var([np.log1p(lift.value) for lift in lifts]) == pytest.approx(
        reported_variance, rel=0.25
    )
    unadjusted_lift = statistics.compute_revenue_lifts(
        replace(samples[0], prior_revenue=np.zeros(4000))
    )[0]
    assert lifts[0].variance < unadjusted_lift.variance / 2


def test_inactive_users_can_be_aggregated_into_one_row():
    full_sample = simulate_sample(2000)
    is_inactive = (full_sample.prior_revenue == 0) & (full_sample.revenue == 0)
    columns = (
        np.append([0, 0], column[~is_inactive])
        for column in (full_sample.prior_revenue, full_sample.converted, full_sample.revenue)
    )
    count = np.append(np.bincount(full_sample.arm[is_inactive]), full_sample.count[~is_inactive])
    aggregated_sample = Sample(np.append([0, 1], full_sample.arm[~is_inactive]), count, *columns)
    assert statistics.compute_revenue_lifts(aggregated_sample)[0] == pytest.approx(
        statistics.compute_revenue_lifts(full_sample)[0]
    )


def test_lift_is_robust_to_an_outlier_order():
    sample = simulate_sample(20_000)
    before = statistics.compute_revenue_lifts(sample)[0]
    sample.revenue[np.argmax(sample.arm * sample.converted)] = 1e9
    assert statistics.compute_revenue_lifts(sample)[0].value == pytest.approx(
        before.value, abs=0.01
    )


def test_conclusion_states_lift_or_required_sample_size():
    assert "higher revenue per user than a" in compute_conclusion(simulate_sample(20_000, 0.3)).text
    early_conclusion = compute_conclusion(simulate_sample(4000))
    assert (early_conclusion.verdict, early_conclusion.text[-7:]) == ("undecided", "of 10%.")
    runs = [simulate_sample(4000 + early_conclusion.users_needed, 0.1, seed) for seed in range(40)]
    assert 0.4 < np.mean([compute_conclusion(sample).verdict == "different" for sample in runs]) < 1


def test_conclusion_covers_every_arm():
    lifts = [statistics.Lift(0.1, -0.1, 0.3, 0.01), statistics.Lift(0.5, 0.2, 0.9, 0.01)]
    text = build_conclusion("abc", [900] * 3, [90] * 3, [None, None], lifts).text
    assert text == (
        "Arm c has 50.0% higher revenue per user than a (+20.0% to +90.0%)."
        " No difference in revenue per user is shown yet for b."
    )


def test_verdict_is_undecided_with_few_buyers():
    for buyers in ([1, 0], [3, 0], [1, 5]):
        count = np.array([*buyers, 50, 50], float)
        bought = np.array([1, 1, 0, 0.0]) * (count > 0)
        sample = Sample(np.array([0, 1, 0, 1]), count, np.zeros(4), bought, 20 * bought)
        assert compute_conclusion(sample).verdict == "undecided"


def test_sample_ratio_mismatch_is_flagged_and_random_variation_is_not():
    assert statistics.has_sample_ratio_mismatch([10_000, 9200])
    assert statistics.has_sample_ratio_mismatch([200, 100])
    sizes = np.random.default_rng(0).binomial(100, 0.5, (100, 50)).cumsum(axis=1).tolist()
    daily_counts = ((n, 100 * day - n) for run in sizes for day, n in enumerate(run, 1))
    assert not any(map(statistics.has_sample_ratio_mismatch, daily_counts))
