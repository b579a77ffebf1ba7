"""The settings, database and artifact store of one installation."""

import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from mgat.settings import Settings
from mgat.storage.artifacts import ArtifactStore
from mgat.storage.database import create_engine, migrate_schema

_MANAGED_PREFIXES = (
    "mgat.db",
    "mgat.toml",
    "api.key",
    "admin.key",
    "artifacts",
    "copies",
    "kernels",
    "trainer.alive",
)


@dataclass(frozen=True)
class Store:
    settings: Settings
    engine: sa.Engine
    artifacts: ArtifactStore


def open_store(settings: Settings) -> Store:
    """Create the home and the schema if they are missing."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    store = Store(settings, create_engine(settings), ArtifactStore(settings))
    store.artifacts.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    migrate_schema(store.engine)
    _restrict_permissions(settings.home)
    return store


def _restrict_permissions(home: Path) -> None:
    """Restrict mgat's files in `home` to their owner, and `home` too if it has no other files."""
    entries = list(home.iterdir())
    managed_entries = [entry for entry in entries if entry.name.startswith(_MANAGED_PREFIXES)]
    # A home that its group may write to is shared on purpose.
    denied_bits = (
        stat.S_IRWXO if home.stat().st_mode & stat.S_IWGRP else stat.S_IRWXO | stat.S_IRWXG
    )
    for path in [home, *managed_entries] if managed_entries == entries else managed_entries:
        with suppress(OSError):  # Another user owns it, or it was just deleted.
            if (mode := path.stat().st_mode) & denied_bits:
                path.chmod(mode & ~denied_bits)
