"""The ranker's uncached lists beside the plain stack, on homes of any size.

python -m benchmarks.ranker HOME... [--release CHECKOUT HOMES]        (needs wrk and Redis)

One worker each and wrk with 32 connections. Runs alternate, and the median counts. Each pass over
the users names another value in its URL, so that no list is asked for twice. With `--release`, the
code in CHECKOUT also serves the home of the same name in HOMES, which it has trained.
"""

import argparse
import shutil
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks.measure import get_checkout_program, print_header, print_row
from benchmarks.serving import (
    PLAIN,
    build_plain_stack,
    read_trained_user_ids,
    run_wrk,
    write_uncached_script,
)
from tests.support.processes import Redis, Service
from tests.support.shops import open_test_store

SECONDS, ROUNDS = 2, 3
PLACEMENT = "/lists/for-you?user={}&model=ranker&exclude_items="
RECOMMEND = "/recommend/{}?model=ranker&exclude_items="


def measure_throughputs(source: Path, release: list[Path] | None) -> list[float]:
    with tempfile.TemporaryDirectory() as name, Redis() as cache, ExitStack() as stack:
        directory = Path(name)
        store = open_test_store(shutil.copytree(source, directory / "home"))
        service_port = stack.enter_context(
            Service(store.settings.home, MGAT_REDIS_URL=cache.url)
        ).port
        plain_port = stack.enter_context(build_plain_stack(store, cache.url)).port
        cases = [(plain_port, PLAIN), (service_port, PLACEMENT), (service_port, RECOMMEND)]
        if release:
            checkout, homes = release
            home = shutil.copytree(homes / source.name, directory / "released")
            release_service = Service(
                home, MGAT_REDIS_URL=cache.url, program=get_checkout_program(checkout)
            )
            cases.append((stack.enter_context(release_service).port, RECOMMEND))
        users, runs = read_trained_user_ids(store), count()

        def measure_throughput(port: int, path: str, seconds: int = SECONDS) -> float:
            return run_wrk(
                port, write_uncached_script(directory, users, path, next(runs)), seconds=seconds
            ).rate

        for case in cases:
            measure_throughput(*case, seconds=1)
        rounds = [[measure_throughput(*case) for case in cases] for _ in range(ROUNDS)]
        return [median(column) for column in zip(*rounds, strict=True)]


def main(homes: list[Path], release: list[Path] | None) -> None:
    names = ["Shop", "Plain stack", "`/lists/for-you`, logged", "Ratio", "`/recommend`", "Ratio"]
    print_header(*names, *(["The release's `/recommend`", "Ratio"] if release else []))
    for home in homes:
        plain_rate, placement_rate, recommend_rate, *release_rates = measure_throughputs(
            home, release
        )
        cells = [f"{plain_rate:,.0f}"]
        for rate, ratio in [
            (placement_rate, placement_rate / plain_rate),
            (recommend_rate, recommend_rate / plain_rate),
        ] + [(release_rate, recommend_rate / release_rate) for release_rate in release_rates]:
            cells += [f"{rate:,.0f}", f"{ratio:.2f}x"]
        print_row(home.name, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("homes", nargs="+", type=Path)
    parser.add_argument("--release", nargs=2, type=Path)
    arguments = parser.parse_args()
    main(arguments.homes, arguments.release)
