"""Progress bars on a terminal, a line per stage elsewhere, and the time that each stage took."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress
from rich.console import Console

ProgressCallback = Callable[[int, int], None]
"""Called with the completed and total units of work."""


class Progress:
    def __init__(self, *, quiet: bool = False) -> None:
        self.console = Console(
            stderr=True, quiet=quiet, highlight=False, markup=False, soft_wrap=True
        )
        self.seconds: dict[str, float] = {}
        self._started = time.perf_counter()

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    @contextmanager
    def track_stage(self, name: str) -> Iterator[ProgressCallback]:
        started = time.perf_counter()
        bar = progress.Progress(
            *progress.Progress.get_default_columns(),
            console=self.console,
            transient=True,
            disable=not self.console.is_terminal,
        )
        if not self.console.is_terminal:
            self.console.print(f"{name}...")
        task = bar.add_task(name, total=None)
        with bar.live if self.console.is_terminal else nullcontext():
            yield lambda done, total: bar.update(task, completed=done, total=total)
        elapsed = time.perf_counter() - started
        self.seconds[name] = self.seconds.get(name, 0) + elapsed
        if self.console.is_terminal:
            self.console.print(f"{name}: {elapsed:.1f} s")
