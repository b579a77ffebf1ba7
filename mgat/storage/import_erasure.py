"""Removing deleted users from imported files."""

import os
import shutil
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
import sqlalchemy as sa
from pyarrow.parquet import read_metadata

from mgat import clock
from mgat.domain.ids import compute_digest
from mgat.storage import artifact_tracking, deletion_journal, imports, schema
from mgat.storage.database import hold_lock
from mgat.storage.deletion_journal import read_deletions
from mgat.storage.event_files import hash_user_ids, may_contain_users, write_events
from mgat.storage.store import Store
from mgat.storage.tombstones import EventKey, match_tombstones, write_tombstones

FileTransform = Callable[[Path], pl.DataFrame | None]
"""Returns a file's new rows, or None if it is unchanged."""
_MAX_PARALLEL_FILES = 4


def erase_imports(store: Store) -> None:
    """Reconcile the journal and apply pending deletions to all imports. Idempotent."""
    deletion_journal.reconcile_deletions(store)
    apply_pending_deletions(store, ())


def drop_deleted_users(
    events: pl.DataFrame, deletion_times: dict[str, int], imported_at: int
) -> pl.DataFrame:
    """Drop deleted users' events, except those dated between the deletion and `imported_at`."""
    deleted_at = _match_deleted_users(events["user_id"], deletion_times) if deletion_times else {}
    return (
        events.filter(~_build_erased_mask(events, deleted_at, imported_at))
        if deleted_at
        else events
    )


def drop_erased_events(
    store: Store, events: pl.DataFrame, deletion_times: dict[str, int]
) -> pl.DataFrame:
    """Filter rows that are being imported by the deletion times and by the tombstones."""
    if not deletion_times or not (
        deleted_at := _match_deleted_users(events["user_id"], deletion_times)
    ):
        return events
    remaining_events = events.filter(~_build_erased_mask(events, deleted_at, clock.now()))
    indexes = remaining_events["user_id"].is_in(list(deleted_at)).arg_true()
    with store.engine.connect() as connection:
        matches = match_tombstones(connection, _get_event_keys(remaining_events[indexes]))
    erased_indexes = indexes.filter(pl.Series(matches, dtype=pl.Boolean))
    return remaining_events.filter(~pl.row_index().is_in(erased_indexes.implode()))


def rewrite_import(
    store: Store, stored_import: imports.Import, transform: FileTransform, erased_seq: int
) -> None:
    """Replace the import with a copy if `transform` changes any file. Hold the erasure lock."""
    files = list(store.artifacts.fetch_directory(stored_import.folder).iterdir())
    update = schema.imports.update().where(schema.imports.c.id == stored_import.id)
    with (
        store.artifacts.create_staging_directory() as staging_directory,
        ThreadPoolExecutor(_MAX_PARALLEL_FILES) as pool,
    ):
        change_flags = list(
            pool.map(partial(_write_transformed_file, transform, staging_directory), files)
        )
        unchanged_files = [
            file for file, is_changed in zip(files, change_flags, strict=True) if not is_changed
        ]
        if unchanged_files == files:
            with store.engine.begin() as connection:
                connection.execute(update.values(erased_seq=erased_seq))
            return
        for file in unchanged_files:
            link_or_copy(file, staging_directory / file.name)
        directory = imports.generate_directory_key(stored_import.id)
        row_count = sum(
            read_metadata(file).num_rows for file in staging_directory.glob(imports.EVENT_FILES)
        )
        update = update.values(summary=stored_import.summary | {"rows_kept": row_count})
        with (
            artifact_tracking.store_artifacts(store, {directory: staging_directory}),
            store.engine.begin() as connection,
        ):
            connection.execute(update.values(folder=directory, erased_seq=erased_seq))
            artifact_tracking.mark_for_collection(connection, [stored_import.folder])


def _write_transformed_file(transform: FileTransform, directory: Path, file: Path) -> bool:
    """Write the transformed `file` to `directory`. Return False if it is unchanged."""
    if (rows := transform(file)) is None:
        return False
    if file.name == imports.REJECTED_ROWS_FILE:
        rows.write_csv(directory / file.name)
    else:
        write_events(rows, directory / file.name)
    return True


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def apply_pending_deletions(store: Store, user_ids: Collection[str]) -> list[str]:
    """Apply pending deletions to all imports. Return the ids of those whose files are missing."""
    ids_by_digest, missing_import_ids = (
        {compute_digest(user_id): user_id for user_id in user_ids},
        [],
    )
    with hold_lock(store.engine, "erasure", wait=True):
        with store.engine.connect() as connection:
            last_deletion_seq = (
                connection.scalar(sa.select(sa.func.max(schema.deletions.c.seq))) or 0
            )
            stored_imports = imports.list_imports(connection)
        directory_names = set(store.artifacts.list_names("imports"))
        for registered_import in stored_imports:
            stored_import = (
                registered_import
                if Path(registered_import.folder).name in directory_names
                else _relocate_import(store, registered_import, directory_names)
            )
            if stored_import is None:
                missing_import_ids.append(registered_import.id)
            elif stored_import.erased_seq < last_deletion_seq:
                with store.engine.connect() as connection:
                    deletion_times = read_deletions(connection, stored_import.erased_seq)
                rewrite_import(
                    store,
                    stored_import,
                    partial(_erase_file_rows, store, stored_import, deletion_times, ids_by_digest),
                    last_deletion_seq,
                )
        artifact_tracking.collect_garbage(store)
    return missing_import_ids


def _relocate_import(
    store: Store, stored_import: imports.Import, directory_names: set[str]
) -> imports.Import | None:
    """Point the import at its other directory, if any, and mark all deletions as pending for it.

    A deletion between a backup of the database and one of the artifacts changes the directory.
    """
    for name in directory_names:
        directory = f"imports/{name}"
        if name.startswith(f"{stored_import.id}-"):
            files = list(store.artifacts.fetch_directory(directory).glob(imports.EVENT_FILES))
            if len(files) == stored_import.summary["files"]:
                update = schema.imports.update().where(schema.imports.c.id == stored_import.id)
                with store.engine.begin() as connection:
                    connection.execute(update.values(folder=directory, erased_seq=0))
                return replace(stored_import, folder=directory, erased_seq=0)
    return None


def _erase_file_rows(
    store: Store,
    stored_import: imports.Import,
    deletion_times: dict[str, int],
    ids_by_digest: dict[str, str],
    file: Path,
) -> pl.DataFrame | None:
    if file.name == imports.REJECTED_ROWS_FILE:
        rows = pl.read_csv(file, infer_schema=False, glob=False)
        user_digest = pl.col("user_digest")
        remaining_rows = rows.filter(~user_digest.is_in(list(deletion_times)).fill_null(False))
        # A malformed row without a user digest may belong to a deleted user.
        remaining_rows = remaining_rows.with_columns(
            row=pl.when(user_digest.is_not_null()).then("row")
        )
        return None if remaining_rows.equals(rows) else remaining_rows
    users = pl.scan_parquet(file, glob=False).select("user_id")
    if deletion_times.keys() <= ids_by_digest.keys():
        if not may_contain_users(
            file, hash_user_ids(pl.Series(ids_by_digest.values(), dtype=pl.String))
        ):
            return None
        users = users.filter(pl.col("user_id").is_in(list(ids_by_digest.values())))
    if not (deleted_at := _match_deleted_users(users.collect().to_series(), deletion_times)):
        return None
    rows = pl.read_parquet(file, glob=False)
    is_erased = _build_erased_mask(rows, deleted_at, stored_import.created_at)
    with store.engine.begin() as connection:
        write_tombstones(connection, _get_event_keys(rows.filter(is_erased)), deleted_at)
    return rows.filter(~is_erased)


def _match_deleted_users(user_ids: pl.Series, deletion_times: dict[str, int]) -> dict[str, int]:
    """Return the deletion time by user id. `deletion_times` is keyed by digest."""
    distinct = user_ids.unique().to_list()
    return {
        user_id: deletion_times[key]
        for user_id in distinct
        if (key := compute_digest(user_id)) in deletion_times
    }


def _get_event_keys(events: pl.DataFrame) -> list[EventKey]:
    """Columns that `events` lacks, as files of earlier formats do, are None."""
    return [EventKey._make(map(row.get, EventKey._fields)) for row in events.iter_rows(named=True)]


def _build_erased_mask(
    events: pl.DataFrame, deleted_at: dict[str, int], imported_at: int
) -> pl.Expr:
    is_deleted_user = pl.col("user_id").is_in(list(deleted_at))
    if "timestamp" not in events.columns:
        return is_deleted_user
    deletion_time = pl.col("user_id").replace_strict(
        deleted_at, default=None, return_dtype=pl.Int64
    )
    is_after_deletion = (
        pl.col("timestamp").is_between(deletion_time, imported_at, closed="right").fill_null(False)
    )
    return is_deleted_user & ~is_after_deletion
