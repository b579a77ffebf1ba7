"""Converts a source's rows to events, item attributes, and rejected rows with their reasons."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from mgat.domain.behaviors import REFUND, normalize_behavior
from mgat.domain.events import Event
from mgat.domain.ids import MAX_ID_LENGTH
from mgat.errors import MgatError
from mgat.ingestion.cells import RoleExtractor, build_id_rejection_rules, reject_rows
from mgat.ingestion.layouts import Layout
from mgat.ingestion.numbers import NumberParser
from mgat.ingestion.orders import (
    AMOUNT_ROLES,
    OrderFieldFiller,
    build_order_rejection_rules,
    normalize_amounts,
)
from mgat.ingestion.table import LINE_COLUMN, Chunk, Table
from mgat.ingestion.times import TimestampParser
from mgat.settings import Settings
from mgat.storage.imports import EVENT_SCHEMA

NON_ITEM_EVENT_REASON = "not about an item"
INVALID_TIME_REASON = "unreadable time"
GUEST_ORDER_PREFIX = "order:"
_ITEM_FIELDS = ("category", "brand", "title", "group")
_REFUND_ALIASES = dict.fromkeys(
    ("return", "returns", "returned", "refunded", "order_refunded"), REFUND
)
_REQUIRED_FIELDS = [name for name in Event._fields if name not in Event._field_defaults]
_NUMERIC_FIELDS = [name for name in Event._fields if EVENT_SCHEMA[name] == pl.Float64]
_OPTIONAL_ID_FIELDS = [name for name in Event._field_defaults if EVENT_SCHEMA[name] == pl.String]


@dataclass(frozen=True)
class CleanedChunk:
    layout: Layout
    events: pl.DataFrame
    """The columns of `EVENT_SCHEMA` that the source has."""
    item_attributes: pl.DataFrame | None
    """`item_id`, `timestamp` and the item fields that the source has."""
    logins: pl.DataFrame | None
    """`visitor_id`, `user_id` and `timestamp` of the rows that have both ids."""
    rejected_rows: pl.DataFrame
    row_count: int


class EventCleaner:
    """Validates and normalizes one table of events, chunk by chunk."""

    def __init__(
        self,
        table: Table,
        settings: Settings,
        notes: list[str],
        get_title_index: Callable[[], dict[str, str]],
    ) -> None:
        """`get_title_index` returns a mapping from catalogue titles to item ids."""
        self.table, self.settings, self.get_title_index = table, settings, get_title_index
        self.declared_behaviors = settings.positive_behaviors + settings.negative
        self.role_extractor, self.order_filler = RoleExtractor(table, notes), OrderFieldFiller()
        self.timestamp_parser = TimestampParser(table.name, settings.reading)
        self.number_parser = NumberParser(table.name, settings.reading.decimal, typed=table.typed)
        self.invalid_price_count = self.guest_row_count = self.title_as_id_count = 0

    def clean_chunk(self, chunk: Chunk) -> CleanedChunk:
        layout, source = chunk.layout, self.role_extractor.normalize_rows(chunk)
        rows = self.role_extractor.extract_roles(source, chunk)
        if "behavior" not in rows:
            rows = self.order_filler.fill_rows(rows)
        missing_fields = [name for name in _REQUIRED_FIELDS if name not in rows]
        rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in missing_fields)
        rows, rejection_rules = self._parse_numbers(
            self._normalize_behaviors(self._parse_timestamps(rows), layout)
        )
        logins = _extract_logins(rows, chunk)
        rows = self._fill_item_ids(self._fill_guest_ids(rows, layout), layout)
        rejection_rules = (
            self._build_rejection_rules(rows, chunk)
            | rejection_rules
            | build_order_rejection_rules(rows)
        )
        rows, rejected_rows = reject_rows(rows, source, rejection_rules, chunk)
        rows = normalize_amounts(rows).with_columns(held_out=self.table.held_out)
        events = rows.select(name for name in EVENT_SCHEMA if name in rows)
        return CleanedChunk(
            layout,
            events,
            _extract_item_attributes(rows),
            logins,
            rejected_rows,
            len(source) + len(chunk.malformed_rows),
        )

    def get_warnings(self) -> list[str]:
        counts = {
            "have a price that cannot be read, and are kept without it": self.invalid_price_count,
            "name no user, so each order or session counts as a user of its own": (
                self.guest_row_count
            ),
            "have no item id, and no item of the catalogue has their title, so the title is their"
            " id. Give the product export with --items": self.title_as_id_count,
        }
        return [
            f"{self.table.name}: {count:,} rows {message}."
            for message, count in counts.items()
            if count
        ]

    def _build_rejection_rules(self, rows: pl.DataFrame, chunk: Chunk) -> dict[str, pl.Expr]:
        rejection_rules = {}
        if chunk.layout.mixed:
            is_declared = pl.col("behavior").is_in(self.declared_behaviors)
            rejection_rules[NON_ITEM_EVENT_REASON] = pl.col(
                "item_id"
            ).is_null() & ~is_declared.fill_null(False)
        for role, label in {"user_id": "user", "item_id": "item", "behavior": "behaviour"}.items():
            rejection_rules[f"no {label}"] = pl.col(role).is_null()
            rejection_rules |= build_id_rejection_rules(role, label, chunk)
        for role in set(_OPTIONAL_ID_FIELDS) & set(rows.columns):
            rejection_rules |= build_id_rejection_rules(role, role.replace("_", " "), chunk)
        return rejection_rules | {
            INVALID_TIME_REASON: pl.col("timestamp").is_null() & pl.col("timed")
        }

    def _parse_timestamps(self, rows: pl.DataFrame) -> pl.DataFrame:
        raw_values = rows["timestamp"]
        if "time_of_day" in rows:
            date, time = pl.col("timestamp").cast(pl.String), pl.col("time_of_day")
            day = date.str.replace(r"[ T]00:00:00(\.0+)?$", "")
            date_and_time = pl.when(time.str.contains(r"^\d\d?:\d\d")).then(day + " " + time)
            full_datetime = pl.when(time.str.len_bytes() >= len("20240315")).then(time)
            raw_values = rows.select(pl.coalesce(date_and_time, full_datetime, date)).to_series()
        timestamps, has_time = self.timestamp_parser.parse_column(raw_values, rows[LINE_COLUMN])
        return rows.with_columns(timestamp=timestamps, timed=has_time)

    def _parse_numbers(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Expr]]:
        names = [name for name in dict.fromkeys([*AMOUNT_ROLES, *_NUMERIC_FIELDS]) if name in rows]
        parsed_columns = {name: self.number_parser.parse_column(rows[name]) for name in names}
        rejection_rules = {}
        if "price" in parsed_columns:
            self.invalid_price_count += (
                parsed_columns["price"].null_count() - rows["price"].null_count()
            )
        if "quantity" in parsed_columns:  # Its sign distinguishes a return from a purchase.
            parsed_columns["counted"] = rows["quantity"].is_not_null()
            rejection_rules["unreadable quantity"] = pl.col("quantity").is_null() & pl.col(
                "counted"
            )
        return rows.with_columns(**parsed_columns), rejection_rules

    def _fill_guest_ids(self, rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
        """Fill each missing `user_id` with the visitor id, else the session id, else the order
        id."""
        if not rows["user_id"].has_nulls():
            return rows
        # If the file has user ids, a prefix keeps session 7 from colliding with user 7.
        session_prefix = "session:" if layout.columns.keys() & {"user_id", "visitor_id"} else ""
        prefixes = {"visitor_id": "", "session_id": session_prefix, "order_id": GUEST_ORDER_PREFIX}
        fallback_ids = [prefix + pl.col(role) for role, prefix in prefixes.items() if role in rows]
        filled_rows = rows.with_columns(user_id=pl.coalesce("user_id", *fallback_ids))
        if "visitor_id" not in rows and (session_prefix or "session_id" not in rows):
            self.guest_row_count += (
                rows["user_id"].null_count() - filled_rows["user_id"].null_count()
            )
        return filled_rows

    def _fill_item_ids(self, rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
        if not (layout.by_title and "title" in rows and rows["item_id"].has_nulls()):
            return rows
        title, id_by_title = pl.col("title"), self.get_title_index()
        product_title = title.str.replace(r"^(.*) - .*$", "${1}")  # "Product - Variant".
        matched_ids = [
            key.replace_strict(id_by_title, default=None, return_dtype=pl.String)
            for key in (title, product_title)
        ]
        rows = rows.with_columns(item_id=pl.coalesce("item_id", *matched_ids))
        self.title_as_id_count += len(
            rows.filter(pl.col("item_id").is_null() & title.is_not_null())
        )
        return rows.with_columns(item_id=pl.coalesce("item_id", title.str.head(MAX_ID_LENGTH)))

    def _normalize_behaviors(self, rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
        import_settings, declared_behaviors = self.settings.reading, self.declared_behaviors
        default_aliases = _REFUND_ALIASES | layout.behaviors
        aliases = {
            name: target
            for name, target in default_aliases.items()
            if name not in declared_behaviors
        }
        aliases |= import_settings.behaviors
        canonical_names = {
            raw_name: normalize_behavior(raw_name)
            for raw_name in rows["behavior"].unique().drop_nulls()
        }
        names = {
            raw_name: aliases.get(name, name) or None for raw_name, name in canonical_names.items()
        }
        codes = {name for name in names.values() if name and name.replace(".", "").isdigit()}
        if unknown_codes := sorted(codes.difference(declared_behaviors))[:8]:
            raise MgatError(
                f"{self.table.name}: the behaviours are codes ({', '.join(unknown_codes)}),"
                " and their"
                " meaning differs by source. Say what each means:"
                f" {' '.join(f'--map {code}=NAME' for code in unknown_codes)}, where NAME is view,"
                " fav,"
                " cart, buy or a name of your own."
            )
        behavior = rows["behavior"].replace_strict(names, default=None, return_dtype=pl.String)
        rows = rows.with_columns(behavior)
        if not behavior.has_nulls():
            return rows
        default = pl.lit(import_settings.behavior or layout.behavior_of_rows, pl.String)
        if not import_settings.behavior and "order_id" in rows:  # An order id implies a purchase.
            default = pl.when(pl.col("order_id").is_not_null()).then(default)
        return rows.with_columns(pl.col("behavior").fill_null(default))


def _extract_logins(rows: pl.DataFrame, chunk: Chunk) -> pl.DataFrame | None:
    if "visitor_id" not in rows or "user_id" not in chunk.layout.columns:
        return None
    rejection_rules = [
        *build_id_rejection_rules("user_id", "user", chunk).values(),
        *build_id_rejection_rules("visitor_id", "", chunk).values(),
    ]
    is_login = (pl.col("visitor_id") != pl.col("user_id")) & ~pl.any_horizontal(rejection_rules)
    return rows.filter(is_login).group_by("visitor_id", "user_id").agg(pl.col("timestamp").min())


def _extract_item_attributes(rows: pl.DataFrame) -> pl.DataFrame | None:
    fields = {name: name for name in _ITEM_FIELDS if name in rows}
    if "listed_price" in rows:
        fields["price"] = "listed_price"
    return rows.select("item_id", "timestamp", **fields) if fields else None
