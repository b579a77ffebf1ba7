"""Stored imports: directories of Parquet files that are registered in SQL and can be undone."""

import secrets
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import polars as pl
import sqlalchemy as sa

from mgat import clock
from mgat.domain.events import Event
from mgat.domain.fields import MAX_CLOCK_SKEW, get_stored_types
from mgat.errors import MgatError, NotFoundError
from mgat.storage import artifact_tracking, catalogue, visitor_merges
from mgat.storage.database import allocate_seq
from mgat.storage.schema import import_changes, imports, merges, undone_imports
from mgat.storage.store import Store

EVENT_SCHEMA = pl.Schema(
    {
        **{name: stored.type for name, stored in get_stored_types(Event).items()},
        # A published test purchase, which no training may read.
        "held_out": bool,
    }
)
"""A file may lack any column that has no value."""
EVENT_FILES = "events-*.parquet"
REJECTED_ROWS_FILE = "set-aside.csv"
_OBSERVATIONS_FILE = "sightings.parquet"


@dataclass(frozen=True)
class Import:
    id: str
    seq: int
    folder: str
    erased_seq: int
    created_at: int
    summary: dict[str, Any]


@dataclass(frozen=True)
class ImportSideData:
    """The data of an import other than its events."""

    items: list[catalogue.Change]
    observations: pl.DataFrame
    latest_observations: catalogue.Observations
    """The latest of `observations` for each item and field."""
    visitor_links: list[tuple[str, str]]
    """Pairs of a visitor id and the id of the user that the visitor logged in as."""


def generate_directory_key(import_id: str) -> str:
    """Return a new artifact key. Erasing a user rewrites an import into a new directory."""
    return f"imports/{import_id}-{secrets.token_hex(3)}"


def register_import(
    store: Store,
    staging_directory: Path,
    side_data: ImportSideData,
    summary: dict[str, Any],
    erased_seq: int,
) -> Import:
    """Store the staged events and update the catalogue atomically."""
    import_id = secrets.token_hex(4)
    directory = generate_directory_key(import_id)
    with store.artifacts.create_staging_directory() as undo_directory:
        side_data.observations.write_parquet(undo_directory / _OBSERVATIONS_FILE, compression="lz4")
        with (
            artifact_tracking.store_artifacts(
                store, {directory: staging_directory, f"undo/{import_id}": undo_directory}
            ),
            store.engine.begin() as connection,
        ):
            seq = allocate_seq(connection)
            row_pairs = catalogue.apply_changes(
                connection, seq, side_data.items, side_data.latest_observations
            )
            visitor_merges.merge_visitors(connection, seq, side_data.visitor_links, import_id)
            compressed_changes = zlib.compress(
                orjson.dumps(catalogue.compact_changes(row_pairs)), 1
            )
            connection.execute(
                import_changes.insert().values(id=import_id, changes=compressed_changes)
            )
            stored_import = Import(import_id, seq, directory, erased_seq, clock.now(), summary)
            connection.execute(imports.insert().values(vars(stored_import)))
    return stored_import


def list_imports(connection: sa.Connection) -> list[Import]:
    return [Import(**row._asdict()) for row in connection.execute(imports.select().order_by("seq"))]


def find_import(connection: sa.Connection, import_id: str) -> Import | None:
    row = connection.execute(imports.select().where(imports.c.id == import_id)).first()
    return Import(**row._asdict()) if row else None


def scan_events(store: Store, stored_import: Import) -> pl.LazyFrame:
    """Scan the import with the columns of `EVENT_SCHEMA`. Hold the erasure lock until collected."""
    files = sorted(store.artifacts.fetch_directory(stored_import.folder).glob(EVENT_FILES))
    if len(files) != stored_import.summary["files"]:
        raise MgatError(
            f"Files of import {stored_import.id} are missing from {stored_import.folder} in the"
            " artifact store."
            f" Restore them, or check MGAT_ARTIFACTS_URL."
        )
    if not files:
        return pl.LazyFrame(schema=EVENT_SCHEMA)
    return pl.scan_parquet(files, glob=False, schema=EVENT_SCHEMA, missing_columns="insert")


def scan_usable_events(store: Store, stored_import: Import) -> pl.LazyFrame:
    """As `scan_events`, without held-out purchases, and with null for a `timestamp` that is over
    `MAX_CLOCK_SKEW` after the import."""
    time = pl.col("timestamp")
    events = scan_events(store, stored_import).filter(~pl.col("held_out"))
    return events.with_columns(
        pl.when(time <= stored_import.created_at + MAX_CLOCK_SKEW).then(time)
    )


def read_observations(store: Store, stored_imports: list[Import]) -> list[pl.DataFrame]:
    """Read the item observations. They have no user ids, so erasure does not rewrite them."""
    files = (
        store.artifacts.fetch_directory(f"undo/{stored_import.id}") / _OBSERVATIONS_FILE
        for stored_import in stored_imports
    )
    return [pl.read_parquet(file, glob=False) for file in files if file.exists()]


def undo_import(store: Store, import_id: str) -> None:
    """Remove an import's events and merges, and revert its catalogue changes unless overwritten."""
    row_pairs = _read_catalogue_changes(store, import_id)
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        statement = imports.delete().where(imports.c.id == import_id).returning(imports.c.folder)
        directory = connection.scalar(statement)
        if directory is None:
            raise _build_not_found_error(import_id)
        connection.execute(import_changes.delete().where(import_changes.c.id == import_id))
        connection.execute(undone_imports.insert().values(id=import_id, seq=seq))
        connection.execute(merges.delete().where(merges.c.import_id == import_id))
        catalogue.revert_changes(connection, seq, row_pairs)
        artifact_tracking.mark_for_collection(connection, [directory, f"undo/{import_id}"])
    artifact_tracking.collect_garbage(store)


def _read_catalogue_changes(
    store: Store, import_id: str
) -> list[tuple[catalogue.Row, catalogue.Row]]:
    with store.engine.connect() as connection:
        if find_import(connection, import_id) is None:
            raise _build_not_found_error(import_id)
        compressed_changes = connection.scalar(
            sa.select(import_changes.c.changes).where(import_changes.c.id == import_id)
        )
    if compressed_changes is None:  # Under schema 0001 the record was a file.
        text = (store.artifacts.fetch_directory(f"undo/{import_id}") / "items.json").read_bytes()
    else:
        text = zlib.decompress(compressed_changes)
    return [(before, after) for before, after in orjson.loads(text)]


def _build_not_found_error(import_id: str) -> NotFoundError:
    return NotFoundError(f"There is no import {import_id!r}. `mgat imports` lists them.")
