"""Orders in events; variants, text, attributes and several categories in items."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_UNTIMED = -(2**60)


def upgrade() -> None:
    _events()
    _items()
    _mark_values_from_event_rows()
    op.add_column("merges", sa.Column("import_id", sa.Text))
    op.create_index("ix_imports_seq", "imports", ["seq"])
    op.create_table(
        "import_changes",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("changes", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "undone",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("seq", sa.BigInteger, nullable=False, index=True),
    )


def _events() -> None:
    # SQLite left the constraint without a name. This gives it the one that PostgreSQL chose.
    names = {"uq": "%(table_name)s_%(column_0_name)s_key"}
    with op.batch_alter_table("events", naming_convention=names) as events:
        events.drop_constraint("events_event_id_key", type_="unique")
        events.add_column(sa.Column("order_id", sa.Text))
        events.add_column(sa.Column("quantity", sa.Double))
        events.add_column(sa.Column("price", sa.Double))
        events.add_column(sa.Column("list_id", sa.Text))
    named = sa.text("event_id IS NOT NULL")
    op.create_index(
        "ix_events_identity",
        "events",
        ["event_id", "item_id", "behavior"],
        unique=True,
        sqlite_where=named,
        postgresql_where=named,
    )


def _items() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute("UPDATE items SET category = json_quote(category) WHERE category IS NOT NULL")
    with op.batch_alter_table("items") as items:
        items.alter_column("category", type_=sa.JSON, postgresql_using="to_json(category)")
        for name in ("description", "url", "image", "group"):
            items.add_column(sa.Column(name, sa.Text))
        items.add_column(sa.Column("attributes", sa.JSON))
        items.add_column(sa.Column("added_at", sa.BigInteger))
        items.add_column(sa.Column("shown_at", sa.JSON))


def _mark_values_from_event_rows() -> None:
    """Where an import without an item file changed an item last, later events still update it.

    Every other value counts as stated. Schema 0001 did not record where a value came from.
    """
    connection = op.get_bind()
    imports = sa.table("imports", sa.column("seq"), sa.column("summary", sa.JSON))
    items = sa.table("items", sa.column("seq"), sa.column("shown_at", sa.JSON))
    shown_at = dict.fromkeys(("category", "brand", "price"), _UNTIMED)
    for seq, summary in connection.execute(sa.select(imports)).all():
        if all(source["layout"] != "catalogue" for source in summary["sources"]):
            connection.execute(items.update().where(items.c.seq == seq).values(shown_at=shown_at))
