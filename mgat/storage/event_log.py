"""All stored events as arrays: imported and live events, merged and deduplicated."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import sqlalchemy as sa
from numpy.typing import NDArray

from mgat import clock
from mgat.domain.behaviors import PURCHASE
from mgat.domain.events import DEDUPLICATION_KEY, Event
from mgat.domain.fields import MAX_CLOCK_SKEW
from mgat.domain.ids import PLACEHOLDERS, IdMap
from mgat.domain.items import Item
from mgat.storage import imports, schema
from mgat.storage.catalogue import read_items
from mgat.storage.database import hold_lock, read_seq
from mgat.storage.id_encoding import build_fingerprints, encode_ids
from mgat.storage.import_erasure import erase_imports
from mgat.storage.item_history import CatalogueHistory
from mgat.storage.log_reader import begin_snapshot
from mgat.storage.store import Store
from mgat.storage.time_window import find_window

MIN_PLAUSIBLE_TIMESTAMP = 3652 * clock.DAY
"""1980. Earlier timestamps result from a zero epoch value or a wrong unit."""
_COLUMNS = ("user", "item", "behavior", "time", "held_out")


@dataclass(frozen=True)
class EventLog:
    """Events sorted by user, time, item and behaviour, and so independent of the input order."""

    users: IdMap
    items: IdMap
    behaviors: list[str]
    """The declared behaviours: positive, then negative."""
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    behavior: NDArray[np.int8]
    time: NDArray[np.int64]
    held_out: NDArray[np.bool_]
    order: NDArray[np.int64]
    """Equal for the lines of one user's `order_id`, and 0 without one."""

    def __len__(self) -> int:
        return len(self.user)

    def select_events(self, selector: NDArray[np.bool_] | NDArray[np.int64] | slice) -> EventLog:
        """Return the events at `selector`, with unchanged user and item indexes."""
        if not isinstance(selector, slice) and selector.dtype == bool and selector.all():
            return self
        columns = {name: getattr(self, name)[selector] for name in _COLUMNS}
        # Zeros that are never written take no memory.
        order = (
            self.order[selector] if self.order.any() else np.zeros(len(columns["user"]), np.int64)
        )
        return replace(self, **columns, order=order)

    def encode_pairs(self) -> NDArray[np.int64]:
        """Return an integer per event that identifies its (user, item) pair."""
        return self.user.astype(np.int64) * len(self.items) + self.item


@dataclass(frozen=True)
class StoreSnapshot:
    """The store's contents at log position `seq`."""

    log: EventLog
    seq: int
    import_ids: list[str]
    items: list[Item]
    ignored_counts: dict[str, int]
    """The row count of each behaviour that the settings do not declare."""
    catalogue_history: CatalogueHistory
    window_start: int | None = None
    """The start time of the log if older events were excluded. May be `UNTIMED`."""
    excluded_count: int = 0
    """The number of stored rows before the window, including duplicates."""

    def get_items_at(self, timestamp: int) -> list[Item]:
        """Return the catalogue without values observed from `timestamp` on. Explicit ones
        remain."""
        return self.catalogue_history.rewind_items(self.items, timestamp)


def compute_plausible_range(times: NDArray[np.int64]) -> tuple[int, int]:
    """Return the 5% to 95% quantile range, widened on each side by its length or 30 days."""
    low, high = np.quantile(times, [0.05, 0.95], method="nearest")
    margin = max(high - low, 30 * clock.DAY)
    return int(low - margin), int(high + margin)


def read_snapshot(store: Store, *, max_events: int | None = None) -> StoreSnapshot:
    """Read the store, limited to the setting `window_days` and the latest `max_events` rows."""
    erase_imports(store)
    with hold_lock(store.engine, "erasure", wait=True), store.engine.connect() as connection:
        begin_snapshot(connection)
        seq = read_seq(connection)
        stored_imports = imports.list_imports(connection)
        merges = {row.visitor_id: row.user_id for row in connection.execute(schema.merges.select())}
        items = [item for item in read_items(connection) if item.listed]
        history = CatalogueHistory.from_database(
            connection, imports.read_observations(store, stored_imports)
        )
        frames = [
            imports.scan_events(store, stored_import).with_columns(
                believable=has_plausible_timestamp(stored_import.created_at)
            )
            for stored_import in stored_imports
        ]
        frames += [
            frame.lazy().with_columns(believable=True) for frame in iter_live_events(connection)
        ]
        behaviors = [*store.settings.positive_behaviors, *store.settings.negative]
        events, ignored_counts = _filter_declared_behaviors(frames, behaviors, merges)
        if max_events is not None and max_events >= sum(map(_count_rows, frames)):
            max_events = None  # Avoids reading every timestamp for hourly counts.
        window = find_window(events, store.settings.window_days, max_events)
        log = _encode_events(events.filter(window.build_mask()) if window else events, behaviors)
    window_start, excluded_count = (window.start, window.excluded_count) if window else (None, 0)
    return StoreSnapshot(
        log,
        seq,
        [stored_import.id for stored_import in stored_imports],
        items,
        ignored_counts,
        history,
        window_start,
        excluded_count,
    )


def _count_rows(frame: pl.LazyFrame) -> int:
    return int(frame.select(pl.len()).collect().item())


def has_plausible_timestamp(read_at: int) -> pl.Expr:
    return pl.col("timestamp").is_between(MIN_PLAUSIBLE_TIMESTAMP, read_at + MAX_CLOCK_SKEW)


def iter_live_events(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> Iterator[pl.DataFrame]:
    """Yield the posted events that meet `conditions`, in frames of `EVENT_SCHEMA`."""
    columns = {name: imports.EVENT_SCHEMA[name] for name in Event._fields}
    query = sa.select(*schema.events.c[Event._fields]).where(*conditions)
    for rows in connection.execute(query.execution_options(yield_per=100_000)).partitions():
        frame = pl.DataFrame([tuple(row) for row in rows], schema=columns, orient="row")
        yield frame.with_columns(held_out=False)


def _filter_declared_behaviors(
    frames: list[pl.LazyFrame], behaviors: list[str], merges: dict[str, str]
) -> tuple[pl.LazyFrame, dict[str, int]]:
    """Return the events with one of `behaviors`, and the row count of each other behaviour.

    `frames` have the columns of `EVENT_SCHEMA` and `believable`.
    """
    empty = pl.LazyFrame(schema={**imports.EVENT_SCHEMA, "believable": pl.Boolean()})
    events = pl.concat([empty, *frames])
    # An upgraded home may hold events that were stored under placeholder ids.
    events = events.remove(pl.any_horizontal(pl.col("user_id", "item_id").is_in(PLACEHOLDERS)))
    if merges:
        events = events.with_columns(pl.col("user_id").replace(merges))
    is_declared = pl.col("behavior").is_in(behaviors)
    ignored_counts = (
        events.filter(~is_declared).group_by("behavior").len().sort("len", descending=True)
    )
    return events.filter(is_declared), dict(ignored_counts.collect(engine="streaming").iter_rows())


def _encode_events(events: pl.LazyFrame, behaviors: list[str]) -> EventLog:
    """Encode `events` as arrays. String columns are streamed; only numbers are held in memory."""
    names = "user_id", "item_id"
    rows = events.select(
        build_fingerprints(*names),
        "held_out",
        "believable",
        behavior=pl.col("behavior").cast(pl.Enum(behaviors)).to_physical().cast(pl.Int8),
        time=pl.col("timestamp").fill_null(clock.UNTIMED),
        **_build_key_expressions(events),
    ).collect(engine="streaming")
    with ThreadPoolExecutor() as pool:
        columns = map(events.select, names), map(rows.drop_in_place, names)
        (users, user), (items, item) = pool.map(encode_ids, *columns)
    rows = rows.with_columns(user=user, item=item)
    purchase_index = behaviors.index(PURCHASE) if PURCHASE in behaviors else -1
    rows = _deduplicate_events(_clear_implausible_times(rows), purchase_index)
    order = rows["order"].to_numpy() if "order" in rows else np.zeros(len(rows), np.int64)
    return EventLog(
        users, items, behaviors, **{name: rows[name].to_numpy() for name in _COLUMNS}, order=order
    )


def _build_key_expressions(events: pl.LazyFrame) -> dict[str, pl.Expr]:
    """Return hash expressions for event ids and orders. All-null columns are omitted to save
    memory."""
    counts = events.select(pl.col("event_id", "order_id").count()).collect(engine="streaming")
    keys: dict[str, pl.Expr] = {}
    if counts["event_id"].item():
        keys["event"] = pl.when(pl.col("event_id").is_not_null()).then(
            pl.struct(DEDUPLICATION_KEY).hash()
        )
    if counts["order_id"].item():
        order_hash = (pl.struct("user_id", "order_id").hash() // 4 + 1).cast(pl.Int64)
        keys["order"] = pl.when(pl.col("order_id").is_not_null()).then(order_hash).otherwise(0)
    return keys


def _clear_implausible_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Set times before 1980 or in the future to `UNTIMED`, unless most of the log is near them."""
    if rows["believable"].all():
        return rows.drop("believable")
    times = rows["time"].filter(rows["time"] != clock.UNTIMED).to_numpy()
    is_plausible = pl.col("believable") | pl.col("time").is_between(*compute_plausible_range(times))
    time = pl.when(is_plausible).then("time").otherwise(clock.UNTIMED)
    return rows.with_columns(time=time).drop("believable")


def _deduplicate_events(rows: pl.DataFrame, purchase_index: int) -> pl.DataFrame:
    key = ["user", "time", "item", "behavior", "held_out"]
    differs_from_previous = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()))
    sort_key = _build_sort_key(rows).alias("first")
    if "order" not in rows:
        return _deduplicate_by_event_id(rows.sort(sort_key, *key)).filter(differs_from_previous)
    # Among duplicates of an event, the one with an order id sorts first and is kept.
    rows = _deduplicate_by_event_id(rows.sort(sort_key, *key, -pl.col("order")))
    order = pl.col("order")
    rows = rows.filter(differs_from_previous | ((order != 0) & (order != order.shift())))
    # An order both posted and imported has two timestamps. If a day apart, it is a renewal.
    line_key, is_order_line = (
        ["order", "item"],
        (order != 0) & (pl.col("behavior") == purchase_index),
    )
    repeated_lines = (
        rows.with_row_index().filter(is_order_line).filter(pl.struct(line_key).is_duplicated())
    )
    duplicate_indexes = repeated_lines.filter(pl.col("time").diff().over(line_key) < clock.DAY)[
        "index"
    ]
    return rows.filter(~pl.row_index().is_in(duplicate_indexes.implode()))


def _build_sort_key(rows: pl.DataFrame) -> pl.Expr:
    """Return an integer that is monotonic in (user, time). It has few ties, so it sorts quickly."""
    span = 2**62 // (int(rows["user"].to_numpy().max(initial=0)) + 1)
    start = pl.col("time").filter(pl.col("time") != clock.UNTIMED).min().fill_null(0)
    return (pl.col("time") - start).clip(0, span - 1) + pl.col("user").cast(pl.Int64) * span


def _deduplicate_by_event_id(rows: pl.DataFrame) -> pl.DataFrame:
    if "event" not in rows:
        return rows
    event = pl.col("event")
    return rows.filter(event.is_null() | event.is_first_distinct()).drop("event")
