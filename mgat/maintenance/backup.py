"""Backups: a consistent snapshot of the database and artifacts, as a home directory on SQLite."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from mgat.errors import ConflictError, MgatError
from mgat.settings import Settings
from mgat.storage import artifact_tracking, deletion_journal, imports, registry, schema
from mgat.storage.database import (
    DATABASE_FILE,
    allocate_seq,
    hold_lock,
    insert_rows,
    read_seq,
    truncate_write_ahead_log,
)
from mgat.storage.import_erasure import erase_imports
from mgat.storage.log_reader import begin_snapshot, read_head
from mgat.storage.store import Store, open_store

SETTINGS_FILE = "saved-settings.toml"
"""A copy of `mgat.toml`, under a name that does not point the backup at the live database."""
_BATCH_SIZE = 20_000
_TRANSIENT_TABLES = (schema.garbage_candidates, schema.readers)
"""Tables about running processes, which are not copied."""


def create_backup(store: Store, directory: Path) -> None:
    """Write a backup to `directory` atomically, without blocking writes to `store`."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise ConflictError(f"{directory} is not empty. Name a new directory.")
    erase_imports(store)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".unfinished-", dir=directory.parent
    ) as temporary_directory:
        home = Path(temporary_directory, "backup")
        with ExitStack() as stack:
            backup = open_store(Settings(home=home))
            stack.callback(backup.engine.dispose)
            with artifact_tracking.lock_artifacts(store):
                with store.engine.connect() as source, backup.engine.begin() as target:
                    begin_snapshot(source)
                    _copy_tables(source, target)
                    keys = artifact_tracking.read_referenced_keys(source)
                for key, staging_directory in _stage_artifacts(stack, store, backup, keys).items():
                    backup.artifacts.commit_directory(staging_directory, key)
            _verify_backup(backup)
        if (store.settings.home / "mgat.toml").exists():
            shutil.copy(store.settings.home / "mgat.toml", home / SETTINGS_FILE)
        if directory.exists():  # Windows cannot rename onto an existing directory.
            directory.rmdir()
        home.rename(directory)


def restore_backup(store: Store, directory: Path, *, replace: bool) -> None:
    """Restore from `directory`. Users deleted after the backup stay deleted. Workers reload."""
    if not (directory / DATABASE_FILE).is_file():
        raise MgatError(f"{directory} has no {DATABASE_FILE}. Name a directory from `mgat backup`.")
    if read_head(store).seq and not replace:
        raise ConflictError(
            "This database is not empty. With --replace, the backup replaces all its"
            " events, items and versions."
        )
    with ExitStack() as stack:
        stack.enter_context(hold_lock(store.engine, "training", wait=False))
        # An older backup is migrated in a copy.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=store.settings.home)))
        for name in (DATABASE_FILE, f"{DATABASE_FILE}-wal"):  # A copied home may have both.
            if (directory / name).exists():
                shutil.copyfile(directory / name, home / name)
        settings = Settings(home=home, artifacts_url=str(directory / "artifacts"))
        try:
            backup = open_store(settings)
            stack.callback(backup.engine.dispose)
            _verify_backup(backup)
        except sa.exc.DatabaseError as error:
            raise MgatError(f"{directory / DATABASE_FILE} is damaged: {error.orig}") from error
        source = stack.enter_context(backup.engine.connect())
        journal_times = deletion_journal.read_journal(
            store, deletion_journal.read_database_id(backup)
        )
        staged_by_key = _stage_artifacts(
            stack, backup, store, artifact_tracking.read_referenced_keys(source)
        )
        with (
            hold_lock(store.engine, "erasure", wait=True),
            artifact_tracking.store_artifacts(store, staged_by_key),
            store.engine.begin() as target,
        ):
            seq = max(allocate_seq(target), read_seq(source))
            deletion_times = journal_times | deletion_journal.read_deletions(target)
            artifact_tracking.mark_for_collection(
                target, artifact_tracking.read_referenced_keys(target)
            )
            tombstones = target.execute(sa.select(schema.tombstones)).all()
            _copy_tables(source, target)
            insert_rows(target, schema.tombstones, tombstones)
            target.execute(schema.head.update().values(seq=seq))
            target.execute(schema.commits.delete())
            deletion_journal.replay_deletions(target, deletion_times)
    erase_imports(store)
    truncate_write_ahead_log(store.engine)


def _copy_tables(source: sa.Connection, target: sa.Connection) -> None:
    for table in schema.metadata.sorted_tables:
        if table is schema.head:  # Updated in place, since writers wait on its row.
            target.execute(table.update().values(source.execute(table.select()).one()._asdict()))
        elif table not in _TRANSIENT_TABLES:
            target.execute(table.delete())
            rows = source.execute(table.select().execution_options(yield_per=_BATCH_SIZE))
            for batch in rows.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in batch])


def _stage_artifacts(
    stack: ExitStack, source: Store, target: Store, keys: set[str]
) -> dict[str, Path]:
    staged_by_key = {
        key: stack.enter_context(target.artifacts.create_staging_directory()) for key in keys
    }
    for key, directory in staged_by_key.items():
        for file in source.artifacts.fetch_directory(key).glob("*"):
            shutil.copyfile(file, directory / file.name)
    return staged_by_key


def _verify_backup(backup: Store) -> None:
    """Read every import, and verify the checksums of the current version."""
    with backup.engine.connect() as connection:
        stored_imports = imports.list_imports(connection)
    for stored_import in stored_imports:
        try:
            imports.scan_events(backup, stored_import).max().collect(engine="streaming")
        except pl.exceptions.PolarsError as error:
            raise MgatError(
                f"The files of import {stored_import.id} are damaged: {error}"
            ) from error
    if read_head(backup).version_id:
        registry.load_last_good(backup)
