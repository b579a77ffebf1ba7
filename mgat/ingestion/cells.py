"""Extracts one string column per role from a source's columns, and rejects invalid rows."""

import polars as pl

from mgat.domain.ids import MAX_ID_LENGTH, PLACEHOLDERS
from mgat.errors import MgatError
from mgat.ingestion.layouts import IDENTITY_ROLES, Layout
from mgat.ingestion.table import LINE_COLUMN, Chunk, Table

_ESSENTIAL_ROLES = ("user_id", "visitor_id", "item_id", "timestamp")
_ID_ROLES = (
    *IDENTITY_ROLES,
    "item_id",
    "event_id",
    "order_id",
    "list_id",
    "group",
    "category",
    "behavior",
)
_ROUNDED_ID_PATTERN = r"^\d([.,]\d+)?E\+\d+$|^\d[\d.,]*e\+\d+$"
"""A long number that a spreadsheet rounded to scientific notation, such as 2.10381E+18."""
_ROUNDED_TIME_PATTERN = r"^\d([.,]\d{1,8})?[Ee]\+\d+$"
_REJECTED_ROW_SCHEMA = pl.Schema(
    {"line": pl.Int64(), "reason": pl.String(), "user_id": pl.String(), "row": pl.String()}
)


class RoleExtractor:
    """Extracts the role columns of one table, chunk by chunk."""

    def __init__(self, table: Table, notes: list[str]) -> None:
        self.table, self.notes = table, notes
        self._rounded_columns: set[str] = set()
        self._fractional_columns: set[str] = set()

    def normalize_rows(self, chunk: Chunk) -> pl.DataFrame:
        """Return the rows of `chunk` with empty cells as null, without blank rows or repeated
        headers."""
        rows = chunk.rows
        if not self.table.typed:
            text = (pl.selectors.string() - pl.selectors.by_name(chunk.clean_columns)).as_expr()
            rows = rows.with_columns(text.str.strip_chars())
            name = rows.columns[0] if rows.columns[0] != LINE_COLUMN else rows.columns[-1]
            item_column = chunk.layout.columns.get("item_id", [name])[0]
            is_nonempty = pl.any_horizontal(pl.exclude(LINE_COLUMN) != "").fill_null(False)
            keep_mask = rows.select(
                is_nonempty & select_column(item_column).ne_missing(item_column)
            ).to_series()
            rows = rows if keep_mask.all() else rows.filter(keep_mask)
        text_columns = (
            series
            for series in rows
            if series.dtype == pl.String and series.name not in chunk.digit_columns
        )
        return rows.with_columns(map(_nullify_placeholders, text_columns))

    def extract_roles(self, rows: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
        """Return the line number column and one column per role of `chunk.layout`."""
        role_columns = [rows[LINE_COLUMN]]
        for role, names in chunk.layout.columns.items():
            candidates = [
                self._clean_column(rows[name], rows[LINE_COLUMN], role, chunk) for name in names
            ]
            if len(candidates) > 1 and any(
                cells.dtype != candidates[0].dtype for cells in candidates
            ):
                candidates = [cells.cast(pl.String) for cells in candidates]
            values, *fallbacks = candidates
            if fallbacks and values.has_nulls():
                values = pl.select(pl.coalesce(candidates)).to_series()
            role_columns.append(values.alias(role))
        return pl.DataFrame(role_columns)

    def _clean_column(
        self, cells: pl.Series, line_numbers: pl.Series, role: str, chunk: Chunk
    ) -> pl.Series:
        if cells.dtype != pl.String:
            return cells if role == "timestamp" else cells.cast(pl.String)
        if cells.name not in chunk.clean_columns and role in (*_ID_ROLES, "timestamp", "brand"):
            self._check_rounding(cells, line_numbers, role)
        if cells.name in self._rounded_columns:
            return cells.clear(len(cells))
        if role in _ID_ROLES and cells.name not in chunk.digit_columns:
            cells = self._strip_zero_fraction(cells)
        if role == "user_id" and chunk.layout.no_user:
            cells = cells.set(cells.is_in(chunk.layout.no_user), None)
        return cells

    def _strip_zero_fraction(self, cells: pl.Series) -> pl.Series:
        """Turn 41.0 into 41, unless the column also has fractions such as 41.5.

        pandas writes integers as floats in a column with missing values.
        """
        if cells.name in self._fractional_columns:
            return cells
        if not any(cells.str.ends_with(suffix).any() for suffix in (".0", ",0")):
            return cells
        if cells.str.contains(r"^-?\d+[.,]\d*[1-9]\d*$").any():
            self._fractional_columns.add(cells.name)
            return cells
        return cells.str.replace(r"^(-?\d+)[.,]0$", "${1}")

    def _check_rounding(self, cells: pl.Series, line_numbers: pl.Series, role: str) -> None:
        if cells.name in self._rounded_columns or not cells.str.contains("+", literal=True).any():
            return
        is_rounded = cells.str.contains(
            _ROUNDED_TIME_PATTERN if role == "timestamp" else _ROUNDED_ID_PATTERN
        )
        if not is_rounded.any():
            return
        index = is_rounded.arg_true()[0]
        message = (
            f"{self.table.name} line {line_numbers[index]}:"
            f" column {cells.name!r} has {cells[index]},"
            " a long number that a spreadsheet has rounded."
        )
        if role in _ESSENTIAL_ROLES:
            raise MgatError(
                f"{message} Different values would be merged. Export the file again, without"
                " saving it from a spreadsheet."
            )
        self._rounded_columns.add(cells.name)
        self.notes.append(f"{message} That column is left out.")


def _nullify_placeholders(cells: pl.Series) -> pl.Series:
    is_placeholder = cells.is_in(PLACEHOLDERS)
    return cells.set(is_placeholder, None) if is_placeholder.any() else cells


def build_id_rejection_rules(role: str, label: str, chunk: Chunk) -> dict[str, pl.Expr]:
    """Return a predicate per rejection reason for the ids of `role`, called `label` in reasons."""
    value, names = pl.col(role), chunk.layout.columns.get(role, [])
    if names and chunk.clean_columns.issuperset(names):
        return {f"{label} over {MAX_ID_LENGTH} characters": value.str.len_bytes() > MAX_ID_LENGTH}
    return {
        f"{label} over {MAX_ID_LENGTH} characters": value.str.len_chars() > MAX_ID_LENGTH,
        f"{label} holds a control character": value.str.contains(r"[\x00-\x1f]"),
    }


def reject_rows(
    rows: pl.DataFrame, source: pl.DataFrame, rejection_rules: dict[str, pl.Expr], chunk: Chunk
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split `rows` into the valid ones and those that match any of `rejection_rules`.

    A rejected row has its line number, first reason, user id and non-identifying cells.
    """
    malformed_rows = [(line, reason, None, text) for line, reason, text in chunk.malformed_rows]
    rejected_rows = pl.DataFrame(malformed_rows, _REJECTED_ROW_SCHEMA, orient="row")
    is_invalid = rows.select(
        pl.any_horizontal(rejection_rules.values()).fill_null(False)
    ).to_series()
    if not is_invalid.any():
        return rows, rejected_rows
    cells = source.filter(is_invalid).select(_select_non_identity_columns(chunk.layout))
    invalid_rows = rows.filter(is_invalid).select(
        line=LINE_COLUMN,
        reason=pl.coalesce(
            pl.when(predicate).then(pl.lit(reason)) for reason, predicate in rejection_rules.items()
        ),
        user_id=pl.col("user_id") if "user_id" in rows else pl.lit(None, pl.String),
        row=cells.to_struct().struct.json_encode() if cells.width else pl.lit(None, pl.String),
    )
    return rows.filter(~is_invalid), pl.concat([rejected_rows, invalid_rows]).sort("line")


def _select_non_identity_columns(layout: Layout) -> list[pl.Expr]:
    identity_columns = {name for role in IDENTITY_ROLES for name in layout.columns.get(role, [])}
    return [select_column(name) for name in sorted(layout.used_columns - identity_columns)]


def select_column(name: str) -> pl.Expr:
    """Select the column `name` literally. `pl.col` treats `^a$` or `*` as a pattern."""
    return pl.selectors.by_name(name).as_expr()
