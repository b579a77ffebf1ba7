"""Latency of ordinary lists, alone and while eight clients send the most expensive requests.

python -m benchmarks.crowding HOME [SETTING=VALUE...]        (a trained home; needs wrk)

One worker. One wrk sends the ordinary requests, and another the expensive ones, without a pause.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from urllib.parse import quote

import orjson

from benchmarks.measure import print_header, print_row
from benchmarks.serving import (
    WRK_KEY_OPTION,
    read_trained_user_ids,
    run_wrk,
    write_cycle_script,
    write_uncached_script,
)
from mgat.domain.filters import MAX_VALUES
from mgat.domain.ids import IdMap
from mgat.domain.items import FIELDS
from mgat.domain.options import MAX_K, MAX_OFFSET
from mgat.storage import registry
from mgat_service.schemas.lists import MAX_EXCLUDED_ITEMS, MAX_SESSION_EVENTS
from tests.support.processes import Service
from tests.support.shops import open_test_store

CLIENTS, SECONDS, ROUNDS, HOT_USERS = 8, 2, 3, 100
_EXPENSIVE_SCRIPT = """
local requests, at = {}, 0
for line in io.lines("%s") do requests[#requests + 1] = line end
request = function()
  at = at + 1
  local method, path, body = requests[at %% #requests + 1]:match("(%%S+) (%%S+) (.*)")
  if method == "GET" then return wrk.format(method, (path:gsub("UNIQUE", at))) end
  wrk.headers["Content-Type"] = "application/json"
  return wrk.format(method, path, nil, (body:gsub("UNIQUE", at)))
end
"""


def build_expensive_requests(user: str, items: list[str]) -> list[str]:
    """Return request lines that each set some parameters to their maximum."""
    page = {"user": user, "k": MAX_K, "fields": list(FIELDS), "exclude_items": ["UNIQUE"]}
    others = [f"other{n}" for n in range(MAX_EXCLUDED_ITEMS - 1)]
    events = [{"item_id": item, "behavior": "view"} for item in items[:MAX_SESSION_EVENTS]]
    conditions = {name: {"not": ["UNIQUE", *others[: MAX_VALUES - 1]]} for name in FIELDS}
    bodies = (
        page | {"offset": MAX_OFFSET, "diversity": 0.5, "one_per_group": True},
        page | {"events": events},
        page | {"candidates": items[:MAX_K]},
        page | {"filter": conditions, "exclude_items": ["UNIQUE", *others], "events": events},
    )
    last_page_query = (
        f"k={MAX_K}&offset={MAX_OFFSET}&exclude_items=UNIQUE&fields={','.join(FIELDS)}"
    )
    return [
        *(f"POST /recommend {orjson.dumps(body).decode()}" for body in bodies),
        f"GET /lists/for-you?user={quote(user)}&{last_page_query} ",
        f"GET /items/{quote(items[0])}/similar?{last_page_query} ",
        f"GET /explain?user={quote(user)}&candidate={quote(items[0])}&k={MAX_K} ",
    ]


@contextmanager
def generate_expensive_load(port: int, script: Path, request_rates: list[float]) -> Iterator[None]:
    seconds = 4 * SECONDS + 2
    command = ["wrk", "-t1", f"-c{CLIENTS}", f"-d{seconds}", "--timeout=30s", "-s", str(script)]
    command += WRK_KEY_OPTION
    with subprocess.Popen(
        [*command, f"http://127.0.0.1:{port}"], stdout=subprocess.PIPE
    ) as process:
        time.sleep(0.5)
        yield
        output = process.communicate()[0].decode()
    assert "Non-2xx" not in output, output
    request_rates.append(float(output.split("Requests/sec:")[1].split()[0]))


def main(source: Path, *settings: str) -> None:
    variables = {
        f"MGAT_{setting.split('=')[0].upper()}": setting.split("=")[1] for setting in settings
    }
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        store = open_test_store(shutil.copytree(source, directory / "home"))
        users, runs = read_trained_user_ids(store), count()
        items = (
            IdMap.from_arrays(registry.load_last_good(store).arrays, "items").to_series().to_list()
        )
        lines = [line for user in users[:5] for line in build_expensive_requests(user, items)]
        (directory / "expensive").write_text("\n".join(lines))
        (expensive_script := directory / "expensive.lua").write_text(
            _EXPENSIVE_SCRIPT % (directory / "expensive")
        )
        cases = [(cached, connections) for cached in (True, False) for connections in (1, 8)]
        with Service(store.settings.home, **variables) as api:

            def measure_p99(cached: bool, connections: int) -> float:
                script = write_uncached_script(
                    directory, users, "/lists/for-you?user={}&exclude_items=", next(runs)
                )
                if cached:
                    paths = [f"/lists/for-you?user={quote(user)}" for user in users[:HOT_USERS]]
                    for path in paths if connections == 1 else ():
                        api.http.get(path)
                    script = write_cycle_script(directory, paths)
                return run_wrk(api.port, script, connections, SECONDS).p99

            idle_rounds, loaded_rounds, request_rates = [], [], []
            for _ in range(ROUNDS):
                idle_rounds.append([measure_p99(*case) for case in cases])
                with generate_expensive_load(api.port, expensive_script, request_rates):
                    loaded_rounds.append([measure_p99(*case) for case in cases])
    print_header("Ordinary lists", "Clients", "p99 alone, ms", "Under load", "Ratio", "Each round")
    for index, (cached, connections) in enumerate(cases):
        idle_p99, loaded_p99 = (
            median(latencies[index] for latencies in rounds)
            for rounds in (idle_rounds, loaded_rounds)
        )
        ratios = ", ".join(f"{latencies[index] / idle_p99:.1f}" for latencies in loaded_rounds)
        case = "cached" if cached else "uncached"
        print_row(
            case,
            connections,
            f"{idle_p99:.2f}",
            f"{loaded_p99:.2f}",
            f"{loaded_p99 / idle_p99:.1f}x",
            ratios,
        )
    print(f"\nExpensive requests per second: {median(request_rates):.0f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
