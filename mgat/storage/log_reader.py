"""Reading the ordered log from a given position."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from mgat.domain.items import Item
from mgat.storage import experiments as stored_experiments
from mgat.storage.catalogue import read_items
from mgat.storage.placements import PlacementChanges, read_changes
from mgat.storage.schema import deletions, events, head, imports, merges, undone_imports, unmerges
from mgat.storage.store import Store

Rows = Sequence[Any]
_HEAD_QUERY = sa.select(head.c.seq, head.c.version_id)
_EVENTS_QUERY = (
    sa.select(*events.c["seq", "user_id", "item_id", "behavior", "timestamp"])
    .where(events.c.seq > sa.bindparam("after"))
    .order_by(events.c.seq)
)
_IMPORTS_QUERY = sa.union_all(
    *(
        sa.select(
            table.c.id, table.c.seq, sa.literal(table is undone_imports).label("undone")
        ).where(table.c.seq > sa.bindparam("after"))
        for table in (imports, undone_imports)
    )
).order_by("seq")
_MERGES_QUERY = sa.select(merges).where(merges.c.seq > sa.bindparam("after"))
_UNMERGES_QUERY = sa.select(unmerges).where(unmerges.c.seq > sa.bindparam("after"))
_DELETIONS_QUERY = sa.select(deletions).where(deletions.c.seq > sa.bindparam("after"))


class LogHead(NamedTuple):
    seq: int
    version_id: str | None


@dataclass(frozen=True)
class LogTail:
    """The changes up to `seq`, read from one database snapshot."""

    seq: int
    events: Rows
    items: Sequence[Item]
    merges: Rows
    deletions: Rows
    unmerges: Rows = ()
    imports: Sequence[str] = ()
    """The ids of new imports. `recent_events.read_imported_events` reads their events."""
    undone: Sequence[str] = ()
    """The ids of the imports that were undone, along with their merges."""
    placements: PlacementChanges = field(default_factory=dict)
    experiments: stored_experiments.ExperimentChanges = field(default_factory=dict)


def read_head(store: Store) -> LogHead:
    with store.engine.connect() as connection:
        return LogHead(*connection.execute(_HEAD_QUERY).one())


def read_tail(store: Store, after_seq: int, *, full_state: bool = False) -> LogTail:
    """Return the changes after `after_seq`.

    With `full_state`, read all items, merges and placements, which versions do not contain, and
    omit the events, which `recent_events.iter_posted_pages` reads in bounded memory.
    """
    tail_parameters, state_parameters = (
        {"after": after_seq},
        {"after": 0 if full_state else after_seq},
    )
    with store.engine.connect() as connection:
        begin_snapshot(connection)
        import_rows = connection.execute(_IMPORTS_QUERY, tail_parameters).all()
        return LogTail(
            seq=connection.execute(_HEAD_QUERY).one().seq,
            events=() if full_state else connection.execute(_EVENTS_QUERY, tail_parameters).all(),
            items=read_items(connection, state_parameters["after"]),
            merges=connection.execute(_MERGES_QUERY, state_parameters).all(),
            deletions=connection.execute(_DELETIONS_QUERY, tail_parameters).all(),
            unmerges=connection.execute(_UNMERGES_QUERY, tail_parameters).all(),
            imports=[row.id for row in import_rows if not row.undone],
            undone=[row.id for row in import_rows if row.undone],
            placements=read_changes(connection, state_parameters["after"]),
            experiments=stored_experiments.read_changes(connection, state_parameters["after"]),
        )


def begin_snapshot(connection: sa.Connection) -> None:
    """Make all further reads on `connection` use one consistent snapshot."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")
    else:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
