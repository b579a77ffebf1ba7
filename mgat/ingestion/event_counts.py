"""Counts an import's events: per behaviour, distinct, and not yet stored."""

from collections import Counter

import polars as pl

from mgat import clock
from mgat.domain.behaviors import PURCHASE
from mgat.ingestion.summary import Summary
from mgat.ingestion.table import copy_strings
from mgat.storage import imports, schema
from mgat.storage.database import hold_lock
from mgat.storage.event_log import (
    MIN_PLAUSIBLE_TIMESTAMP,
    compute_plausible_range,
    has_plausible_timestamp,
    iter_live_events,
)
from mgat.storage.store import Store

_SAMPLE_ROWS_PER_CHUNK = 2000


class EventCounter:
    """Counts events using 16 bytes each, plus 8 for an event id and 8 for an order id."""

    def __init__(self) -> None:
        self.behavior_counts: Counter[str] = Counter()
        self.held_out_count = 0
        self._keys: list[pl.DataFrame] = []
        self._samples: list[pl.DataFrame] = []

    def add_events(self, events: pl.DataFrame) -> None:
        self.behavior_counts.update(dict(events["behavior"].value_counts().iter_rows()))
        self.held_out_count += int(events["held_out"].sum())
        self._keys.append(events.select("timestamp", **_build_deduplication_keys(events.columns)))
        stride = len(events) // _SAMPLE_ROWS_PER_CHUNK + 1
        sample = events.select("user_id", "item_id").gather_every(stride)
        self._samples.append(copy_strings(sample).with_columns(rows=stride))

    def get_sample(self) -> pl.DataFrame:
        """Return the `user_id` and `item_id` of sampled events, with their weight in `rows`."""
        return pl.concat(self._samples)

    def update_summary(self, summary: Summary, store: Store) -> None:
        summary.behaviors = dict(
            Counter(dict(sorted(self.behavior_counts.items()))).most_common(50)
        )
        summary.rows_kept, summary.held_out = self.behavior_counts.total(), self.held_out_count
        if not self._keys:
            return
        keys = pl.concat(self._keys, how="diagonal", rechunk=False)
        _summarize_timestamps(keys["timestamp"], summary)
        for name in {"event", "line"} & set(keys.columns):
            keys = keys.filter(pl.col(name).is_null() | pl.col(name).is_first_distinct())
        summary.distinct_events = summary.new_events = _count_distinct(keys)
        if len(stored_keys := _read_stored_keys(store, keys)):
            is_stored = [
                pl.col(name).is_in(stored_keys[name].implode()) for name in stored_keys.columns
            ]
            summary.new_events = _count_distinct(
                keys.filter(~pl.any_horizontal(is_stored).fill_null(False))
            )


def _build_deduplication_keys(columns: list[str]) -> dict[str, pl.Expr]:
    """Return the hash expressions that identify duplicate events, matching those of `event_log`."""
    user, item, behavior, time, event, order = (
        pl.col(name).hash(seed)
        for seed, name in enumerate(
            ("user_id", "item_id", "behavior", "timestamp", "event_id", "order_id")
        )
    )
    keys = {"moment": user ^ item ^ behavior ^ time ^ pl.col("held_out").cast(pl.UInt64)}
    if "event_id" in columns:
        keys["event"] = pl.when(pl.col("event_id").is_not_null()).then(event ^ item ^ behavior)
    if "order_id" in columns:
        is_order_line = pl.col("order_id").is_not_null() & (pl.col("behavior") == PURCHASE)
        keys["line"] = pl.when(is_order_line).then(user ^ item ^ order)
    return keys


def _count_distinct(keys: pl.DataFrame) -> int:
    hashes = keys["line"].fill_null(keys["moment"]) if "line" in keys else keys["moment"]
    return hashes.sort().n_unique()  # Sorting first avoids a hash table.


def _read_stored_keys(store: Store, keys: pl.DataFrame) -> pl.DataFrame:
    """Return the keys of the stored events within one day of the time range of `keys`."""
    times = keys["timestamp"]
    first, last = (int(bound or 0) for bound in (times.min(), times.max()))  # type: ignore[arg-type]
    span = first - clock.DAY, last + clock.DAY
    in_range = pl.col("timestamp").is_between(*span).fill_null(times.has_nulls())
    key_expressions = {
        name: key
        for name, key in _build_deduplication_keys(imports.EVENT_SCHEMA.names()).items()
        if name in keys
    }
    with hold_lock(store.engine, "erasure", wait=True), store.engine.connect() as connection:
        frames = [
            imports.scan_events(store, stored_import)
            for stored_import in imports.list_imports(connection)
        ]
        live_frames = iter_live_events(connection, schema.events.c.timestamp.between(*span))
        key_frames = [frame.select(**key_expressions) for frame in live_frames]
        key_frames += [
            frame.filter(in_range).select(**key_expressions).collect(engine="streaming")
            for frame in frames
        ]
    return pl.concat(key_frames) if key_frames else pl.DataFrame()


def _summarize_timestamps(times: pl.Series, summary: Summary) -> None:
    summary.untimed = times.null_count()
    timestamps = times.drop_nulls().to_frame()
    if timestamps.is_empty():
        return
    if not timestamps.select(has_plausible_timestamp(clock.now()).all()).item():
        implausible_times = timestamps.filter(~has_plausible_timestamp(clock.now()))["timestamp"]
        in_span = pl.col("timestamp").is_between(
            *compute_plausible_range(timestamps["timestamp"].to_numpy())
        )
        timestamps = timestamps.filter(has_plausible_timestamp(clock.now()) | in_span)
        early_count = int((implausible_times < MIN_PLAUSIBLE_TIMESTAMP).sum())
        for count, period in (
            (early_count, "before 1980"),
            (len(implausible_times) - early_count, "in the future"),
        ):
            if count:
                hint = ", as in the 1970s" if period == "before 1980" else ""
                summary.notes.append(
                    f"{count:,} times lie {period}{hint}. Check the time column and --time-format."
                )
        if outlier_count := times.count() - len(timestamps):
            summary.notes.append(
                f"{outlier_count:,} of those lie far from the rest, and count as missing."
            )
    first, last = timestamps.select(first=pl.min("timestamp"), last=pl.max("timestamp")).row(0)
    summary.first_time, summary.last_time = clock.format_iso(first), clock.format_iso(last)
