"""Recomputing the credits and experiment outcomes of users with new activity."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from mgat import clock
from mgat.attribution import fatigue
from mgat.attribution import served_lists as served
from mgat.attribution.action_log import ingest_actions
from mgat.attribution.credits import (
    Action,
    ListSlot,
    compute_credits,
    compute_outcome,
    compute_sales,
    parse_credit,
)
from mgat.attribution.totals import TotalsDelta
from mgat.storage import attribution_schema as tables
from mgat.storage import experiments
from mgat.storage.attribution_schema import (
    actions,
    aliases,
    ingestion_cursor,
    participants,
    recompute_queue,
)
from mgat.storage.database import hold_lock, insert_rows, read_seq
from mgat.storage.schema import head, imports, select_rows_in
from mgat.storage.store import Store

USERS_PER_STEP = 500
_LIST_FLUSH_TIMEOUT = 5 * clock.MINUTE
"""How long a served list may remain buffered in the worker that served it."""
_HAS_BACKLOG_QUERY = sa.select(
    (sa.exists(sa.select(tables.list_totals)) | sa.exists(sa.select(participants)))
    & (
        (ingestion_cursor.c.seq < sa.select(head.c.seq).scalar_subquery())
        | sa.exists().where(imports.c.seq > ingestion_cursor.c.import_seq)
        | sa.exists().where(recompute_queue.c.due <= sa.bindparam("now"))
    )
).select_from(ingestion_cursor)


@dataclass
class _PendingUpdates:
    totals: TotalsDelta = field(default_factory=TotalsDelta)
    actions: list[dict[str, Any]] = field(default_factory=list)
    participants: list[dict[str, Any]] = field(default_factory=list)
    clicks: list[fatigue.Click] = field(default_factory=list)
    retries: list[tuple[int, str]] = field(default_factory=list)
    """The retry time and user digest for each user with a list that is not stored yet."""


def update_attribution(store: Store, should_stop: Callable[[], bool] = lambda: False) -> None:
    """Attribute all stored events, in short transactions and in one process at a time.

    Do nothing if no placement has ever been served.
    """
    with store.engine.connect() as connection:
        if not connection.scalar(_HAS_BACKLOG_QUERY, {"now": clock.now()}):
            return
    with hold_lock(store.engine, "attribution", wait=True):
        for _ in ingest_actions(store):
            if should_stop():
                return
        until = clock.now()
        while _recompute_batch(store, until) and not should_stop():
            pass


def _recompute_batch(store: Store, until: int) -> bool:
    """Recompute up to `USERS_PER_STEP` users due by `until`. Return whether more may remain."""
    updates, window = _PendingUpdates(), store.settings.attribution_days * clock.DAY
    with store.engine.connect() as connection:
        snapshot_seq = read_seq(connection)
        due_query = (
            sa.select(recompute_queue)
            .where(recompute_queue.c.due <= until)
            .order_by(*recompute_queue.c)
        )
        queue_entries = [tuple(row) for row in connection.execute(due_query.limit(USERS_PER_STEP))]
        if not queue_entries:
            return False
        owners = _read_owners(connection, {user_digest for _, user_digest in queue_entries})
        actions_by_owner = _group_by_owner(
            owners, select_rows_in(connection, actions.c.person, owners)
        )
        unresolved_list_ids = {
            row.list_id for rows in actions_by_owner.values() for row in rows if not row.place
        }
        lists = select_rows_in(
            connection,
            tables.served_lists.c.list_id,
            [list_id for list_id in unresolved_list_ids if list_id],
        )
        lists_by_id = {row.list_id: row for row in lists}
        running_ids = [
            experiment.id
            for experiment in experiments.read_running_experiments(connection).values()
        ]
        exposures_by_owner = _group_by_owner(
            owners, experiments.read_exposures(connection, running_ids, owners)
        )
    for owner in actions_by_owner.keys() | exposures_by_owner.keys():
        _recompute_user(
            updates, owner, actions_by_owner[owner], exposures_by_owner[owner], lists_by_id, window
        )
    with tables.begin_attribution_write(store) as connection:
        deletion_seqs = tables.read_deletion_seqs(connection, snapshot_seq)
        updates.totals.write_totals(connection)
        _update_rows(connection, actions, updates.actions)
        _update_rows(connection, participants, updates.participants)
        is_updated_user = actions.c.person.in_({row["_person"] for row in updates.actions})
        connection.execute(actions.delete().where(is_updated_user, actions.c.kind == "undone"))
        clicks = (click for click in updates.clicks if click.user_digest not in deletion_seqs)
        fatigue.record_clicks(connection, clicks, clock.now())
        tables.delete_rows(connection, recompute_queue, queue_entries)
        insert_rows(
            connection,
            recompute_queue,
            [retry for retry in updates.retries if retry[1] not in deletion_seqs],
        )
    return len(queue_entries) == USERS_PER_STEP


def _recompute_user(
    updates: _PendingUpdates,
    owner: str,
    rows: list[Any],
    exposures: list[Any],
    lists_by_id: dict[str, Any],
    window: int,
) -> None:
    user_actions, now = [_build_action(row, lists_by_id) for row in rows], clock.now()
    slots = [action.place for action in user_actions]
    sales = compute_sales(user_actions)
    credits = compute_credits(user_actions, sales, window)
    for row, action, slot in zip(rows, user_actions, slots, strict=True):
        credit = credits.get(action)
        if credit != action.credit:
            updates.totals.add_credit(action.credit, -1)
            updates.totals.add_credit(credit, 1)
            if credit and credit.clicks:
                updates.clicks.append(fatigue.Click(owner, credit.slot.placement, action.item_id))
        if credit != action.credit or (slot and not row.place) or action.kind == "undone":
            key = {"_person": row.person, "_key": row.key}
            updates.actions.append(key | {"place": slot, "credit": credit})
    missing_list_ids = (
        row.list_id for row in rows if row.list_id and row.list_id not in lists_by_id
    )
    resolved_list_ids = {row.list_id for row in rows if row.place}
    ages = [
        abs(now - (served.parse_list_time(list_id) or 0))
        for list_id in missing_list_ids
        if list_id not in resolved_list_ids
    ]
    if ages and min(ages) < _LIST_FLUSH_TIMEOUT:
        updates.retries.append((now + min(ages) // 4 + 50, owner))
    counted_experiments = set()
    for row in sorted(exposures, key=experiments.get_exposure_sort_key):
        values = {"counted": int(row.experiment not in counted_experiments)}
        values |= compute_outcome(sales, row.met_at)._asdict()
        counted_experiments.add(row.experiment)
        if any(getattr(row, name) != value for name, value in values.items()):
            key = {"_experiment": row.experiment, "_person": row.person}
            updates.participants.append(key | values)


def _build_action(row: Any, lists_by_id: dict[str, Any]) -> Action:
    action = Action(**dict(zip(row._fields, row, strict=True)))
    action.place = row.place and ListSlot(*row.place)
    action.credit = row.credit and parse_credit(row.credit)
    if not row.place and (served_list := lists_by_id.get(row.list_id)):
        for position, item_id, reason in served.parse_entries(served_list.entries):
            if item_id == row.item_id:
                action.place = ListSlot(
                    served_list.list_id,
                    served_list.placement,
                    served_list.served_at,
                    position,
                    reason,
                )
    return action


def _read_owners(connection: sa.Connection, user_digests: set[str]) -> dict[str, str]:
    """Map every digest linked to `user_digests` to the digest of the user that it resolves to."""
    alias_rows = select_rows_in(connection, aliases.c.person, user_digests)
    users = {row.person: row.owner for row in alias_rows}
    owners = {users.get(user_digest, user_digest) for user_digest in user_digests}
    visitors = select_rows_in(connection, aliases.c.owner, owners)
    return {user_digest: user_digest for user_digest in owners} | {
        row.person: row.owner for row in visitors
    }


def _group_by_owner(owners: dict[str, str], rows: Iterable[Any]) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[owners[row.person]].append(row)
    return groups


def _update_rows(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Update `rows`, whose key columns are prefixed with `_`. Deleted rows are not recreated."""
    if rows:
        key = (column == sa.bindparam(f"_{column.name}") for column in table.primary_key)
        connection.execute(table.update().where(*key), rows)
