"""Warnings about imported data that is valid but suspicious."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from mgat.ingestion.cleaning import GUEST_ORDER_PREFIX
from mgat.storage import catalogue, imports
from mgat.storage.database import hold_lock
from mgat.storage.store import Store

_DOMINANT_FRACTION = 0.05
_DOMINANT_RATIO_TO_MEAN = 8


def find_dominant_ids(sample: pl.DataFrame) -> Iterator[str]:
    """Yield a warning for a user or item with a large fraction of the rows, far above the mean."""
    total = int(sample["rows"].sum())
    for name, label in (("user_id", "User"), ("item_id", "Item")):
        counts = sample.group_by(name).agg(pl.sum("rows"))
        top_id, row_count = counts.top_k(1, by="rows").row(0)
        other_mean = (total - row_count) / (len(counts) - 1) if len(counts) > 1 else 1
        is_dominant = (
            row_count >= _DOMINANT_FRACTION * total
            and row_count >= _DOMINANT_RATIO_TO_MEAN * other_mean
        )
        if is_dominant and not top_id.startswith(GUEST_ORDER_PREFIX):
            yield (
                f"{label} {top_id!r} holds {row_count / total:.0%} of the events."
                " If that id stands for"
                " guests, a bot or a missing value, empty it in the file and import again."
            )


def check_item_id_overlap(
    store: Store, staging_directory: Path, item_ids: list[str]
) -> Iterator[str]:
    """Yield a warning if the item ids and the events have no id in common.

    Compare `item_ids` with the staged events, or with the stored ones if none are staged. If
    `item_ids` is empty, compare the staged events with the catalogue.
    """
    files = sorted(staging_directory.glob(imports.EVENT_FILES))
    frames = [pl.scan_parquet(file, glob=False).select("item_id") for file in files]
    source_label = "the item file" if item_ids else "the catalogue"
    with hold_lock(store.engine, "erasure", wait=True), store.engine.connect() as connection:
        if not item_ids:
            item_ids = list(catalogue.read_explicit_values(connection, "listed"))
        elif not frames:
            stored_imports = imports.list_imports(connection)
            frames = [
                imports.scan_events(store, stored_import).select("item_id")
                for stored_import in stored_imports
            ]
        if not item_ids or not frames:
            return
        ids = pl.Series(item_ids, dtype=pl.String)
        if any(
            len(frame.filter(pl.col("item_id").is_in(ids.implode())).head(1).collect())
            for frame in frames
        ):
            return
        event_item_ids = (
            pl.concat(frames).head(100_000).collect()["item_id"].unique(maintain_order=True)
        )
    if len(event_item_ids):
        yield f"No id of {source_label} is in the events. {_describe_mismatch(ids, event_item_ids)}"


def _describe_mismatch(catalogue_ids: pl.Series, event_item_ids: pl.Series) -> str:
    normalized_id = pl.col("id").str.to_lowercase().str.strip_chars_start("0").alias("bare")
    left, right = (
        ids.alias("id").to_frame().with_columns(normalized_id)
        for ids in (catalogue_ids, event_item_ids)
    )
    matches = left.join(right, on="bare", maintain_order="left")
    if matches.is_empty():
        return (
            f"It has {catalogue_ids[0]!r}, and they have {event_item_ids[0]!r}."
            " Check --item-column."
        )
    catalogue_id, _, event_item_id = matches.row(0)
    cause = (
        "The case differs" if len(catalogue_id) == len(event_item_id) else "Leading zeros were lost"
    )
    return f"{cause}: it has {catalogue_id!r}, and they have {event_item_id!r}."
