"""Reads CSV and other delimited text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv

from mgat.errors import MgatError
from mgat.ingestion.formats.blocks import classify_columns, parse_regular_block
from mgat.ingestion.formats.header import MAX_TITLE_LINES, Header, find_header
from mgat.ingestion.formats.text import iter_blocks, open_block_stream, open_text
from mgat.ingestion.layouts import LayoutDetector
from mgat.ingestion.table import (
    LINE_COLUMN,
    MAX_ROW_BYTES,
    Chunk,
    Table,
    build_long_row_error,
    build_malformed_file_error,
    exceeds_malformed_limit,
)

DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
"""The block size and maximum row length of event files. Arrow reads 32 blocks ahead."""
_BLOCKS_PER_CHUNK = 16


@dataclass(frozen=True)
class _DelimitedHeader(Header):
    byte_count: int
    """The number of bytes before the first data row."""
    padded_quotes: bool
    """Whether spaces precede quotes, as in `a, "b"`. Arrow keeps such quotes in the value."""


def read_delimited(path: Path, name: str, detector: LayoutDetector) -> Table:
    encoding = detector.settings.encoding
    with open_text(path, name, encoding) as stream:
        head = stream.read(_HEAD_BYTES).decode(errors="ignore")
    if not head.strip():
        raise MgatError(f"{name} is empty.")
    lines = list(io.StringIO(head, newline=""))
    splits = (
        (line_index, delimiter, _split_line(line, delimiter))
        for line_index, line in enumerate(lines[:MAX_TITLE_LINES])
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True)
    )
    header = find_header(splits, name, detector)
    delimiter = header.delimiter
    delimited_header = _DelimitedHeader(
        _align_column_names(header, lines),
        header.layout,
        header.line_count,
        delimiter,
        byte_count=len("".join(lines[: header.line_count]).encode()),
        padded_quotes=bool(re.search(f'[{delimiter}] +"[^"{delimiter}\r\n]', head)),
    )
    return Table(
        name,
        delimited_header.column_names,
        delimited_header.layout,
        _iter_chunks(path, name, encoding, delimited_header),
    )


def _split_line(line: str, delimiter: str) -> list[str]:
    text = line[:100_000].replace("\0", "")
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _align_column_names(header: Header, lines: list[str]) -> list[str]:
    """Adjust the header's names for trailing empty fields, or for R's row number column."""
    rows = [
        _split_line(line, header.delimiter)
        for line in lines[header.line_count :][:20]
        if line.strip()
    ]
    widths = {len(row) for row in rows}
    if (
        len(widths) == 1
        and min(widths) < len(header.column_names)
        and not any(header.column_names[min(widths) :])
    ):
        return header.column_names[: min(widths)]
    if widths != {len(header.column_names) + 1}:
        return header.column_names
    numbers = [int(row[0]) for row in rows if row[0].isdecimal()]
    if lines[header.line_count].startswith('"') and len(rows) == len(set(numbers)) and rows[0][-1]:
        return ["", *header.column_names]
    return header.column_names if any(row[-1] for row in rows) else [*header.column_names, ""]


def _iter_chunks(path: Path, name: str, encoding: str, header: _DelimitedHeader) -> Iterator[Chunk]:
    """Yield chunks with spreadsheet row numbers: a quoted line break does not start a new row."""
    column_indexes = sorted(
        map(header.column_names.index, header.layout.select_required_columns(header.column_names))
    )
    columns = {str(position): header.column_names[position] for position in column_indexes}
    line = header.line_count + 1
    with open_text(path, name, encoding) as stream:
        stream.read(header.byte_count)
        while block := stream.read(_BLOCK_BYTES * _BLOCKS_PER_CHUNK):
            block += stream.readline(_BLOCK_BYTES)
            rows = parse_regular_block(
                block, len(header.column_names), header.delimiter, _BLOCK_BYTES
            )
            if rows is None:
                # Arrow drops a leading byte order mark, which must not be the data's own.
                blocks = chain([codecs.BOM_UTF8 + block], iter_blocks(stream))
                remaining_stream = open_block_stream(blocks)
                yield from _iter_irregular_chunks(remaining_stream, name, header, columns, line)
                return
            rows = rows.select(list(columns)).rename(columns).rechunk()
            clean_columns, digit_columns = classify_columns(
                rows.to_arrow(compat_level=pl.CompatLevel.oldest())
            )
            line_numbers = pl.int_range(line, line := line + len(rows), eager=True).alias(
                LINE_COLUMN
            )
            yield Chunk(
                rows.with_columns(line_numbers), header.layout, [], clean_columns, digit_columns
            )


def _iter_irregular_chunks(
    stream: IO[bytes], name: str, header: _DelimitedHeader, columns: dict[str, str], line: int
) -> Iterator[Chunk]:
    """Parse `stream`, which starts at `line`, with Arrow, which reports each ragged row."""
    column_indexes, line_offset = list(map(int, columns)), line - 1
    invalid_rows: list[tuple[int, int, str]] = []
    invalid_counter = count(1)
    block_bytes = _BLOCK_BYTES if header.layout.has_events else MAX_ROW_BYTES

    def handle_invalid_row(row: Any) -> str:
        is_padded = (
            row.actual_columns
            > row.expected_columns
            > row.text.rstrip(header.delimiter).count(header.delimiter)
        )
        if not is_padded and exceeds_malformed_limit(
            next(invalid_counter), line_offset + row.number
        ):
            return "error"
        invalid_rows.append((line_offset + row.number, row.actual_columns, row.text))
        return "skip"

    try:
        reader = arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                column_names=[str(position) for position in range(len(header.column_names))],
                block_size=block_bytes,
                use_threads=False,  # With threads, Arrow does not number the invalid rows.
            ),
            arrow_csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                include_columns=list(columns),
                column_types=dict.fromkeys(columns, "string"),
                check_utf8=False,
                strings_can_be_null=True,
                null_values=[""],
            ),
        )
        while batches := list(islice(reader, _BLOCKS_PER_CHUNK)):
            batch = pa.Table.from_batches(batches).rename_columns(columns)
            skipped_lines = [number for number, _, _ in invalid_rows]
            line_numbers = np.arange(line, line + len(batch) + len(skipped_lines))
            line_numbers = (
                line_numbers[~np.isin(line_numbers, skipped_lines)][: len(batch)]
                if skipped_lines
                else line_numbers
            )
            line = line_numbers[-1] + 1 if len(line_numbers) else line
            batch_invalid_rows = [row for row in invalid_rows if row[0] < line]
            del invalid_rows[: len(batch_invalid_rows)]
            rows = pl.DataFrame(batch).with_columns(pl.Series(LINE_COLUMN, line_numbers))
            if header.padded_quotes:
                rows = rows.with_columns(pl.col(pl.String).str.replace(r'^ +"(.*)" *$', "${1}"))
            if batch_invalid_rows:
                yield _merge_invalid_rows(rows, batch_invalid_rows, header, column_indexes)
            else:
                yield Chunk(rows, header.layout, [], *classify_columns(batch))
        empty_frame = pl.DataFrame(
            schema={**dict.fromkeys(columns.values(), pl.String), LINE_COLUMN: pl.Int64}
        )
        yield _merge_invalid_rows(empty_frame, invalid_rows, header, column_indexes)
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise build_long_row_error(name, block_bytes) from error
        if "Expected" in str(error) and invalid_rows:
            line, width, _ = invalid_rows[-1]
            reason = f"{width} fields, where the header has {len(header.column_names)}"
            raise build_malformed_file_error(name, line, reason) from error
        raise


def _merge_invalid_rows(
    rows: pl.DataFrame,
    invalid_rows: list[tuple[int, int, str]],
    header: _DelimitedHeader,
    column_indexes: list[int],
) -> Chunk:
    """Add to `rows` the `invalid_rows` that differ only by trailing empty fields; reject the
    rest."""
    width, repaired_rows, malformed_rows = len(header.column_names), [], []
    for line, field_count, text in invalid_rows:
        if not text.strip(f' \t"{header.delimiter}'):
            continue
        if "\n" in text:
            malformed_rows.append(
                (line, "a quote is not closed, so several lines ran together", text)
            )
            continue
        cells = _split_line(text, header.delimiter)
        named_width = max(position for position, name in enumerate(header.column_names) if name) + 1
        if len(cells) >= named_width and not "".join(cells[named_width:]).strip():
            repaired_rows.append([*(cells[position] for position in column_indexes), line])
        else:
            malformed_rows.append(
                (line, f"{'more' if field_count > width else 'fewer'} fields than the header", text)
            )
    if repaired_rows:
        rows = pl.concat(
            [rows, pl.DataFrame(repaired_rows, schema=rows.schema, orient="row")]
        ).sort(LINE_COLUMN)
    return Chunk(rows, header.layout, malformed_rows)
