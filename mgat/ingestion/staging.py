"""Stages an import: writes its events to a directory, and collects items and visitor merges."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import polars as pl

from mgat.domain.ids import compute_digest
from mgat.ingestion.cleaning import NON_ITEM_EVENT_REASON, EventCleaner
from mgat.ingestion.event_counts import EventCounter
from mgat.ingestion.item_attributes import ItemAttributeCollector
from mgat.ingestion.layout_errors import MAX_REPORTED_COLUMNS
from mgat.ingestion.layouts import Layout, guess_column
from mgat.ingestion.products import read_products
from mgat.ingestion.summary import SourceSummary, Summary
from mgat.ingestion.table import Table, copy_strings
from mgat.spreadsheet import escape_formulas
from mgat.storage import imports
from mgat.storage.catalogue import Change, read_explicit_values
from mgat.storage.deletion_journal import read_deletions
from mgat.storage.event_files import write_events
from mgat.storage.import_erasure import drop_erased_events
from mgat.storage.item_history import get_latest_observations as latest_values
from mgat.storage.store import Store

MAX_SAVED_REJECTED_ROWS = 100_000
"""Further rejected rows are counted but not saved."""


class ImportStager:
    """Accumulates the tables of one import in `directory` until the import is registered."""

    def __init__(self, store: Store, directory: Path) -> None:
        self.store, self.directory = store, directory
        with store.engine.connect() as connection:
            self._deletions = read_deletions(connection)
        self.summary, self.event_counter = Summary(), EventCounter()
        self.layouts: list[Layout] = []
        self._item_changes: list[Change] = []
        self._attribute_collector = ItemAttributeCollector()
        self._logins: list[pl.DataFrame] = []
        self._remaining_rejected_rows = MAX_SAVED_REJECTED_ROWS

    def add_table(self, table: Table) -> None:
        source = SourceSummary(name=table.name, layout=table.layout.name)
        add_rows = self._add_events if table.layout.has_events else self._add_items
        layout, used_columns = add_rows(table, source)
        source.layout, source.roles = layout.name, layout.columns
        unused_columns = [name for name in table.column_names if name and name not in used_columns]
        source.unused_columns = unused_columns[:MAX_REPORTED_COLUMNS]
        self.summary.sources.append(source)
        self.layouts.append(layout)

    def finalize_import(self) -> imports.ImportSideData:
        """Complete the summary, and return the item changes, observations and visitor merges."""
        with ThreadPoolExecutor(1) as pool:
            count_future = pool.submit(self.event_counter.update_summary, self.summary, self.store)
            observations, visitors = self._attribute_collector.build_observations(), []
            latest_by_item = latest_values(observations)
            count_future.result()
        self.summary.items = len(
            {*latest_by_item, *(change["item_id"] for change in self._item_changes)}
        )
        if self._logins:  # A visitor id shared by several users is merged into the earliest.
            logins = pl.concat(self._logins).sort("timestamp", "user_id")
            first_logins = logins.unique("visitor_id", keep="first", maintain_order=True)
            visitors = first_logins.select("visitor_id", "user_id").rows()
        self.summary.visitors = len(visitors)
        return imports.ImportSideData(self._item_changes, observations, latest_by_item, visitors)

    def _add_items(self, table: Table, source: SourceSummary) -> tuple[Layout, set[str]]:
        products = read_products(table, self.store.settings.reading, self.summary.notes)
        self._item_changes += products.changes
        self._save_rejected_rows(table.name, products.rejected_rows)
        source.rows = products.row_count
        source.attributes = list(
            {name: None for change in products.changes for name in change.get("attributes", ())}
        )
        return products.layout, products.layout.used_columns | products.attributes.keys()

    def _add_events(self, table: Table, source: SourceSummary) -> tuple[Layout, set[str]]:
        layout, notes = table.layout, self.summary.notes
        cleaner = EventCleaner(table, self.store.settings, notes, cache(self._build_title_index))
        for cleaned_chunk in _prefetch_values(
            map(cleaner.clean_chunk, _prefetch_values(table.chunks))
        ):
            layout = cleaned_chunk.layout
            source.rows += cleaned_chunk.row_count
            self._stage_events(cleaned_chunk.events)
            self._save_rejected_rows(table.name, cleaned_chunk.rejected_rows)
            if cleaned_chunk.item_attributes is not None:
                self._attribute_collector.add_rows(cleaned_chunk.item_attributes)
            if cleaned_chunk.logins is not None:
                self._logins.append(copy_strings(cleaned_chunk.logins))
        self.summary.rows_read += source.rows
        notes += cleaner.get_warnings()
        if "timestamp" not in layout.columns and (
            name := guess_column("timestamp", table.column_names, layout.used_columns)
        ):
            notes.append(f"{table.name} has no times. If {name!r} holds them, give --time-column.")
        return layout, layout.used_columns

    def _build_title_index(self) -> dict[str, str]:
        """Return the item id of each title, omitting titles that several items share."""
        with self.store.engine.connect() as connection:
            titles = read_explicit_values(connection, "title")
        titles |= {
            change["item_id"]: change["title"] for change in self._item_changes if "title" in change
        }
        ids_by_title: dict[str, list[str]] = {}
        for item_id, title in titles.items():
            ids_by_title.setdefault(title, []).append(item_id)
        return {title: ids[0] for title, ids in ids_by_title.items() if len(ids) == 1}

    def _stage_events(self, events: pl.DataFrame) -> None:
        retained_events = drop_erased_events(self.store, events, self._deletions)
        self.summary.rows_of_deleted_users += len(events) - len(retained_events)
        if len(retained_events):
            self.event_counter.add_events(retained_events)
            file_name = imports.EVENT_FILES.replace("*", f"{self.summary.files:06}")
            write_events(retained_events, self.directory / file_name)
            self.summary.files += 1

    def _save_rejected_rows(self, source: str, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        self.summary.record_rejected_rows(source, rows)
        rows = rows.filter(pl.col("reason") != NON_ITEM_EVENT_REASON).head(
            self._remaining_rejected_rows
        )
        self._remaining_rejected_rows -= len(rows)
        # A later deletion finds the row by its digest. A row without one may belong to any user.
        digests = pl.Series(
            [user_id and compute_digest(user_id) for user_id in rows["user_id"]], dtype=pl.String
        )
        text = pl.when(digests.is_not_null() | (not self._deletions)).then("row")
        rows = rows.select(
            pl.lit(source).alias("file"), "line", "reason", text, user_digest=digests
        )
        rows = rows.filter(~digests.is_in(list(self._deletions)).fill_null(False))
        if len(rows):
            with (self.directory / imports.REJECTED_ROWS_FILE).open("ab") as file:
                escape_formulas(rows).write_csv(file, include_header=not file.tell())


def _prefetch_values[Value](values: Iterator[Value]) -> Iterator[Value]:
    """Yield `values`, computing the next one on a background thread."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, values, None)
        while (value := future.result()) is not None:
            future = pool.submit(next, values, None)
            yield value
