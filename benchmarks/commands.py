"""Each command and route, one call at a time, on a synthetic log in the shape of REES46."""

import time
from pathlib import Path
from statistics import median

import polars as pl
import psutil

from benchmarks.importing import write_large_shop
from benchmarks.measure import measure_mgat, print_header, print_row
from mgat.storage import registry
from tests.support.processes import Service, wait_until
from tests.support.shops import open_test_store, republish_version

CALLS = 100


def main(home: Path, rows: int) -> None:
    """Time each command on a log of `rows` events, and leave the trained `home` in place."""
    home.mkdir(parents=True)
    file, lists = home / "events.csv", home / "lists.parquet"
    write_large_shop(file, rows)
    print_header(f"{rows:,} events", "Cost")
    print_row("`--help`", measure_mgat(home, "--help"))
    print_row("`import`", measure_mgat(home, "import", file))
    sample = pl.read_csv(file, n_rows=20_000, infer_schema=False)
    file.unlink()
    print_row("`train`", measure_mgat(home, "train"))
    print_row("`report`", measure_mgat(home, "report"))
    print_row("`export --model mgat`", measure_mgat(home, "export", lists, "--model", "mgat"))
    store = open_test_store(home)
    report = registry.read_report(store)
    served_user_count = pl.scan_parquet(lists).select(pl.col("user_id").n_unique()).collect().item()
    print_row("users with a list", f"{served_user_count:,} of {report['data']['users']:,}")
    print_row("items; search", f"{report['data']['items']:,}; {report['index']}")
    users, items = (
        sample[column].unique(maintain_order=True) for column in ("user_id", "product_id")
    )
    time_service(home, users[:CALLS], items)
    print(f"\nSeconds by stage: {report['training']['stages']}")


def time_service(home: Path, users: pl.Series, items: pl.Series) -> None:
    store, started = open_test_store(home), time.perf_counter()
    with Service(home) as api:
        print_row("`serve`, until it responds", f"{time.perf_counter() - started:.1f} s")
        for title, call in build_route_calls(api).items():
            seconds = []
            for user, item in zip(users, items, strict=False):
                started = time.perf_counter()
                call(user, item)
                seconds.append(time.perf_counter() - started)
            print_row(f"`{title}`", f"{1000 * median(seconds):.1f} ms")
        version = registry.load_last_good(store)
        version_id = republish_version(store, version)
        started = time.perf_counter()
        wait_until(lambda: api.get("/health/ready")["version"] == version_id)
        print_row("switching versions", f"{time.perf_counter() - started:.1f} s")
        started = time.perf_counter()
        api.send("DELETE", f"/users/{users[0]}")
        print_row("`DELETE /users`", f"{time.perf_counter() - started:.1f} s")
    size = sum(array.nbytes for array in version.arrays.values())
    one_worker_bytes, two_worker_bytes = (
        measure_service_memory(home, workers, users) for workers in (1, 2)
    )
    print_row(
        "the version; a second worker",
        f"{size / 1e6:,.0f} MB; {(two_worker_bytes - one_worker_bytes) / 1e6:,.0f} MB",
    )


def measure_service_memory(home: Path, workers: int, users: pl.Series) -> int:
    """Return the memory of all service processes in bytes, counting shared pages once.

    Each request uses a new connection.
    """
    with Service(home, "--workers", workers) as api:
        wait_until(lambda: api.log().count('"Serving"') == workers)
        for user in [*users] * 5:
            api.send("GET", f"/recommend/{user}", headers={"Connection": "close"})
        processes: list[psutil.Process] = [api.process, *api.process.children(recursive=True)]
        return sum(process.memory_full_info().pss for process in processes)


def build_route_calls(api: Service) -> dict:
    def build_view_event(item: str) -> dict[str, str]:
        return {"item_id": item, "behavior": "view"}

    return {
        "GET /recommend": lambda user, _: api.get(f"/recommend/{user}"),
        "GET /recommend?model=mgat": lambda user, _: api.get(f"/recommend/{user}", model="mgat"),
        "GET /recommend?max_price=10": lambda user, _: api.get(f"/recommend/{user}", max_price=10),
        "POST /recommend": lambda _, item: api.send(
            "POST", "/recommend", {"events": [build_view_event(item)]}
        ),
        "GET /items/similar": lambda _, item: api.get(f"/items/{item}/similar"),
        "GET /items/bought-together": lambda _, item: api.get(f"/items/{item}/bought-together"),
        "GET /popular": lambda *_: api.get("/popular"),
        "POST /events": lambda user, item: api.send(
            "POST", "/events", [build_view_event(item) | {"user_id": user}]
        ),
        "PUT /items": lambda _, item: api.send("PUT", "/items", [{"item_id": item, "price": 1}]),
        "POST /users/merge": lambda user, _: api.send(
            "POST", f"/users/{user}/merge", {"visitor": f"guest-{user}"}
        ),
        **{
            f"GET {path}": lambda *_, path=path: api.http.get(path).raise_for_status()
            for path in ("/eval/report", "/versions", "/health/ready", "/metrics", "/")
        },
    }
