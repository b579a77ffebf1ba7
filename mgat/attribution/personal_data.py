"""Export and expiry of the personal data in the attribution tables."""

from typing import Any

import sqlalchemy as sa

from mgat import clock
from mgat.attribution import served_lists as served
from mgat.attribution.fatigue import COUNT_TTL
from mgat.domain.ids import compute_digest
from mgat.storage import experiments
from mgat.storage.attribution_schema import (
    actions,
    begin_attribution_write,
    delete_rows,
    fatigue,
    participants,
    served_lists,
)
from mgat.storage.store import Store

_ROWS_PER_TRANSACTION = 2000


def read_lists(
    connection: sa.Connection, user_ids: list[str], after_list_id: str, limit: int
) -> list[Any]:
    """Return up to `limit` lists served to `user_ids` after `after_list_id`, oldest first."""
    columns, user_digests = served_lists.c, list(map(compute_digest, user_ids))
    query = sa.select(served_lists).where(
        columns.person.in_(user_digests), columns.list_id > after_list_id
    )
    return [
        {
            "list_id": row.list_id,
            "placement": row.placement,
            "timestamp": clock.format_iso(row.served_at),
            "items": [item_id for _, item_id, _ in served.parse_entries(row.entries)],
        }
        for row in connection.execute(query.order_by(columns.list_id).limit(limit))
    ]


def read_arms(connection: sa.Connection, user_ids: list[str]) -> dict[str, str]:
    """Return the arm name of `user_ids` by experiment name."""
    experiments_by_id = {
        experiment.id: experiment
        for experiment in experiments.read_changes(connection).values()
        if experiment
    }
    rows = experiments.read_exposures(
        connection, experiments_by_id, list(map(compute_digest, user_ids))
    )
    return {
        experiments_by_id[row.experiment].name: list(experiments_by_id[row.experiment].arms)[
            row.arm
        ]
        for row in sorted(rows, key=experiments.get_exposure_sort_key, reverse=True)
    }


def expire_batch(store: Store) -> bool:
    """Delete one batch of expired rows per table. Return whether more may remain."""
    settings, now = store.settings, clock.now()
    days = min(settings.list_days, settings.retention_days or settings.list_days)
    with store.engine.connect() as connection:
        running_ids = [
            experiment.id
            for experiment in experiments.read_running_experiments(connection).values()
        ]
    # An experiment that starts concurrently has no exposures older than a minute.
    has_ended = participants.c.experiment.not_in(running_ids) & (
        participants.c.met_at < now - clock.MINUTE
    )
    expiry_conditions = {
        served_lists: served_lists.c.list_id
        < served.get_min_list_id(max(now - days * clock.DAY, 0)),
        fatigue: fatigue.c.changed_at < now - min(COUNT_TTL, days * clock.DAY),
        participants: has_ended,
    }
    if settings.retention_days is not None:
        expiry_conditions[actions] = actions.c.time < now - settings.retention_days * clock.DAY
    full_batches = [
        _delete_batch(store, table, condition) for table, condition in expiry_conditions.items()
    ]
    return any(full_batches)


def _delete_batch(store: Store, table: sa.Table, condition: sa.ColumnElement[bool]) -> bool:
    """Select the keys before the write transaction, so that the scan blocks no writer."""
    query = sa.select(*table.primary_key).where(condition).limit(_ROWS_PER_TRANSACTION)
    with store.engine.connect() as connection:
        keys = [tuple(row) for row in connection.execute(query)]
    if keys:
        with begin_attribution_write(store) as connection:
            delete_rows(connection, table, keys, condition)
    return len(keys) == _ROWS_PER_TRANSACTION
