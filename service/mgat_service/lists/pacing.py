"""Pauses between the slices of large requests, during which the worker serves ordinary requests."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PAUSE_RATIO = 3
"""A pause lasts this many times as long as the slice before it."""
MAX_PAUSE_SECONDS = 0.25
"""A slice that waited for the database must not cause a pause of seconds."""
IDLE_SECONDS = 1.0
"""Without an ordinary request for this long, large requests do not pause."""


class Pacer:
    """Paces one large request at a time."""

    def __init__(self) -> None:
        self._last_ordinary_at = -math.inf
        self._slice_started_at = self._pause_ends_at = 0.0

    def record_ordinary_request(self) -> None:
        self._last_ordinary_at = time.monotonic()

    @contextmanager
    def pace_request(self) -> Iterator[None]:
        """Make `pause_between_slices` use this pacer within the context."""
        try:
            with current_pacer.set(self):
                yield
        finally:
            self.end_slice()

    def end_slice(self) -> None:
        now = time.monotonic()
        pause_seconds = min(PAUSE_RATIO * (now - self._slice_started_at), MAX_PAUSE_SECONDS)
        self._pause_ends_at = now + pause_seconds

    async def wait_for_slice(self) -> None:
        now = time.monotonic()
        is_idle = now - self._last_ordinary_at > IDLE_SECONDS
        await asyncio.sleep(0 if is_idle else self._pause_ends_at - now)
        self._slice_started_at = time.monotonic()


current_pacer: ContextVar[Pacer | None] = ContextVar("current_pacer", default=None)
"""Set while a large request runs."""


async def pause_between_slices() -> None:
    """Pause if the current request is large. Do nothing in an ordinary request."""
    if pacer := current_pacer.get():
        pacer.end_slice()
        await pacer.wait_for_slice()
