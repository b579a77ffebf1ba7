"""Copying the log's clicks, purchases and refunds into `actions`, in bounded batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from mgat import clock
from mgat.attribution.credits import parse_credit
from mgat.attribution.totals import TotalsDelta, read_first_day
from mgat.domain.behaviors import PURCHASE, REFUND
from mgat.domain.events import Event, build_event
from mgat.domain.ids import compute_digest
from mgat.storage import attribution_schema as tables
from mgat.storage.attribution_schema import (
    actions,
    aliases,
    begin_attribution_write,
    ingestion_cursor,
    schedule_recompute,
)
from mgat.storage.database import insert_rows, read_seq
from mgat.storage.schema import (
    events,
    imports,
    items,
    merges,
    select_rows_in,
    undone_imports,
    unmerges,
)
from mgat.storage.store import Store

ROWS_PER_STEP = 2000
_KINDS = {PURCHASE: "buy", REFUND: "refund"}
_COPIED_FIELDS = ("item_id", "event_id", "order_id", "quantity", "price", "list_id")


def ingest_actions(store: Store) -> Iterator[None]:
    """Ingest actions up to the log's current end. Yield after each transaction."""
    with store.engine.connect() as connection:
        end_seq = read_seq(connection)
        _, after_seq, import_seq = connection.execute(sa.select(ingestion_cursor)).one()
        pending_query = sa.select(*imports.c["id", "seq"]).where(imports.c.seq > import_seq)
        new_imports = connection.execute(pending_query.order_by(imports.c.seq)).all()
    while after_seq < end_seq:
        after_seq = _ingest_posted_events(store, after_seq, end_seq)
        yield
    for import_id, seq in new_imports:
        yield from _ingest_import(store, import_id, end_seq)
        with begin_attribution_write(store) as connection:
            cursor_update = ingestion_cursor.update().where(
                ingestion_cursor.c.import_seq == import_seq
            )
            connection.execute(cursor_update.values(import_seq=seq))
        import_seq = seq


def _ingest_posted_events(store: Store, after_seq: int, end_seq: int) -> int:
    """Ingest one batch after `after_seq`, and return the last log position covered."""
    is_attributable = sa.or_(events.c.behavior.in_(_KINDS), events.c.list_id.is_not(None))
    query = sa.select(events).where(is_attributable, events.c.seq.between(after_seq + 1, end_seq))
    with store.engine.connect() as connection:
        event_rows = connection.execute(query.order_by(events.c.seq).limit(ROWS_PER_STEP)).all()
        last_seq: int = event_rows[-1].seq if len(event_rows) == ROWS_PER_STEP else end_seq
        rows = _build_action_rows(
            store, connection, [build_event(row._mapping) for row in event_rows], None
        )
    with begin_attribution_write(store) as connection:
        cursor_update = ingestion_cursor.update().where(ingestion_cursor.c.seq == after_seq)
        if not connection.execute(cursor_update.values(seq=last_seq)).rowcount:
            return end_seq  # A restore has moved the cursor.
        _insert_actions(connection, rows, end_seq)
        _apply_unmerges(connection, after_seq, last_seq)
        _copy_merges(connection, merges.c.seq.between(after_seq + 1, last_seq))
        undone_query = sa.select(undone_imports.c.id).where(
            undone_imports.c.seq.between(after_seq + 1, last_seq)
        )
        if import_ids := connection.scalars(undone_query).all():
            is_undone = actions.c.import_id.in_(import_ids)
            connection.execute(actions.update().where(is_undone).values(kind="undone"))
            affected_users = sa.union(
                sa.select(actions.c.person).where(is_undone),
                sa.select(aliases.c.person),  # The import's merges are gone too.
                sa.select(aliases.c.owner),
            )
            schedule_recompute(connection, connection.scalars(affected_users))
            connection.execute(aliases.delete())
            _copy_merges(connection)
    return last_seq


def _ingest_import(store: Store, import_id: str, end_seq: int) -> Iterator[None]:
    # Imported on demand, since it loads Polars, which a worker seldom needs.
    from mgat.attribution.imported_actions import read_attributable_events

    with store.engine.connect() as connection:
        today = clock.now() // clock.DAY
        horizon = ((read_first_day(connection) or today) - 1) * clock.DAY
    for batch in read_attributable_events(store, import_id, horizon, ROWS_PER_STEP):
        with store.engine.connect() as connection:
            rows = _build_action_rows(store, connection, batch, import_id)
        with begin_attribution_write(store) as connection:
            _insert_actions(connection, rows, end_seq)
        yield


def _build_action_rows(
    store: Store, connection: sa.Connection, batch: Sequence[Event], import_id: str | None
) -> list[dict[str, Any]]:
    """Return `actions` rows by column name. Any positive behaviour with a `list_id` is a click."""
    kinds = dict.fromkeys(store.settings.positive_behaviors, "click") | _KINDS
    unpriced_item_ids = {
        event.item_id for event in batch if event.behavior == PURCHASE and event.price is None
    }
    prices = {
        row.item_id: row.price
        for row in select_rows_in(connection, items.c.item_id, unpriced_item_ids)
    }
    return [
        {
            **{name: getattr(event, name) for name in _COPIED_FIELDS},
            "person": compute_digest(event.user_id),
            "key": xxh3_64_intdigest(repr((import_id, event)).encode()) >> 1,
            "import_id": import_id,
            "kind": kinds[event.behavior],
            "time": event.timestamp,
            "list_price": prices.get(event.item_id),
        }
        for event in batch
        if event.behavior in kinds
    ]


def _insert_actions(
    connection: sa.Connection, rows: list[dict[str, Any]], snapshot_seq: int
) -> None:
    deletion_seqs = tables.read_deletion_seqs(connection, snapshot_seq)
    if remaining_rows := [row for row in rows if row["person"] not in deletion_seqs]:
        insert_rows(
            connection,
            actions,
            [tuple(row.values()) for row in remaining_rows],
            columns=remaining_rows[0],
        )
        schedule_recompute(connection, (row["person"] for row in remaining_rows))


def _apply_unmerges(connection: sa.Connection, after_seq: int, until_seq: int) -> None:
    """Drop the aliases of detached visitors, and recompute the credit of both sides."""
    rows = connection.execute(
        unmerges.select().where(unmerges.c.seq.between(after_seq + 1, until_seq))
    ).all()
    tables.delete_rows(
        connection, aliases, [(compute_digest(row.user_id),) for row in rows if row.detached]
    )
    user_digests = {compute_digest(row.user_id) for row in rows}
    _withdraw_purchase_credits(connection, user_digests)
    schedule_recompute(connection, user_digests)


def _withdraw_purchase_credits(connection: sa.Connection, user_digests: set[str]) -> None:
    """Clear the credit of purchases by `user_digests` that one of their stored clicks led to.

    Recomputation keeps the credit of a purchase without a click, assuming that the click has
    expired. After an unmerge, the click may belong to another user instead.
    """
    rows, totals = list(select_rows_in(connection, actions.c.person, user_digests)), TotalsDelta()
    clicks = {(row.list_id, row.item_id) for row in rows if row.kind == "click"}
    for row in rows:
        if row.kind == "buy" and row.credit:
            credit = parse_credit(row.credit)
            if (credit.slot.list_id, row.item_id) in clicks:
                totals.add_credit(credit, -1)
                primary_key = actions.c.person == row.person, actions.c.key == row.key
                connection.execute(actions.update().where(*primary_key).values(credit=None))
    totals.write_totals(connection)


def _copy_merges(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> None:
    merge_rows = connection.execute(sa.select(merges).where(*conditions))
    rows = [
        (compute_digest(row.visitor_id), compute_digest(row.user_id), row.seq // 1000)
        for row in merge_rows
    ]
    insert_rows(connection, aliases, rows, update="owner = excluded.owner")
    schedule_recompute(connection, (owner for _, owner, _ in rows))
