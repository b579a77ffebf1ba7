"""The chunked table that every source reader produces."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal

import polars as pl
import pyarrow as pa

from mgat.errors import MgatError
from mgat.ingestion.layouts import Layout

LINE_COLUMN = "\0line"
LIST_SEPARATOR = "\x1f"
"""Precedes each element of a list that is encoded in a string cell."""
ROWS_PER_CHUNK = 200_000
MAX_ROW_BYTES = 8 << 20
MAX_MALFORMED_ROWS = 100_000
"""A file is rejected once its malformed rows exceed both this and 1% of the rows read."""
_CORRUPT_FILE_ERRORS = (
    pa.ArrowException,
    pl.exceptions.PolarsError,
    EOFError,
    RecursionError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    csv.Error,
    OSError,
)


@dataclass(frozen=True)
class Chunk:
    rows: pl.DataFrame
    """The source's columns as strings or datetimes, plus `LINE_COLUMN`."""
    layout: Layout
    """May differ between chunks, because later JSON records can add fields."""
    malformed_rows: list[tuple[int, str, str]] = field(default_factory=list)
    """The line number, reason and text of each row that could not be split into columns."""
    clean_columns: frozenset[str] = frozenset()
    """Columns with no empty string, space, control character or `+`, which skip some checks."""
    digit_columns: frozenset[str] = frozenset()
    """The subset of `clean_columns` that contains only digits."""


@dataclass(frozen=True)
class Table:
    name: str
    column_names: list[str]
    layout: Layout
    chunks: Iterator[Chunk]
    typed: bool = False
    """Whether values are exact. If not, surrounding whitespace is stripped."""
    held_out: bool = False


def to_text(value: object, max_exact: float = 2**53) -> str | None:
    """Convert `value` to a string. An integral float loses its `.0`.

    A float above `max_exact` gets an exponent, so that it is later rejected as an id.
    """
    if value is None or isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) <= max_exact else f"{value:e}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return (
            "".join(
                f"{LIST_SEPARATOR}{to_text(element)}" for element in value if element is not None
            )
            or None
        )
    if isinstance(value, Decimal):
        return f"{value:f}" if abs(value.adjusted()) < 40 else str(value)
    return value.isoformat() if isinstance(value, date | time) else str(value)


@contextmanager
def translate_corruption_errors(name: str) -> Iterator[None]:
    """Raise parser errors as an `MgatError` that names the file. Disk and S3 errors propagate."""
    try:
        yield
    except _CORRUPT_FILE_ERRORS as error:
        if isinstance(error, OSError) and (error.errno or str(error).startswith("S3")):
            raise
        raise MgatError(f"{name} is damaged or truncated: {error}") from error


def copy_strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with copied strings, because views would keep the whole chunk in memory."""
    return rows.with_columns(pl.col(pl.String) + "")


def exceeds_malformed_limit(malformed_count: int, row_count: int) -> bool:
    return malformed_count > max(MAX_MALFORMED_ROWS, row_count // 100)


def build_malformed_file_error(name: str, line: int, reason: str) -> MgatError:
    return MgatError(
        f"{name} has over {MAX_MALFORMED_ROWS:,} rows that cannot be read, so nothing was stored."
        f" At line {line}: {reason}."
    )


def build_long_row_error(name: str, limit: int = MAX_ROW_BYTES) -> MgatError:
    return MgatError(
        f"{name} has a row of over {limit >> 20} MiB. A quote may not be closed, or the"
        " line breaks may be missing."
    )
