"""Flattens nested records: fields get dotted names, and an item list yields one row per item."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from types import NoneType
from typing import Any

import orjson
import polars as pl

from mgat.errors import MgatError
from mgat.ingestion.formats.header import MAX_COLUMNS
from mgat.ingestion.layout_errors import build_unknown_layout_error
from mgat.ingestion.layouts import Layout, LayoutDetector
from mgat.ingestion.table import LINE_COLUMN, Chunk, Table, to_text

RECORDS_PER_CHUNK = 20_000
_MAX_DEPTH = 6
_MAX_FIELDS = 100_000
Record = dict[str, Any]
FieldTree = dict[str, "FieldTree"]
"""Nested field names. The key "" marks a field that has had a scalar value."""
Row = dict[str, str | None]
_LEAF: FieldTree = {}
_NESTED_TYPES = (dict, list)


@dataclass
class RecordBlock:
    records: list[tuple[int, Record]] = field(default_factory=list)
    """Pairs of line number and record."""
    malformed_rows: list[tuple[int, str, str]] = field(default_factory=list)


def read_records(blocks: Iterator[RecordBlock], name: str, detector: LayoutDetector) -> Table:
    names: list[str] = []

    def iter_chunks() -> Iterator[Chunk]:
        tree: FieldTree = {}
        for block in blocks:
            for _, record in block.records:
                _collect_fields(record, tree, _MAX_DEPTH)
            names[:] = _iter_paths(tree, "")
            if (layout := detector.detect_layout(names)) is None:
                raise build_unknown_layout_error(name, names, detector)
            if len(names) > (limit := _MAX_FIELDS if layout.has_events else MAX_COLUMNS):
                raise MgatError(f"{name} has over {limit:,} different fields.")
            yield _build_chunk(block, tree, layout, layout.select_required_columns(names))

    remaining_chunks = iter_chunks()
    if (first_chunk := next(remaining_chunks, None)) is None:
        raise MgatError(f"{name} is empty.")
    return Table(
        name, names, first_chunk.layout, chain([first_chunk], remaining_chunks), typed=True
    )


def expand_json_column(table: Table, detector: LayoutDetector) -> Table:
    """Expand the JSON column in which warehouse exports store items, if `table` has one."""
    column = table.layout.json_items_column
    if column is None:
        return table

    def iter_blocks() -> Iterator[RecordBlock]:
        for chunk in table.chunks:
            block = RecordBlock(malformed_rows=list(chunk.malformed_rows))
            for record in chunk.rows.iter_rows(named=True):
                line = record.pop(LINE_COLUMN)
                try:
                    record[column] = orjson.loads(record.get(column) or "null")
                except orjson.JSONDecodeError:
                    block.malformed_rows.append((line, f"{column} is not JSON", ""))
                else:
                    block.records.append((line, record))
            if chunk.rows.height and not block.records:
                raise build_unknown_layout_error(table.name, table.column_names, detector)
            yield block

    return read_records(iter_blocks(), table.name, detector)


def _collect_fields(record: Record, tree: FieldTree, depth: int) -> None:
    for key, value in record.items():
        subtree = tree.get(key)
        if subtree is None:
            subtree = tree[key] = {}
        if type(value) not in _NESTED_TYPES:
            subtree[""] = _LEAF
            continue
        for element in value if type(value) is list else (value,):
            if type(element) is not dict:
                subtree[""] = _LEAF
            elif depth:
                _collect_fields(element, subtree, depth - 1)


def _iter_paths(tree: FieldTree, prefix: str) -> Iterator[str]:
    for key, subtree in tree.items():
        if key and subtree.keys() == {""}:
            yield prefix + key
        elif key:
            yield from _iter_paths(subtree, f"{prefix}{key}.")


@dataclass(frozen=True, slots=True)
class _FieldNode:
    key: str
    path: str
    children: list[_FieldNode]
    contains_items: bool


def _build_field_plan(
    tree: FieldTree, prefix: str, required_columns: list[str], item_columns: list[str]
) -> list[_FieldNode]:
    """Return the nodes of `tree` that lead to `required_columns`."""
    plan = []
    for key, subtree in tree.items():
        path = prefix + key
        children = (
            _build_field_plan(subtree, f"{path}.", required_columns, item_columns) if key else []
        )
        if children or (key and path in required_columns):
            contains_items = any(f"{column}.".startswith(f"{path}.") for column in item_columns)
            plan.append(_FieldNode(key, path, children, contains_items))
    return plan


def _build_chunk(
    block: RecordBlock, tree: FieldTree, layout: Layout, required_columns: list[str]
) -> Chunk:
    plan = _build_field_plan(tree, "", required_columns, layout.columns.get("item_id", []))
    if (
        not any(node.children for node in plan)
        and (flat_frame := _build_flat_frame(block, plan)) is not None
    ):
        return Chunk(flat_frame, layout, block.malformed_rows)
    rows, line_numbers = [], []
    for line, record in block.records:
        record_rows = _flatten_record(record, plan)
        rows += record_rows
        line_numbers += [line] * len(record_rows)
    columns = [
        pl.Series(path, [row.get(path) for row in rows], pl.String) for path in required_columns
    ]
    return Chunk(
        pl.DataFrame([*columns, pl.Series(LINE_COLUMN, line_numbers, pl.Int64)]),
        layout,
        block.malformed_rows,
    )


def _build_flat_frame(block: RecordBlock, plan: list[_FieldNode]) -> pl.DataFrame | None:
    """Build the frame by column, which is faster. Return None if a record has a list of items."""
    columns = [pl.Series(LINE_COLUMN, [line for line, _ in block.records], pl.Int64)]
    for node in plan:
        values = [record.get(node.key) for _, record in block.records]
        value_types = set(map(type, values))
        if node.contains_items and list in value_types:
            return None
        texts = values if value_types <= {str, NoneType} else list(map(to_text, values))
        columns.append(pl.Series(node.path, texts, pl.String))
    return pl.DataFrame(columns)


def _flatten_record(record: Record, plan: list[_FieldNode]) -> list[Row]:
    shared_fields: Row = {}
    rows: list[Row] = []
    for node in plan:
        value = record.get(node.key)
        if value is None:
            continue
        if node.children:
            values = value if type(value) is list else [value]
            child_rows = [
                row
                for item in values
                if type(item) is dict
                for row in _flatten_record(item, node.children)
            ]
        elif node.contains_items and type(value) is list:
            child_rows = [{node.path: to_text(item)} for item in value]
        else:
            shared_fields[node.path] = value if type(value) is str else to_text(value)
            continue
        if len(child_rows) == 1:
            shared_fields |= child_rows[0]
        elif node.contains_items:
            rows = rows or child_rows
        else:
            shared_fields |= _merge_into_lists(child_rows)
    return [shared_fields | row for row in rows] or [shared_fields]


def _merge_into_lists(rows: Iterable[Row]) -> Row:
    values_by_path: dict[str, list[str | None]] = {}
    for row in rows:
        for path, value in row.items():
            values_by_path.setdefault(path, []).append(value)
    return {path: to_text(values) for path, values in values_by_path.items()}
