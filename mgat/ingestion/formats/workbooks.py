"""Excel and OpenDocument workbooks. A sheet is held in memory while it is read."""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from itertools import chain, islice
from pathlib import Path

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from mgat.errors import MgatError
from mgat.ingestion.formats.header import MAX_TITLE_LINES, find_header
from mgat.ingestion.layout_errors import UnknownLayoutError
from mgat.ingestion.layouts import LayoutDetector
from mgat.ingestion.table import LINE_COLUMN, Chunk, Table, to_text

MAX_UNPACKED_BYTES = 512 << 20
MAX_CELLS = 30_000_000
_MAX_EXACT_NUMBER = 1e15 - 1
"""A spreadsheet keeps 15 digits of a number."""
_ROWS_PER_CHUNK = 50_000


def read_workbook(
    path: Path, name: str, detector: LayoutDetector, notes: list[str]
) -> Iterator[Table]:
    """Yield a table for each sheet whose layout is recognized."""
    _check_size(path, name)
    layout_errors = {}
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheet_names = workbook.sheet_names
            for sheet_name in sheet_names:
                sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
                try:
                    table = _read_sheet(sheet, name, len(sheet_names) > 1, detector)
                except UnknownLayoutError as layout_error:
                    layout_errors[sheet_name] = layout_error
                else:
                    yield table
    except CalamineError as error:
        raise MgatError(f"{name} is damaged or not a workbook: {error}") from error
    if len(layout_errors) == len(sheet_names):
        raise max(layout_errors.values(), key=lambda layout_error: len(str(layout_error)))
    notes += [
        f"Skipped sheet {sheet_name!r} of {name}: its columns are unknown."
        for sheet_name in layout_errors
    ]


def _read_sheet(
    sheet: CalamineSheet, name: str, has_multiple_sheets: bool, detector: LayoutDetector
) -> Table:
    cells = sheet.iter_rows() if sheet.start else []
    rows = ([to_text(cell, _MAX_EXACT_NUMBER) or "" for cell in row] for row in cells)
    head = list(islice(rows, MAX_TITLE_LINES))
    header = find_header(
        ((row_index, "", row) for row_index, row in enumerate(head)), name, detector
    )
    positions = {
        column: header.column_names.index(column)
        for column in header.layout.select_required_columns(header.column_names)
    }

    def iter_chunks() -> Iterator[Chunk]:
        numbered_rows = islice(enumerate(chain(head, rows), 1), header.line_count, None)
        while block := list(islice(numbered_rows, _ROWS_PER_CHUNK)):
            columns = {
                column: [row[index] for _, row in block] for column, index in positions.items()
            }
            yield Chunk(
                pl.DataFrame({**columns, LINE_COLUMN: [line for line, _ in block]}), header.layout
            )

    return Table(
        f"{name} [{sheet.name}]" if has_multiple_sheets else name,
        header.column_names,
        header.layout,
        iter_chunks(),
    )


def _check_size(path: Path, name: str) -> None:
    """Reject an oversized workbook. Every cell in a sheet's range uses memory, even if empty."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        too_large = (
            sum(member_info.file_size for member_info in archive.infolist()) > MAX_UNPACKED_BYTES
        )
        for member in archive.namelist():
            with archive.open(member) as file:
                dimension = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', file.read(4096))
            if dimension:
                width = reduce(lambda number, letter: number * 26 + letter - 64, dimension[1], 0)
                too_large |= width * int(dimension[2]) > MAX_CELLS
    if too_large:
        raise MgatError(
            f"{name} is over {MAX_UNPACKED_BYTES >> 20} MiB unpacked, or has a sheet of over"
            f" {MAX_CELLS:,} cells. Save the sheet as CSV (UTF-8) and import that."
        )
