"""The SQL tables.

Events, items, merges, deletions and imports form one ordered log: each change takes its `seq`
from the single row of `head`.
"""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Table, Text

from mgat.domain.events import DEDUPLICATION_KEY, Event
from mgat.domain.fields import get_stored_types
from mgat.domain.items import Item

metadata = sa.MetaData()

_SQL_TYPES: dict[type, Any] = {
    str: Text,
    int: BigInteger,
    float: Double,
    bool: Boolean,
    object: JSON(none_as_null=True),
}
_HAS_EVENT_ID = sa.text("event_id IS NOT NULL")
_VALUES_PER_QUERY = 10_000


def select_rows_in(
    connection: sa.Connection,
    column: Column[Any],
    values: Iterable[str],
    *conditions: sa.ColumnElement[bool],
) -> Iterator[Any]:
    """Yield the rows whose `column` is in `values` and that meet `conditions`, in batched
    queries."""
    for batch in batched(values, _VALUES_PER_QUERY, strict=False):
        yield from connection.execute(column.table.select().where(column.in_(batch), *conditions))


def _build_columns(record_type: type, primary_key: str | None = None) -> list[Column[Any]]:
    return [
        Column(name, _SQL_TYPES[python_type], nullable=nullable, primary_key=name == primary_key)
        for name, (python_type, nullable) in get_stored_types(record_type).items()
    ]


head = Table(
    "head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, nullable=False),
    Column("version_id", Text),
    # Set by a rollback: scheduled runs promote nothing until a manual promotion.
    Column("held", Boolean, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column(
        "seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    *_build_columns(Event),
    Index(
        "ix_events_identity",
        *DEDUPLICATION_KEY,
        unique=True,
        sqlite_where=_HAS_EVENT_ID,
        postgresql_where=_HAS_EVENT_ID,
    ),
)

items = Table(
    "items",
    metadata,
    *_build_columns(Item, primary_key="item_id"),
    # The timestamps of the values that were observed in event rows: see `catalogue`.
    Column("shown_at", _SQL_TYPES[object]),
    Index("ix_items_seq", "seq"),
)

merges = Table(
    "merges",
    metadata,
    Column("visitor_id", Text, primary_key=True),
    # Never itself a visitor: chains are flattened when they are made.
    Column("user_id", Text, nullable=False, index=True),
    Column("seq", BigInteger, nullable=False, index=True),
    # The import whose rows linked the two ids, if any.
    Column("import_id", Text),
    # `seq` changes with `user_id`; this one does not. Null if unknown.
    Column("created_seq", BigInteger),
    # The digest of the id that the visitor was merged into. Null if that is `user_id`.
    Column("parent_digest", Text),
)

# For each undone merge, one row for every linked id: see `unmerging`.
unmerges = Table(
    "unmerges",
    metadata,
    Column("user_id", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True, index=True),
    # A version built between this position and `seq` has the merged history.
    Column("merged_seq", BigInteger, nullable=False),
    # Whether this id ceased to be a visitor.
    Column("detached", Boolean, nullable=False),
)

deletions = Table(
    "deletions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False, index=True),
    Column("deleted_at", BigInteger, nullable=False),
)

# Digests of the events that deletions erased: see `mgat.storage.tombstones`.
tombstones = Table("tombstones", metadata, Column("digest", Text, primary_key=True))

imports = Table(
    "imports",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False, index=True),
    Column("folder", Text, nullable=False),
    # Deletions up to this log position have been applied to the directory.
    Column("erased_seq", BigInteger, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("summary", JSON, nullable=False),
)

# What each import changed in the catalogue, as compressed JSON, so that it can be undone.
import_changes = Table(
    "import_changes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("changes", sa.LargeBinary, nullable=False),
)

# The imports that were undone, so that workers observe it.
undone_imports = Table(
    "undone",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False, index=True),
)

versions = Table(
    "versions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created_at", BigInteger, nullable=False),
    Column("log_seq", BigInteger, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("report", JSON, nullable=False),
    Column("promoted_at", BigInteger),
    Column("rolled_back", Boolean, nullable=False),
)

# The version that each running worker serves, which pruning retains.
readers = Table(
    "readers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("version_id", Text, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("arguments", JSON, nullable=False),
    Column("status", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("finished_at", BigInteger),
    Column("result", JSON),
    Column("error", Text),
)

# Recent commit positions. If a worker's position is absent, the database was restored.
commits = Table(
    "commits", metadata, Column("seq", BigInteger, primary_key=True, autoincrement=False)
)

# One row: the id that distinguishes this database's records in a shared artifact store.
identity = Table("identity", metadata, Column("id", Text, primary_key=True))

# Artifact keys that may be unreferenced: see `artifact_tracking`.
garbage_candidates = Table("loose_folders", metadata, Column("key", Text, primary_key=True))

placements = Table(
    "placements",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False, index=True),
    # Null after deletion, so that workers observe it.
    Column("rules", _SQL_TYPES[object]),
)
