"""Finds the header among the first rows of a file that may have been edited by hand."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from mgat.errors import MgatError
from mgat.ingestion.layout_errors import build_unknown_layout_error
from mgat.ingestion.layouts import Layout, LayoutDetector, match_headerless_layout

MAX_TITLE_LINES = 50
MAX_COLUMNS = 5000


@dataclass(frozen=True)
class Header:
    column_names: list[str]
    layout: Layout
    line_count: int
    """The number of lines before the first data row."""
    delimiter: str


def find_header(
    rows: Iterable[tuple[int, str, list[str]]], name: str, detector: LayoutDetector
) -> Header:
    """Return the header of the first row that matches a layout, skipping title rows.

    Each of `rows` is a zero-based line index, a delimiter, and the line split by that delimiter.
    """
    configured_columns, widest_row = detector.settings.columns, list[str]()
    for line_index, delimiter, cells in rows:
        cells = [cell.strip() for cell in cells]
        if len(cells) > MAX_COLUMNS:
            raise MgatError(f"{name} has over {MAX_COLUMNS:,} columns.")
        if sum(map(_is_name, cells)) > sum(map(_is_name, widest_row)):
            widest_row = cells
        if layout := detector.detect_layout(cells):
            if duplicates := [column for column in layout.used_columns if cells.count(column) > 1]:
                raise MgatError(f"{name} has two columns called {duplicates[0]!r}. Rename one.")
            return Header(cells, layout, line_index + 1, delimiter)
        headerless_match = match_headerless_layout(cells)
        if configured_columns and len(cells) == len(configured_columns) and any(cells):
            headerless_match = "given columns", configured_columns
        if headerless_match and (layout := detector.detect_layout(headerless_match[1])):
            return Header(
                headerless_match[1],
                replace(layout, name=headerless_match[0]),
                line_index,
                delimiter,
            )
    raise build_unknown_layout_error(name, widest_row, detector)


def _is_name(cell: str) -> bool:
    return any(map(str.isalpha, cell))
