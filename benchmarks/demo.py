"""Time from the first `mgat demo` after installation to a response, against another checkout.

python -m benchmarks.demo OTHER_CHECKOUT [RUNS]

Each starts with empty caches of kernels and bytecode.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.measure import get_checkout_program, print_header, print_row
from tests.support.homes import ROOT
from tests.support.processes import Daemon, find_free_port


def time_first_response(checkout: Path, cache_directory: str) -> float:
    port, started = find_free_port(), time.perf_counter()
    caches = ("NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX", "TMPDIR")
    variables = os.environ | dict.fromkeys(caches, cache_directory)
    with Daemon([*get_checkout_program(checkout), "demo", "--port", port], port, env=variables):
        address = f"http://127.0.0.1:{port}/recommend/42"
        httpx.get(address, timeout=120, trust_env=False).raise_for_status()
        return time.perf_counter() - started


def time_cold_and_warm_starts(checkout: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        first, second = (time_first_response(checkout, directory) for _ in range(2))
        return first, second


def main(other_checkout: Path, runs: int = 1) -> None:
    print_header("Run", "The other: first, second", "This: first, second", "Ratio of the first")
    for attempt in range(runs):
        baseline_seconds, current_seconds = map(time_cold_and_warm_starts, (other_checkout, ROOT))
        cells = (
            "{:.1f} s, {:.1f} s".format(*seconds) for seconds in (baseline_seconds, current_seconds)
        )
        print_row(attempt + 1, *cells, f"{current_seconds[0] / baseline_seconds[0]:.2f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
