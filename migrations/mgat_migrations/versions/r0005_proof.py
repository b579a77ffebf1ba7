"""Served lists, their credits and totals, fatigue and experiments."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    _create(
        "served_lists",
        key={"list_id": sa.Text},
        required={"served_at": sa.BigInteger, "placement": sa.Text, "entries": sa.Text},
        optional={"person": sa.Text},
    )
    op.create_index("ix_served_lists_person", "served_lists", ["person"])
    _create(
        "list_totals",
        key={"placement": sa.Text, "day": sa.Integer, "position": sa.Integer, "reason": sa.Text},
        required={
            **dict.fromkeys(("shown", "clicks", "orders"), sa.BigInteger),
            "revenue": sa.Double,
        },
    )
    _create(
        "fatigue",
        key={"person": sa.Text, "placement": sa.Text},
        required={"changed_at": sa.BigInteger, "showings": sa.Text},
        optional={"tired": sa.Text},
    )
    _create(
        "actions",
        key={"person": sa.Text, "key": sa.BigInteger},
        required={"kind": sa.Text, "item_id": sa.Text, "time": sa.BigInteger},
        optional={
            **dict.fromkeys(("import_id", "event_id", "order_id", "list_id"), sa.Text),
            **dict.fromkeys(("quantity", "price", "list_price"), sa.Double),
            **dict.fromkeys(("place", "credit"), sa.JSON),
        },
    )
    _create(
        "aliases",
        key={"person": sa.Text},
        required={"owner": sa.Text, "merged_at": sa.BigInteger},
    )
    op.create_index("ix_aliases_owner", "aliases", ["owner"])
    _create("unsettled", key={"due": sa.BigInteger, "person": sa.Text}, required={})
    intake = _create(
        "intake",
        key={"id": sa.Integer},
        required={"seq": sa.BigInteger, "import_seq": sa.BigInteger},
    )
    op.bulk_insert(intake, [{"id": 1, "seq": 0, "import_seq": 0}])
    _create(
        "experiments",
        key={"name": sa.Text},
        required={"seq": sa.BigInteger},
        optional={"design": sa.JSON, "result": sa.JSON},
    )
    op.create_index("ix_experiments_seq", "experiments", ["seq"])
    _create(
        "participants",
        key={"person": sa.Text, "experiment": sa.Text},
        required={
            "met_at": sa.BigInteger,
            **dict.fromkeys(("arm", "counted", "orders"), sa.Integer),
            **dict.fromkeys(("earlier", "revenue"), sa.Double),
        },
    )


def _create(
    name: str, key: dict[str, Any], required: dict[str, Any], optional: dict[str, Any] | None = None
) -> sa.Table:
    """On SQLite, rows lie in the order of their key, unless they may be long."""
    return op.create_table(
        name,
        *(sa.Column(one, kind, primary_key=True, autoincrement=False) for one, kind in key.items()),
        *(sa.Column(one, kind, nullable=False) for one, kind in required.items()),
        *(sa.Column(one, kind) for one, kind in (optional or {}).items()),
        sqlite_with_rowid=name in ("served_lists", "fatigue", "experiments"),
    )
