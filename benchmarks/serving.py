"""Requests per second beside the plain stack: one worker each, wrk with 32 connections.

python -m benchmarks.serving HOME        (a trained home, which is copied; needs wrk and Redis)
"""

import re
import shutil
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import redis

from benchmarks.measure import print_header, print_row
from mgat.domain.events import Event
from mgat.domain.ids import IdMap
from mgat.storage import registry
from mgat.storage.log_writer import append_events
from mgat.storage.store import Store
from tests.support.processes import (
    SERVICE_API_KEY,
    Daemon,
    Redis,
    Service,
    build_environment,
    find_free_port,
)
from tests.support.shops import open_test_store

SECONDS, HOT_USERS = 4, 500
PLAIN = "/recommend/{}?behavior="
RECOMMEND = "/recommend/{}?exclude_items="
PLACEMENT = "/lists/for-you?user={}&exclude_items="
WRK_KEY_OPTION = ["-H", f"X-API-Key: {SERVICE_API_KEY}"]
_MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3}
_CYCLE_SCRIPT = """
local paths, at = {}, 0
for line in io.lines("%s") do paths[#paths + 1] = line end
request = function() at = at %% #paths + 1; return wrk.format("GET", paths[at]) end
"""
_UNCACHED_SCRIPT = """
local paths, at = {}, -1
for line in io.lines("%s") do paths[#paths + 1] = line end
request = function()
  at = at + 1
  return wrk.format("GET", paths[at %% #paths + 1] .. "none%d-" .. math.floor(at / #paths))
end
"""
_DELAY_SCRIPT = "delay = function() return -%f * math.log(1 - math.random()) end"
_EVENTS_SCRIPT = """
local at = 0
request = function()
  local events = {}
  for n = 1, 100 do
    at = at + 1
    events[n] = string.format(
      '{"user_id":"%d","item_id":"%d","behavior":"view","event_id":"e%d"}', at % 9973, at % 997, at)
  end
  local body = "[" .. table.concat(events, ",") .. "]"
  wrk.headers["Content-Type"] = "application/json"
  return wrk.format("POST", "/events", nil, body)
end
"""


class WrkResult(NamedTuple):
    rate: float
    p50: float
    p99: float
    """In milliseconds."""

    @property
    def latency(self) -> str:
        return f"{self.p50:.3g} / {self.p99:.3g}"


def run_wrk(port: int, script: Path, connections: int = 32, seconds: int = SECONDS) -> WrkResult:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--latency", "-s", script]
    command += WRK_KEY_OPTION
    output = subprocess.check_output([*command, f"http://127.0.0.1:{port}"], text=True)
    assert "Non-2xx" not in output, output
    matches = (re.search(rf" {percentile}%\s+([\d.]+)(\w+)", output) for percentile in (50, 99))
    latencies = (float(match[1]) * _MILLISECONDS[match[2]] for match in matches)
    return WrkResult(float(re.search(r"Requests/sec:\s+(\S+)", output)[1]), *latencies)


def write_cycle_script(directory: Path, paths: list[str]) -> Path:
    """Write a wrk script that requests `paths` in a loop, and return its path."""
    (directory / "paths").write_text("\n".join(paths))
    (script := directory / "cycle.lua").write_text(_CYCLE_SCRIPT % (directory / "paths"))
    return script


def write_uncached_script(directory: Path, users: list[str], path: str, run: int) -> Path:
    """Write a wrk script that requests `path` for each of `users`, and return its path.

    `path` ends with a parameter name, whose value differs in each run and each pass.
    """
    (directory / "paths").write_text("".join(f"{path.format(quote(user))}\n" for user in users))
    (script := directory / "uncached.lua").write_text(_UNCACHED_SCRIPT % (directory / "paths", run))
    return script


def read_trained_user_ids(store: Store) -> list[str]:
    """Return the users with a trained vector. The plain stack can serve no others."""
    arrays = registry.load_last_good(store).arrays
    return (
        IdMap.from_arrays(arrays, "users")
        .to_series()
        .filter(arrays["mgat.user_rows"] >= 0)
        .to_list()
    )


def build_plain_stack(store: Store, redis_url: str) -> Daemon:
    location = store.artifacts.fetch_directory(
        f"versions/{registry.load_last_good(store).manifest.id}"
    )
    command = [sys.executable, "-m", "uvicorn", "--factory", "benchmarks.plain_stack:create_app"]
    port, variables = (
        find_free_port(),
        build_environment("", VERSION=str(location), REDIS=redis_url),
    )
    return Daemon([*command, "--port", port, "--no-access-log"], port, env=variables)


def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as name, Redis() as cache:
        directory = Path(name)
        store = open_test_store(shutil.copytree(source, directory / "home"))
        users = read_trained_user_ids(store)

        runs = count()

        def measure_lists(
            port: int, path: str, *, is_cached: bool, target_rate: float = 0
        ) -> WrkResult:
            """Run wrk on `path`. With `target_rate`, random delays give that rate per second."""
            redis.from_url(cache.url).flushall()
            if is_cached:
                script = write_cycle_script(
                    directory, [path.format(quote(user)) for user in users[:HOT_USERS]]
                )
                run_wrk(port, script, seconds=2)
            else:
                script = write_uncached_script(directory, users, path, next(runs))
            if target_rate:
                script.write_text(script.read_text() + _DELAY_SCRIPT % (30_000 / target_rate))
            return run_wrk(port, script, seconds=SECONDS * (3 if target_rate else 1))

        with build_plain_stack(store, cache.url) as plain:
            misses, hits = (
                measure_lists(plain.port, PLAIN, is_cached=is_cached) for is_cached in (False, True)
            )
        print_header("Case", "Per second", "p50 / p99, ms", "Ratio")
        print_row("plain stack, uncached", f"{misses.rate:,.0f}", misses.latency, "")
        print_row("plain stack, cached", f"{hits.rate:,.0f}", hits.latency, "")
        with Service(store.settings.home, MGAT_REDIS_URL=cache.url) as api:
            for case, path, is_cached in (
                ("`model=mgat`, uncached", "/recommend/{}?model=mgat&exclude_items=", False),
                ("the default model, cached", RECOMMEND, True),
                ("the default model, uncached, as a placement", PLACEMENT, False),
                ("the default model, uncached", RECOMMEND, False),
            ):
                run = measure_lists(api.port, path, is_cached=is_cached)
                ratio = run.rate / (hits if is_cached else misses).rate
                print_row(case, f"{run.rate:,.0f}", run.latency, f"{ratio:.2f}x")
            run = measure_lists(api.port, RECOMMEND, is_cached=False, target_rate=run.rate / 2)
            print_row(
                "the default model, uncached, at half that rate",
                f"{run.rate:,.0f}",
                run.latency,
                "",
            )
        stored = [
            Event(f"old{n % 50_000}", str(n % 997), "view", n, f"old{n}") for n in range(500_000)
        ]
        append_events(store, [stored])
        (script := directory / "events.lua").write_text(_EVENTS_SCRIPT)
        with Service(store.settings.home, MGAT_REDIS_URL=cache.url) as api:
            run = run_wrk(api.port, script, connections=8)
        print_row(
            "events, batches of 100, 8 clients",
            f"{100 * run.rate:,.0f}",
            run.latency,
            f"{100 * run.rate / misses.rate:.0f}x",
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
