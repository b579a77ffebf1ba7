"""Fatigue counts sessions, and experiments count the requests that they exclude."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_ROWS_PER_PAGE = 2000
_EXPIRY_MILLISECONDS = 3 * 24 * 3600 * 1000
_FATIGUE = sa.table("fatigue", *map(sa.column, ("person", "placement", "changed_at", "state")))


def upgrade() -> None:
    op.create_table(
        "excluded_requests",
        sa.Column("experiment", sa.Text, primary_key=True),
        sa.Column("reason", sa.Text, primary_key=True),
        sa.Column("request_count", sa.BigInteger, nullable=False),
    )
    op.drop_column("fatigue", "tired")
    op.alter_column("fatigue", "showings", new_column_name="state")
    connection, key = op.get_bind(), _FATIGUE.c["person", "placement"]
    update = _FATIGUE.update().where(*(one == sa.bindparam(f"_{one.name}") for one in key))
    query, last_key = sa.select(_FATIGUE).order_by(*key).limit(_ROWS_PER_PAGE), ("", "")
    while rows := connection.execute(query.where(sa.tuple_(*key) > last_key)).all():
        values = [
            {"_person": person, "_placement": placement, "state": _convert_state(counts, time)}
            for person, placement, time, counts in rows
        ]
        connection.execute(update, values)
        last_key = rows[-1].person, rows[-1].placement


def _convert_state(request_counts: str, changed_at: int) -> str:
    """Any number of requests proves only one session. A click, stored as -1, is unchanged."""
    items = {
        item_id: (min(count, 1), expires_at - _EXPIRY_MILLISECONDS)
        for item_id, (count, expires_at) in json.loads(request_counts).items()
    }
    session_start = min((time for _, time in items.values()), default=changed_at)
    session = {"session_start": session_start, "last_request": changed_at}
    return json.dumps({**session, "session_counts": {}, "items": items})
