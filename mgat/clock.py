"""Times are milliseconds since the Unix epoch everywhere inside mgat."""

import time
from datetime import UTC, datetime, timedelta

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

UNTIMED = -(2**60)
"""The timestamp of an event without one. It sorts before every real timestamp."""
FOREVER = 2**60

_EPOCH = datetime.fromtimestamp(0, UTC)


def now() -> int:
    """Return the current time in milliseconds."""
    return time.time_ns() // 1_000_000


def to_millis(timestamp: datetime) -> int:
    return (timestamp - _EPOCH) // timedelta(milliseconds=1)


def format_iso(timestamp: int) -> str:
    return (_EPOCH + timedelta(milliseconds=timestamp)).isoformat(timespec="seconds")[:-6] + "Z"
