"""Runs an import atomically."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mgat.errors import MgatError
from mgat.ingestion import quality_checks, sources, times
from mgat.ingestion.cleaning import INVALID_TIME_REASON, NON_ITEM_EVENT_REASON
from mgat.ingestion.formats.frames import read_frame, read_query
from mgat.ingestion.formats.records import expand_json_column
from mgat.ingestion.layout_errors import find_unused_flags
from mgat.ingestion.layouts import LayoutDetector
from mgat.ingestion.staging import ImportStager
from mgat.ingestion.summary import Summary
from mgat.ingestion.table import Table, translate_corruption_errors
from mgat.storage import imports
from mgat.storage.import_erasure import erase_imports
from mgat.storage.log_reader import read_head
from mgat.storage.store import Store


@dataclass(frozen=True)
class ImportRequest:
    """The sources to import: paths, directories, globs, S3 URLs, or Polars or pandas frames."""

    paths: Sequence[Any]
    items: Sequence[Any]
    sql: str | None = None
    """A query. If it is set, `paths` are database URLs."""
    dry_run: bool = False


def run_import(store: Store, request: ImportRequest) -> tuple[Summary, imports.Import | None]:
    """Import `request`. Return the summary and the stored import, which is None for a dry run."""
    # After a restore, this locates the stored events that new ones are compared with.
    erase_imports(store)
    seq = read_head(store).seq
    with store.artifacts.create_staging_directory() as directory:
        stager = ImportStager(store, directory)
        summary = stager.summary
        # Read items first, so that order lines without an item id can be matched by title.
        for source in request.items:
            _stage_source(
                source, None, LayoutDetector(store.settings.reading, is_catalogue=True), stager
            )
        for source in request.paths:
            _stage_source(
                source,
                request.sql,
                LayoutDetector(store.settings.reading, is_catalogue=False),
                stager,
            )
        staged_data = stager.finalize_import()
        _require_usable_rows(summary)
        if unmatched_flags := find_unused_flags(stager.layouts, store.settings.reading):
            summary.notes.append(f"No file has the column of {', '.join(unmatched_flags)}.")
        item_ids = [change["item_id"] for change in staged_data.items]
        summary.notes += quality_checks.check_item_id_overlap(store, directory, item_ids)
        stored_summary = summary.model_dump()
        if summary.rows_kept:  # Not stored: these hold user ids, which deletions would miss.
            summary.notes += quality_checks.find_dominant_ids(stager.event_counter.get_sample())
        if request.dry_run:
            return summary, None
        stored_import = imports.register_import(store, directory, staged_data, stored_summary, seq)
    erase_imports(store)  # A user may have been deleted while the files were read.
    return summary, stored_import


def _stage_source(
    source: Any, sql: str | None, detector: LayoutDetector, stager: ImportStager
) -> None:
    tables: Iterable[Table]
    if not isinstance(source, str | os.PathLike):
        tables = [
            read_frame(
                source, f"the frame of {'items' if detector.is_catalogue else 'events'}", detector
            )
        ]
    elif sql:
        tables = [read_query(os.fspath(source), sql, detector)]
    else:
        tables = sources.iter_tables(
            os.fspath(source), stager.store.settings, detector, stager.summary.notes
        )
    for table in tables:
        with translate_corruption_errors(table.name):
            stager.add_table(expand_json_column(table, detector))


def _require_usable_rows(summary: Summary) -> None:
    if summary.rows_kept or summary.items or summary.rows_of_deleted_users:
        return
    if summary.visitors and all(
        rejection.reason == NON_ITEM_EVENT_REASON for rejection in summary.set_aside
    ):
        return
    reasons = "; ".join(
        f"{rejection.reason} ({rejection.rows:,}), first at {rejection.first[0]}"
        for rejection in summary.set_aside
    )
    hint = f" {times.TIME_FORMAT_HINT}" if INVALID_TIME_REASON in reasons else ""
    if not any("item_id" in source.roles for source in summary.sources):
        hint = " Name the column of the item id with --item-column."
    raise MgatError(f"No row could be used: {reasons or 'there are none under the header'}.{hint}")
