"""Seeded, simulated experiments whose users spend as real customers did.

python -m benchmarks.experiments EVENTS [RUNS]

EVENTS is a CSV of order lines: user_id, timestamp (epoch seconds), quantity and price. A simulated
user is a customer drawn with replacement, first exposed on a random one of the log's last 30 days.
Their real revenue from that day on is the outcome, and their earlier revenue is the covariate.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.measure import print_header, print_row
from mgat.experiments import statistics
from mgat.experiments.statistics import Lift, Sample

DAYS, LIFT = 30, 0.1
SIZES = [round(16_000 * 2 ** (step / 2)) for step in range(15)]


class Customers:
    def __init__(self, path: str) -> None:
        lines = pl.read_csv(path, schema_overrides={"user_id": pl.String})
        user = lines["user_id"].rank("dense").to_numpy() - 1
        day = lines["timestamp"].to_numpy() // 86_400
        day = np.maximum(day - day.max() + DAYS, 0)
        spent = np.zeros((user.max() + 1, DAYS + 1))
        np.add.at(spent, (user, day), (lines["quantity"] * lines["price"]).to_numpy())
        self.cumulative_revenue = spent.cumsum(axis=1)
        """Column d holds each customer's revenue before day d of the experiment."""

    def iter_interim_samples(
        self, random: np.random.Generator, n: int, effect: str, days: range
    ) -> Iterator[Sample]:
        """Yield the sample after each of `days`. `effect` applies to the second arm."""
        customers, exposure_days = (
            random.integers(len(self.cumulative_revenue), size=n),
            np.sort(random.integers(DAYS, size=n)),
        )
        arm, factor = random.integers(2, size=n), np.ones(n)
        if effect == "larger orders":
            factor += LIFT * arm
        elif effect == "more buyers":
            factor[(arm == 0) & (random.random(n) > 1 / (1 + LIFT))] = 0
        prior_revenue = self.cumulative_revenue[customers, exposure_days]
        for day in days:
            exposed_count = exposure_days.searchsorted(day)
            revenue = (
                self.cumulative_revenue[customers[:exposed_count], day]
                - prior_revenue[:exposed_count]
            ) * factor[:exposed_count]
            yield Sample(
                arm[:exposed_count],
                np.ones(exposed_count),
                prior_revenue[:exposed_count],
                (revenue > 0) * 1.0,
                revenue,
            )


def compute_unadjusted_lifts(sample: Sample) -> list[Lift | None]:
    return statistics.compute_lifts(sample, sample.revenue, np.ones((len(sample.arm), 1)))


def compute_capped_lifts(sample: Sample) -> list[Lift | None]:
    return statistics.compute_revenue_lifts(
        replace(sample, prior_revenue=np.zeros(len(sample.arm)))
    )


def has_coverage_error(lifts: list[Lift | None], true_lift: float) -> bool:
    return any(lift and not lift.low <= true_lift <= lift.high for lift in lifts)


def report_error_rates(customers: Customers, runs: int, n: int) -> None:
    random, daily = np.random.default_rng(n), range(1, DAYS + 1)
    false_positive_count = sum(
        any(
            has_coverage_error(
                statistics.compute_revenue_lifts(sample)
                + statistics.compute_conversion_lifts(sample),
                0,
            )
            for sample in customers.iter_interim_samples(random, n, "none", daily)
        )
        for _ in range(runs)
    )
    coverage = (
        np.mean(
            [
                not any(
                    has_coverage_error(statistics.compute_revenue_lifts(sample), LIFT)
                    for sample in customers.iter_interim_samples(random, n, effect, daily)
                )
                for _ in range(runs // 4)
            ]
        )
        for effect in ("larger orders", "more buyers")
    )
    print_row(
        f"{n:,}",
        f"{false_positive_count / runs:.1%}",
        *(f"{fraction:.1%}" for fraction in coverage),
    )


def report_sample_size(customers: Customers, effect: str, runs: int) -> None:
    """Print the user count for 80% power on the last day, and the interval's coverage there."""
    cells = []
    for method in (
        compute_unadjusted_lifts,
        compute_capped_lifts,
        statistics.compute_revenue_lifts,
    ):
        random, last, lower_bounds = np.random.default_rng(0), range(DAYS, DAYS + 1), []
        for n in SIZES:
            samples = (
                next(customers.iter_interim_samples(random, n, effect, last)) for _ in range(runs)
            )
            lifts = [method(sample)[0] for sample in samples]
            lower_bounds.append(np.quantile([lift.low for lift in lifts], 0.2))
            if lower_bounds[-1] > 0:
                break
        user_count = np.exp(
            np.interp(0, lower_bounds[-2:], np.log(SIZES[: len(lower_bounds)][-2:]))
        )
        coverage = np.mean([not has_coverage_error([lift], LIFT) for lift in lifts])
        cells.append(f"{round(user_count, -3):,.0f} ({coverage:.0%})")
    print_row(effect, *cells)


def main(path: str, runs: int = 1000) -> None:
    customers = Customers(path)
    print_header("Users", "A/A ever differs", "Always covers: larger orders", "more buyers")
    for n in (300, 5000):
        report_error_rates(customers, runs, n)
    print_header("Users needed (coverage there)", "Plain means", "Capped", "Capped and adjusted")
    for effect in ("larger orders", "more buyers"):
        report_sample_size(customers, effect, runs // 10)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
