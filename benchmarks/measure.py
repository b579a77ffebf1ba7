"""Times a command in a subprocess, and prints Markdown tables."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import MGAT, build_environment

# A child's peak memory starts from its parent's, so a small process starts it and reports.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(status)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    output: str
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure_command(command: list[object], env: dict[str, str] | None = None) -> Cost:
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        env=env or os.environ,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - started
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr}")
    output, _, usage = result.stdout.rstrip().rpartition("\n")
    kilobytes, cpu_seconds = map(float, usage.split())
    return Cost(seconds, kilobytes * 1024 / 1e9, output, cpu_seconds)


def measure_mgat(
    home: Path, *arguments: object, program: list[str] = MGAT, **variables: str
) -> Cost:
    return measure_command([*program, *arguments], build_environment(home, **variables))


def get_checkout_program(checkout: Path) -> list[str]:
    """The `mgat` command of `checkout`, in the environment that its `./dev` has created."""
    return [str(checkout.resolve() / ".venv/bin/mgat")]


def import_shop(home: Path, path: Path, program: list[str] = MGAT) -> None:
    """Import `path`: a directory in the format of `benchmarks.shops`, or any `mgat import`
    input."""
    events, items = path / "events.csv.gz", path / "items.csv.gz"
    flags = ["--items", items] if items.exists() else []
    measure_mgat(home, "import", events if events.exists() else path, *flags, program=program)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
