"""Alembic migrations of the SQL schema. The caller hands in a connection."""

from pathlib import Path

from sqlalchemy import Connection

HEAD = "0008"
"""The newest revision, so that an up-to-date database opens without importing Alembic."""


def upgrade(connection: Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, revision)
