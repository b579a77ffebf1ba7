"""The cost of live events to a worker: memory, one user's event burst, and a large import.

python -m benchmarks.live_events HOME        (a trained synthetic home, which is copied)
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.measure import print_header, print_row
from mgat import Shop, clock
from mgat.domain.events import Event
from mgat.recommendation.state.pending_imports import MAX_ROWS
from mgat.storage.log_writer import append_events
from tests.support.processes import Service

POSTED_EVENT_COUNT, BOT_EVENT_COUNT, IMPORTED_EVENT_COUNT = 1_000_000, 200_000, 5_000_000


def build_events(count: int, n_users: int, prefix: str) -> pl.DataFrame:
    random = np.random.default_rng(count)
    return pl.DataFrame(
        {
            "user_id": prefix + pl.Series(random.integers(n_users, size=count)).cast(pl.String),
            "item_id": pl.Series(random.integers(400, size=count)).cast(pl.String),
            "behavior": pl.Series(["view"] * 8 + ["cart", "buy"]).gather(np.arange(count) % 10),
            "timestamp": clock.now() - np.arange(count) * 500,
        }
    )


def time_request(api: Service, user: str) -> float:
    """Return the latency of an uncached list for `user`, in milliseconds."""
    started = time.perf_counter()
    api.items(user, exclude_items=f"none{started}")
    return 1000 * (time.perf_counter() - started)


def get_live_event_count(api: Service) -> int:
    lines = api.http.get("/metrics").text.splitlines()
    return next(
        int(float(line.split()[1])) for line in lines if line.startswith("mgat_live_events")
    )


def format_memory(api: Service) -> str:
    return f"{psutil.Process(api.process.pid).memory_info().rss / 1e6:,.0f}"


def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        home = shutil.copytree(source, Path(directory) / "home")
        shop = Shop(home)
        print_header("Case", "Events held", "Worker, MB", "A list, median ms", "Slowest")

        def print_case(case: str, api: Service, times: list[float]) -> None:
            median, slowest = np.median(times), max(times)
            print_row(
                case,
                f"{get_live_event_count(api):,}",
                format_memory(api),
                f"{median:.1f}",
                f"{slowest:.0f}",
            )

        with Service(home) as api:
            print_case("no live events", api, [time_request(api, "1") for _ in range(50)])
        for frame in (
            build_events(POSTED_EVENT_COUNT, POSTED_EVENT_COUNT // 4, "visitor"),
            build_events(BOT_EVENT_COUNT, 1, "bot"),
        ):
            for rows in frame.iter_slices(100_000):
                append_events(shop.store, [[Event(*values) for values in rows.iter_rows()]])
        with Service(home) as api:
            print_case(
                f"{POSTED_EVENT_COUNT + BOT_EVENT_COUNT:,} posted",
                api,
                [time_request(api, "1") for _ in range(50)],
            )
            print_case(
                f"the user of {BOT_EVENT_COUNT:,}",
                api,
                [time_request(api, "bot0") for _ in range(50)],
            )
            before, times = get_live_event_count(api), []
            shop.import_events(
                build_events(IMPORTED_EVENT_COUNT, IMPORTED_EVENT_COUNT // 10, "guest")
            )
            while get_live_event_count(api) < before + MAX_ROWS:
                times.append(time_request(api, "1"))
            print_case(f"while an import of {IMPORTED_EVENT_COUNT:,} is read", api, times)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
