"""Selecting a log's latest events from aggregate counts, so that older events are never loaded."""

from dataclasses import dataclass

import polars as pl

from mgat import clock

_END_QUANTILE = 0.999
"""The quantile taken as the log's end, so that outlier timestamps do not shift the window."""
_TIME = pl.col("timestamp").fill_null(clock.UNTIMED)
_HOUR = (_TIME // clock.HOUR).alias("hour")
_SLOT = (pl.col("user_id").hash() % 65_536).alias("slot")
"""Breaks timestamp ties, as in a log without timestamps, and keeps a user's events together."""


@dataclass(frozen=True)
class TimeWindow:
    start: int
    first_slot: int
    excluded_count: int

    def build_mask(self) -> pl.Expr:
        return (self.start < _TIME) | ((self.start == _TIME) & (self.first_slot <= _SLOT))


def find_window(
    events: pl.LazyFrame, days: int | None, max_events: int | None
) -> TimeWindow | None:
    """Return the window within `days` and `max_events`, or None if it includes every event.

    `events` has the columns `user_id`, `timestamp` and `believable`.
    """
    if days is None and max_events is None:
        return None
    hourly_counts = events.group_by(_HOUR).agg(
        rows=pl.len().cast(pl.Int64), sound=pl.sum("believable")
    )
    counts = hourly_counts.collect(engine="streaming").sort("hour", descending=True)
    total_count = int(counts["rows"].sum())
    if days is not None and counts["sound"].sum():
        is_within_log = pl.col("sound").cum_sum() > (1 - _END_QUANTILE) * pl.sum("sound")
        first_hour = counts.filter(is_within_log)["hour"][0] - days * 24
        counts = counts.filter(pl.col("hour") >= first_hour)
    included_count = int(counts["rows"].sum())
    if max_events is None or included_count <= max_events:
        return (
            None
            if included_count == total_count
            else TimeWindow(first_hour * clock.HOUR, 0, total_count - included_count)
        )
    # The limit falls inside one hour, so count that hour by timestamp and slot.
    hour = counts.filter(pl.col("rows").cum_sum() > max_events)["hour"][0]
    included_count = int(counts.filter(pl.col("hour") > hour)["rows"].sum())
    slot_counts = (
        events.filter(hour == _HOUR).group_by(_TIME, _SLOT).len().collect(engine="streaming")
    )
    slot_counts = slot_counts.sort("timestamp", "slot", descending=True)
    included_slots = slot_counts.filter(pl.col("len").cum_sum() <= max_events - included_count)
    start, slot, _ = (
        included_slots.row(-1) if len(included_slots) else ((hour + 1) * clock.HOUR, 0, 0)
    )
    return TimeWindow(start, slot, total_count - included_count - int(included_slots["len"].sum()))
