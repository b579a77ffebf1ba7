"""Converts the rows of an item file to catalogue changes."""

import html
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import polars as pl
from dateutil import parser

from mgat.domain.ids import MAX_ID_LENGTH
from mgat.domain.items import (
    FIELDS,
    MAX_ATTRIBUTES,
    MAX_DESCRIPTION_LENGTH,
    MAX_TITLE_LENGTH,
    MAX_URL_LENGTH,
    MAX_VALUES,
)
from mgat.ingestion import attributes
from mgat.ingestion.cells import RoleExtractor, build_id_rejection_rules, reject_rows
from mgat.ingestion.layouts import Layout
from mgat.ingestion.numbers import NumberParser
from mgat.ingestion.platforms import NORMALIZERS_BY_LAYOUT, Product
from mgat.ingestion.table import LINE_COLUMN, LIST_SEPARATOR, Chunk, Table
from mgat.settings import ImportSettings
from mgat.storage.catalogue import Change

_TOTAL_ROW_PATTERN = r"(?i)^((grand |sub)?totals?|sum|summe|gesamt|totaal|totale):?$"
_ROLES_KEPT_AS_ATTRIBUTES = ("stock", "published", "status")
_MAX_LENGTH_BY_FIELD = {
    "title": MAX_TITLE_LENGTH,
    "description": MAX_DESCRIPTION_LENGTH,
    "url": MAX_URL_LENGTH,
    "image": MAX_URL_LENGTH,
}


@dataclass(frozen=True)
class ParsedProducts:
    layout: Layout
    changes: list[Change]
    attributes: dict[str, str]
    """The attribute name of each source column."""
    rejected_rows: pl.DataFrame
    row_count: int


def read_products(table: Table, settings: ImportSettings, notes: list[str]) -> ParsedProducts:
    """Parse `table` entirely in memory, because a product's rows may be anywhere in the file."""
    chunks, extractor = list(table.chunks), RoleExtractor(table, notes)
    layout = chunks[-1].layout if chunks else table.layout
    empty = pl.DataFrame(
        schema={LINE_COLUMN: pl.Int64, **dict.fromkeys(layout.used_columns, pl.String)}
    )
    all_rows = pl.concat([empty, *(chunk.rows for chunk in chunks)], how="diagonal_relaxed")
    merged_chunk = Chunk(
        all_rows, layout, [row for chunk in chunks for row in chunk.malformed_rows]
    )
    source = extractor.normalize_rows(merged_chunk)
    rows = extractor.extract_roles(source, merged_chunk)
    columns = _select_attribute_columns(table, source, layout, notes)
    rows = rows.with_columns(
        source[column].cast(pl.String).alias(f"\0{column}") for column in columns
    )
    has_title = pl.col("title").is_not_null() if "title" in rows else pl.lit(False)
    rejection_rules = {
        "no item": pl.col("item_id").is_null(),
        **build_id_rejection_rules("item_id", "item", merged_chunk),
        "a row of totals": pl.col("item_id").str.contains(_TOTAL_ROW_PATTERN) & ~has_title,
    }
    rows, rejected_rows = reject_rows(rows, source, rejection_rules, merged_chunk)
    rows = _parse_prices(rows, NumberParser(table.name, settings.decimal, typed=table.typed), notes)
    if "available" in rows:
        availability = pl.Series(
            map(attributes.parse_availability, rows["available"]), dtype=pl.Boolean
        )
        _warn_unparsable(rows, "available", availability, table.name, notes)
    products = [_build_product(row, columns) for row in rows.iter_rows(named=True)]
    if normalize := NORMALIZERS_BY_LAYOUT.get(layout.name):
        products = normalize(products)
    return ParsedProducts(
        layout,
        _build_changes(products),
        columns,
        rejected_rows,
        len(source) + len(merged_chunk.malformed_rows),
    )


def _select_attribute_columns(
    table: Table, source: pl.DataFrame, layout: Layout, notes: list[str]
) -> dict[str, str]:
    roles = layout.columns.items()
    role_columns = {
        name for role, names in roles if role not in _ROLES_KEPT_AS_ATTRIBUTES for name in names
    }
    name_by_column = {
        column: name
        for column in layout.select_required_columns(table.column_names)
        if column not in role_columns and (name := attributes.normalize_attribute_name(column))
        if not name.startswith("unnamed_") and source[column].count()
    }
    if len(name_by_column) > MAX_ATTRIBUTES:
        notes.append(f"{table.name}: only the first {MAX_ATTRIBUTES} further columns are kept.")
    ignore_pattern = re.compile(layout.ignore or "^$")
    option_pattern = re.compile(r"(option|attribute_)\d+_(name|value)")  # Paired in `platforms`.
    selected_columns = [
        column
        for column, name in name_by_column.items()
        if option_pattern.match(name) or not ignore_pattern.search(name)
    ]
    return {column: name_by_column[column] for column in selected_columns[:MAX_ATTRIBUTES]}


def _parse_prices(
    rows: pl.DataFrame, number_parser: NumberParser, notes: list[str]
) -> pl.DataFrame:
    for name in [name for name in ("price", "sale_price") if name in rows]:
        prices = number_parser.parse_column(rows[name])
        prices = prices.set((prices < 0).fill_null(False), None)
        _warn_unparsable(rows, name, prices, number_parser.source, notes)
        rows = rows.with_columns(prices.alias(name))
    return rows


def _warn_unparsable(
    rows: pl.DataFrame, role: str, parsed_values: pl.Series, source: str, notes: list[str]
) -> None:
    if len(invalid_rows := rows.filter(parsed_values.is_null() & rows[role].is_not_null())):
        notes.append(
            f"{source}: `{role}` is unreadable in {len(invalid_rows):,} rows, and stays as it was"
            f" (item {invalid_rows['item_id'][0]!r} has {invalid_rows[role][0][:40]!r})."
        )


def _build_product(row: dict[str, Any], columns: dict[str, str]) -> Product:
    product = {role: value for role, value in row.items() if value is not None and role[0] != "\0"}
    cells = ((name, row[f"\0{column}"]) for column, name in columns.items())
    product["attributes"] = {name: text for name, text in cells if text is not None}
    sale_started = _is_past(product.get("sale_start"), 0) is not False
    if product.get("sale_price") and sale_started and not _is_past(product.get("sale_end"), -1):
        product["price"] = product["sale_price"]
    return product


@lru_cache(maxsize=1024)
def _is_past(text: str | None, index: int) -> bool | None:
    """Return whether the start (`index` 0) or end (-1) date in `text` has passed.

    `text` is a date, or a feed's `start/end` range. Return None if it is missing or unparsable.
    """
    try:
        timestamp = parser.parse(re.split(r"/(?=\s*\d{4}-)", text or "")[index], ignoretz=True)
    except ValueError, OverflowError:
        return None
    today = datetime.now(UTC).date()
    return timestamp.date() < today if index else timestamp.date() <= today


def _resolve_availability(product: Product) -> bool | None:
    stock, published, status, hidden = (
        attributes.parse_availability(product.get(role))
        for role in ("stock", "published", "status", "hidden")
    )
    explicit_value = attributes.parse_availability(product.get("available"))
    signals = [stock if explicit_value is None else explicit_value, published, status]
    known_signals = [
        signal
        for signal in [*signals, None if hidden is None else not hidden]
        if signal is not None
    ]
    return all(known_signals) if known_signals else None


def _build_changes(products: list[Product]) -> list[Change]:
    rows_by_item: dict[str, list[Product]] = defaultdict(list)
    for product in products:
        product["available"] = _resolve_availability(product)
        rows_by_item[product["item_id"]].append(product)
    category_texts = {product["category"] for product in products if "category" in product}
    known_categories = {name for text in category_texts for name in attributes.split_list(text)}
    categories = {
        text: attributes.split_categories(text, known_categories) for text in category_texts
    }
    changes = [_merge_variants(rows, categories) for rows in rows_by_item.values()]
    texts: dict[str, set[str]] = defaultdict(set)
    for change in changes:
        for name, text in change["attributes"].items():
            texts[name].add(text)
    values = {
        name: attributes.parse_attribute_values(name, distinct_texts)
        for name, distinct_texts in texts.items()
    }
    for change in changes:
        entries = list(change["attributes"].items())[:MAX_ATTRIBUTES]
        change["attributes"] = {name: values[name][text] for name, text in entries} or None
    return [
        {name: value for name, value in change.items() if value is not None} for change in changes
    ]


def _merge_variants(rows: list[Product], categories: dict[str, list[str]]) -> dict[str, Any]:
    """Merge the `rows` of one id: available if any row is, at the lowest price."""
    change = {name: value for row in rows for name, value in row.items() if name in FIELDS}
    for name, value in change.items():
        if isinstance(value, str) and name != "category":
            change[name] = _clean_text(name, value)
    availabilities = [row["available"] for row in rows if row["available"] is not None]
    available_rows = [row for row in rows if "price" in row and row["available"]] or rows
    category_names = [
        name for row in rows if "category" in row for name in categories[row["category"]]
    ]
    return change | {
        "item_id": rows[0]["item_id"],
        "available": any(availabilities) if availabilities else None,
        "price": min((row["price"] for row in available_rows if "price" in row), default=None),
        "category": category_names[:MAX_VALUES] or None,
        "attributes": rows[0]["attributes"] if len(rows) == 1 else _merge_attributes(rows),
    }


def _merge_attributes(rows: list[Product]) -> dict[str, str]:
    """Merge the attributes of `rows`. Differing strings become a list; numbers keep the first."""
    texts: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        for name, text in row["attributes"].items():
            texts[name][text] = None
    return {
        name: next(iter(values))
        if len(values) == 1 or all(map(attributes.is_number, values))
        else LIST_SEPARATOR + LIST_SEPARATOR.join(values)
        for name, values in texts.items()
    }


def _clean_text(field: str, text: str) -> str | None:
    if field == "description":
        text = " ".join(html.unescape(re.sub(r"</?[a-zA-Z!][^<>]*>", " ", text)).split())
    elif LIST_SEPARATOR in text:
        text = next(iter(attributes.split_list(text)), "")
    return text.replace("\0", "")[: _MAX_LENGTH_BY_FIELD.get(field, MAX_ID_LENGTH)] or None
