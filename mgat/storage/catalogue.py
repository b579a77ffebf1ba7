"""The stored catalogue. A change sets only the fields that it contains.

An explicit value, from an item file or a request, takes precedence over one observed in event rows,
regardless of order. A row's `shown_at` holds the event timestamp of each observed value; a value
without an entry is explicit. An explicitly cleared field has the timestamp `FOREVER`.
"""

from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

import orjson
import sqlalchemy as sa

from mgat import clock
from mgat.domain.items import FIELDS, MAX_ATTRIBUTES, Item, parse_item_row
from mgat.errors import ConflictError
from mgat.storage.database import allocate_seq, build_insert
from mgat.storage.schema import items, select_rows_in
from mgat.storage.store import Store

Row = dict[str, Any]
"""A row of the items table."""
Change = Mapping[str, Any]
"""An `item_id`, and some of `FIELDS`."""
Observations = Mapping[str, Mapping[str, tuple[Any, int]]]
"""The latest value observed in event rows and its timestamp, by item id and field."""

ITEMS_QUERY = sa.select(*items.c[Item._fields])
_VISIBLE_FIELDS = ("listed", *FIELDS)
_COLUMNS = [str(column.name) for column in items.c]
_JSON_COLUMNS = {column.name for column in items.c if isinstance(column.type, sa.JSON)}
_BLANK_ROW = Item("", listed=False)._asdict() | {"shown_at": None}
_get_column_values, _get_visible_values = itemgetter(*_COLUMNS), itemgetter(*_VISIBLE_FIELDS)


def put_items(store: Store, changes: Iterable[Change]) -> int:
    """Apply the changes in order, and return the number of items that differ afterwards."""
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        row_pairs = apply_changes(connection, seq, changes)
        if not row_pairs:
            connection.rollback()
    return sum(after["seq"] == seq for _, after in row_pairs)


def delete_item(store: Store, item_id: str) -> None:
    """Clear the item's fields, and exclude it from lists until it is explicitly added again."""
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        before = _read_rows(connection, [item_id])[item_id]
        after = _build_blank_row(item_id) | {
            "available": False,
            "shown_at": {"listed": clock.FOREVER},
        }
        _write_changes(connection, seq, [(before, after)])


def read_listed_items(store: Store, item_ids: list[str]) -> list[Row]:
    with store.engine.connect() as connection:
        rows = _read_rows(connection, sorted(item_ids)).values()
    return [{name: row[name] for name in ("item_id", *FIELDS)} for row in rows if row["listed"]]


def read_items(connection: sa.Connection, after_seq: int = 0) -> list[Item]:
    """Return the items that changed after `after_seq`, including unlisted ones."""
    # With ORDER BY, SQLite would walk the whole table along its key to find one changed row.
    rows = connection.execute(ITEMS_QUERY.where(items.c.seq > after_seq))
    return sorted(map(parse_item_row, rows), key=lambda item: item.item_id)


def read_explicit_values(connection: sa.Connection, field: str) -> dict[str, Any]:
    """Return `field` by listed item id, omitting values that were observed in event rows."""
    is_explicit = items.c.shown_at[field].as_string().is_(None)
    query = sa.select(items.c.item_id, items.c[field]).where(items.c.listed, is_explicit)
    return {item_id: value for item_id, value in connection.execute(query) if value is not None}


def apply_changes(
    connection: sa.Connection,
    seq: int,
    changes: Iterable[Change],
    observations: Observations | None = None,
) -> list[tuple[Row, Row]]:
    """Apply `observations`, then `changes`. Return (before, after) for each changed row."""
    changes, observations = list(changes), observations or {}
    stored_rows = _read_rows(
        connection, [*observations, *(change["item_id"] for change in changes)]
    )
    rows = dict(stored_rows)
    for item_id, values in observations.items():
        rows[item_id] = _apply_observations(rows[item_id], values)
    for change in changes:
        rows[change["item_id"]] = _apply_change(rows[change["item_id"]], change)
    return _write_changes(
        connection, seq, [(stored_rows[item_id], row) for item_id, row in rows.items()]
    )


def compact_changes(row_pairs: list[tuple[Row, Row]]) -> list[tuple[Row, Row]]:
    """Keep only what `revert_changes` needs. In a first import, nearly every old row is blank."""
    blank = {"listed": False}
    return [(before if before["seq"] else blank, after) for before, after in row_pairs]


def revert_changes(connection: sa.Connection, seq: int, row_pairs: list[tuple[Row, Row]]) -> None:
    """Revert `row_pairs` from `apply_changes`, except for values that have changed since."""
    stored_rows = _read_rows(connection, [after["item_id"] for _, after in row_pairs])
    reverted_pairs = []
    for before, after in row_pairs:
        current_row = stored_rows[after["item_id"]]
        old_values, new_values, current_values = (
            _flatten_row(before),
            _flatten_row(after),
            _flatten_row(current_row),
        )
        reverted_values = {
            key: old_values.get(key)
            if current_values.get(key) == new_values.get(key)
            else current_values.get(key)
            for key in {**old_values, **current_values}
        }
        if current_row["listed"] and current_values != new_values:
            reverted_values["listed", None] = current_values["listed", None]
        reverted_pairs.append((current_row, _unflatten_row(current_row, reverted_values)))
    _write_changes(connection, seq, reverted_pairs)


def _flatten_row(row: Row) -> dict[tuple[str, str | None], Any]:
    """Return each attribute, and each field with its `shown_at`. Rows of schema 0001 lack some."""
    times = row.get("shown_at") or {}
    fields = {
        (name, None): (row.get(name), times.get(name))
        for name in _VISIBLE_FIELDS
        if name != "attributes"
    }
    attributes = (row.get("attributes") or {}).items()
    return fields | {("attributes", name): value for name, value in attributes}


def _unflatten_row(row: Row, values: dict[tuple[str, str | None], Any]) -> Row:
    fields = {name: value for (name, attribute), value in values.items() if attribute is None}
    attributes = {name: value for (_, name), value in values.items() if name and value is not None}
    times = {name: time for name, (_, time) in fields.items() if time is not None}
    field_values = {name: value for name, (value, _) in fields.items()}
    return row | field_values | {"attributes": attributes or None, "shown_at": times or None}


def _apply_observations(row: Row, values: Mapping[str, tuple[Any, int]]) -> Row:
    row, times = dict(row), dict(row["shown_at"] or {})
    if not row["listed"]:
        if times.get("listed") == clock.FOREVER:
            return row
        row["listed"], times["listed"] = True, min(time for _, time in values.values())
    for name, (value, time) in values.items():
        if time >= times.get(name, clock.UNTIMED if row[name] is None else clock.FOREVER):
            row[name], times[name] = value, time
    row["shown_at"] = times or None
    return row


def _apply_change(row: Row, change: Change) -> Row:
    if not row["listed"]:
        row = _build_blank_row(row["item_id"])
    times = {
        name: time
        for name, time in (row["shown_at"] or {}).items()
        if name not in change and name != "listed"
    }
    times |= {name: clock.FOREVER for name, value in change.items() if value is None}
    times.pop("attributes", None)
    after = {**row, **change, "listed": True, "shown_at": times or None}
    if isinstance(after["category"], list | tuple):
        after["category"] = normalize_categories(after["category"])
    if change.get("attributes") is not None:
        attributes = {**(row["attributes"] or {}), **change["attributes"]}
        after["attributes"] = {
            name: attribute for name, attribute in attributes.items() if attribute is not None
        } or None
        if len(after["attributes"] or {}) > MAX_ATTRIBUTES:
            raise ConflictError(
                f"Item {row['item_id']!r} would have over {MAX_ATTRIBUTES} attributes."
                " Clear some with null."
            )
    return after


def normalize_categories(categories: Iterable[str]) -> str | list[str] | None:
    """Deduplicate `categories`. Return None for none, a string for one, and otherwise a list."""
    distinct = list(dict.fromkeys(categories))
    return distinct[0] if len(distinct) == 1 else distinct or None


def _build_blank_row(item_id: str) -> Row:
    return _BLANK_ROW | {"item_id": item_id}


def _read_rows(connection: sa.Connection, item_ids: list[str]) -> dict[str, Row]:
    """Return a row for each of `item_ids`, blank if none is stored."""
    rows = {item_id: _build_blank_row(item_id) for item_id in item_ids}
    has_items = connection.scalar(sa.select(items.c.seq).limit(1)) is not None
    for row in select_rows_in(connection, items.c.item_id, list(rows) if has_items else []):
        rows[row.item_id] = dict(zip(_COLUMNS, row, strict=True))
    return rows


def _write_changes(
    connection: sa.Connection, seq: int, pairs: list[tuple[Row, Row]]
) -> list[tuple[Row, Row]]:
    """A row whose `shown_at` alone has changed keeps its `seq`, so that no worker reloads it."""
    changed_pairs, now = [], clock.now()
    for before, after in pairs:
        if after == before:
            continue
        is_visible_change = _get_visible_values(after) != _get_visible_values(before)
        added_at = now if after["listed"] and not before["listed"] else before["added_at"]
        after["seq"], after["added_at"] = seq if is_visible_change else before["seq"], added_at
        changed_pairs.append((before, after))
    _upsert_rows(connection, changed_pairs)
    return changed_pairs


def _upsert_rows(connection: sa.Connection, row_pairs: list[tuple[Row, Row]]) -> None:
    """Omit the columns that are null in every row, which would triple the time."""
    if not row_pairs:
        return
    row_pairs = sorted(row_pairs, key=lambda pair: pair[1]["item_id"])
    existing_rows = [before for before, _ in row_pairs if before["seq"]]
    columns = {}
    for name, values in zip(
        _COLUMNS,
        zip(*(_get_column_values(after) for _, after in row_pairs), strict=True),
        strict=True,
    ):
        if values.count(None) < len(values) or any(row[name] is not None for row in existing_rows):
            columns[name] = map(_to_json, values) if name in _JSON_COLUMNS else values
    update = ", ".join(f'"{name}" = excluded."{name}"' for name in columns)
    rows = list(zip(*columns.values(), strict=True))
    connection.exec_driver_sql(build_insert(connection, items, columns, update), rows)


def _to_json(value: Any) -> str | None:
    return None if value is None else orjson.dumps(value).decode()
