"""The cost of logging served lists, and the latency of statistics over many of them.

python -m benchmarks.served_lists HOME [LISTS]        (a trained home on SQLite; needs wrk)

The first run adds LISTS synthetic lists to HOME, by SQL, with a running experiment of a tenth as
many users. One worker, wrk with 32 connections. Runs alternate. Without logging means
`/recommend`, which gives the same list.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks.measure import print_header, print_row
from benchmarks.serving import run_wrk
from mgat import clock
from mgat.attribution import served_lists, totals
from mgat.domain.rules import KINDS, Placement
from mgat.experiments import definitions
from mgat.storage import experiments, placements
from mgat.storage.store import Store
from tests.support.processes import Service, wait_until
from tests.support.shops import open_test_store

USERS, HOT_USERS, SECONDS, ROUNDS = 2400, 500, 1, 5
PATHS = {
    "without logging": "/recommend/%d?one_per_group=true",
    "logged": "/lists/plain?user=%d",
    "with fatigue": "/lists/clicked?user=%d",
    "and two arms": "/lists/for-you?user=%d",
}
_SCRIPT = """
local at, count = 0, %d
request = function()
  at = at + 1
  local fresh = %d * (1000 + math.floor(at / count))
  return wrk.format("GET", string.format("%s&exclude_items=none%%d", at %% count, fresh))
end
"""
_NUMBERS = "WITH RECURSIVE t(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM t WHERE n + 1 < {})"


def insert_synthetic_data(store: Store, n_lists: int) -> None:
    """A month of lists, a year of totals, and users of whom 15% have spent before and 5% since."""
    with_fatigue = dict.fromkeys(("clicked", "for-you"), Placement(kind="for-you", fatigue=True))
    placements.write_changes(store, {"plain": Placement(kind="for-you"), **with_fatigue})
    design = experiments.Design(placement="for-you", arms={"a": {}, "b": {"k": 9}})
    definitions.start_experiment(store, "large", design)
    n_users, start = n_lists // 10, clock.now() - 29 * clock.DAY
    entries = served_lists.serialize_entries(
        0, [str(n * 97) for n in range(10)], ["similar_taste", "popular"] * 5
    )
    person = f"printf('%08x%024x', {{0}} * {2**32 // n_users}, {{0}})"
    served_at, changes = f"{start} + n * {28 * clock.DAY // n_lists}", totals.TotalsDelta()
    for day in range(clock.now() // clock.DAY - 365, clock.now() // clock.DAY):
        for kind in KINDS:
            changes.get_sums(kind, day, 0, "")[0] = n_lists // 30 // len(KINDS)
            for index in range(50):
                changes.get_sums(kind, day, index // 5 + 1, f"reason {index % 5}")[:] = (
                    9000,
                    90,
                    9,
                    99.5,
                )
    changes.get_sums("clicked", clock.now() // clock.DAY, 1, "popular")[:] = 1, 1, 0, 0
    with store.engine.begin() as connection:
        changes.write_totals(connection)
        connection.exec_driver_sql(
            f"{_NUMBERS.format(n_lists)} INSERT INTO served_lists"
            " (list_id, served_at, person, placement, entries)"
            f" SELECT printf('%011x-0-%x', {served_at}, n), {served_at},"
            f" {person.format('(n / 10)')},"
            " 'for-you', ? FROM t",
            (entries,),
        )
        connection.exec_driver_sql(
            f"{_NUMBERS.format(n_users)} INSERT INTO participants"
            " (person, experiment, met_at, arm, counted, earlier, orders, revenue)"
            f" SELECT {person.format('n')}, ?, {start}, n / 20 % 2, 1, (n % 20 < 3) * (n % 997),"
            " n % 20 = 0, (n % 20 = 0) * (1 + n % 199) FROM t",
            (definitions.get_experiment(connection, "large").id,),
        )


def prepare_home(home: Path, n_lists: int) -> None:
    store = open_test_store(home)
    if "plain" not in placements.read_placements(store):
        insert_synthetic_data(store, n_lists)
    store.engine.dispose()


def main(home: Path, n_lists: int = 10_000_000) -> None:
    prepare_home(home, n_lists)
    with tempfile.TemporaryDirectory() as directory, Service(home) as api:
        script, runs = Path(directory) / "lists.lua", count(1)

        def measure_throughput(
            path: str, is_cached: bool, seconds: int = SECONDS
        ) -> tuple[float, str]:
            """A run without the cache excludes an id that the user has not asked for before."""
            script.write_text(
                _SCRIPT % ((HOT_USERS, 0, path) if is_cached else (USERS, next(runs), path))
            )
            return run_wrk(api.port, script, seconds=seconds)

        def format_max_latency(path: str) -> str:
            def time_request() -> float:
                started = time.perf_counter()
                api.get(path)
                return time.perf_counter() - started

            return f"{max(time_request() for _ in range(3)):.2f} s"

        wait_until(lambda: api.get("/experiments/large")["arms"]["a"]["users"])
        print_header("Requests a second", *PATHS)
        for is_cached in (False, True):
            for path in PATHS.values():
                measure_throughput(path, is_cached, 3 if is_cached else 1)
            rounds = [
                [measure_throughput(path, is_cached)[0] for path in PATHS.values()]
                for _ in range(ROUNDS)
            ]
            base, *others = map(median, zip(*rounds, strict=True))
            ratios = (f"{throughput:,.0f} ({throughput / base:.2f}x)" for throughput in others)
            print_row("cached" if is_cached else "uncached", f"{base:,.0f}", *ratios)
        print_header("Call", "Slowest of 3", "Under full load", "Lists meanwhile, p50 / p99")
        print_row("none", "", "", measure_throughput(PATHS["logged"], True)[1])
        for path in ("/stats?placement=for-you", "/stats", "/experiments/large"):
            idle = format_max_latency(path)
            with ThreadPoolExecutor(1) as pool:
                load = pool.submit(measure_throughput, PATHS["logged"], True, 3)
                print_row(f"`{path}`", idle, format_max_latency(path), load.result()[1])


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
