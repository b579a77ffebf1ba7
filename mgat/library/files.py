"""Writes recommendations to a file, and reads the user ids to export."""

import csv
import re
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow.parquet as parquet

from mgat.domain.ids import placeholder_to_none
from mgat.errors import MgatError
from mgat.spreadsheet import escape_formulas

_USER_COLUMNS = ("userid", "user", "customerid", "customer", "id")
"""In order of preference, lowercased and without spaces or punctuation."""


def require_writable(output_path: Path) -> None:
    if output_path.suffix.lower() not in (".csv", ".parquet"):
        raise MgatError(f"{output_path}: the name must end in .csv or .parquet.")
    if not output_path.parent.is_dir():
        raise MgatError(f"{output_path}: the directory {output_path.parent} does not exist.")


def write_frames(frames: Iterator[pl.DataFrame], output_path: Path) -> int:
    """Write `frames` to `output_path` atomically, and return the row count."""
    first_frame, row_count = next(frames), 0
    with tempfile.TemporaryDirectory(dir=output_path.parent, prefix=".mgat-") as directory:
        temporary_path = Path(directory) / output_path.name
        if output_path.suffix.lower() == ".csv":
            with temporary_path.open("wb") as file:
                for frame in chain([first_frame], frames):
                    flat_frame = frame.with_columns(pl.col(pl.List(pl.String)).list.join("|"))
                    escape_formulas(flat_frame).write_csv(file, include_header=frame is first_frame)
                    row_count += len(frame)
        else:
            with parquet.ParquetWriter(temporary_path, first_frame.to_arrow().schema) as writer:
                for frame in chain([first_frame], frames):
                    writer.write_table(frame.to_arrow())
                    row_count += len(frame)
        temporary_path.replace(output_path)
    return row_count


def read_user_ids(path: Path) -> list[str]:
    """Read a file with one id per line, or a CSV or Parquet file with a `user_id` column."""
    try:
        if path.suffix.lower() == ".parquet":
            frame = pl.read_parquet(path, glob=False)
            column = _find_user_column(path, frame.columns) or 0
            ids = frame.to_series(column).cast(pl.String).to_list()
        else:
            lines = [line for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
            delimiter = max(",;\t", key="".join(lines[:1]).count)
            rows = list(csv.reader(lines, delimiter=delimiter))
            header_index = _find_user_column(path, rows[0]) if rows else None
            column = header_index or 0
            ids = [
                row[column].strip() for row in rows[header_index is not None :] if len(row) > column
            ]
    except (UnicodeDecodeError, csv.Error, pl.exceptions.PolarsError) as error:
        raise MgatError(f"{path} is neither UTF-8 text nor Parquet: {error}") from error
    return list(dict.fromkeys(filter(placeholder_to_none, ids)))


def _find_user_column(path: Path, header: list[str]) -> int | None:
    """Return the index of the user id column, or None for a single unrecognized column."""
    names = [re.sub(r"[\W_]", "", name).lower() for name in header]
    for candidate in _USER_COLUMNS:
        if candidate in names:
            return names.index(candidate)
    if len(names) > 1:
        raise MgatError(f"{path} has several columns. Name the user id column user_id.")
    return None
