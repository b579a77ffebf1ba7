"""Collects item observations from the item attributes in event rows."""

import zlib

import numpy as np
import orjson
import polars as pl

from mgat import clock
from mgat.domain.ids import MAX_ID_LENGTH
from mgat.domain.items import MAX_TITLE_LENGTH
from mgat.ingestion.attributes import split_categories
from mgat.ingestion.table import copy_strings
from mgat.storage.catalogue import normalize_categories
from mgat.storage.event_log import has_plausible_timestamp
from mgat.storage.item_history import OBSERVATION_SCHEMA

_KEY_COLUMNS = ("item_id", "timestamp", "item", "values")
_CACHE_SLOT_COUNT = 1 << 21
_ROWS_BETWEEN_COMPACTIONS = 2_000_000


class ItemAttributeCollector:
    """Keeps the first and last row of each run in which an item's attribute values are constant.

    Rows are stored as hashes. The text of each distinct item and values is stored once.
    """

    def __init__(self) -> None:
        self._rows: list[pl.DataFrame] = []
        self._texts: list[pl.DataFrame] = []
        self._hash_cache = np.zeros(_CACHE_SLOT_COUNT, np.uint64)
        """A direct-mapped cache of the hashes whose text is stored, indexed by their low bits."""

    def add_rows(self, rows: pl.DataFrame) -> None:
        timestamp, texts = pl.col("timestamp"), rows.drop("timestamp")
        hashes = [pl.col(name).hash(zlib.crc32(name.encode())) for name in texts.columns]
        hashed_rows = rows.select(
            # An invalid future timestamp must not fix an item's price for years.
            timestamp=pl.when(has_plausible_timestamp(clock.now()) | (timestamp < clock.now()))
            .then(timestamp)
            .otherwise(clock.UNTIMED),
            item=pl.col("item_id").hash(),
            values=pl.reduce(lambda a, b: a ^ b, hashes),
        )
        value_hashes = hashed_rows["values"].to_numpy()
        slots = (value_hashes & np.uint64(_CACHE_SLOT_COUNT - 1)).view(np.int64)
        is_new = self._hash_cache[slots] != value_hashes
        self._hash_cache[slots[is_new]] = value_hashes[is_new]
        self._texts.append(copy_strings(texts.with_columns(hashed_rows["values"]).filter(is_new)))
        self._rows.append(hashed_rows)
        if sum(map(len, self._rows[1:])) > max(_ROWS_BETWEEN_COMPACTIONS, len(self._rows[0])):
            self._compact_rows()

    def build_observations(self) -> pl.DataFrame:
        frames = [pl.DataFrame(schema=OBSERVATION_SCHEMA)]
        if self._rows:
            self._compact_rows()
            rows = self._rows[0].join(self._texts[0], on="values", maintain_order="left")
            for name in rows.drop(_KEY_COLUMNS).columns:
                field_rows = rows.select("item_id", "timestamp", "item", value=name).drop_nulls(
                    "value"
                )
                if field_rows.is_empty():
                    continue
                field_rows = _keep_run_endpoints(
                    field_rows.with_columns(values=pl.col("value").hash())
                )
                distinct_values = field_rows["value"].unique()
                json_values = pl.Series(
                    [_encode_json(name, value) for value in distinct_values], dtype=pl.String
                )
                value = pl.col("value").replace_strict(
                    distinct_values, json_values, return_dtype=pl.String
                )
                frames.append(
                    field_rows.select("item_id", pl.lit(name).alias("field"), "timestamp", value)
                )
        return pl.concat(frames)

    def _compact_rows(self) -> None:
        self._rows = [_keep_run_endpoints(pl.concat(self._rows, rechunk=True))]
        self._texts = [pl.concat(self._texts, how="diagonal").unique("values")]


def _keep_run_endpoints(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the first and last row of each item's runs of equal values, sorted by timestamp."""
    if not rows["timestamp"].is_sorted():
        rows = rows.sort("timestamp", maintain_order=True)
    # With the row index in the low bits of the item hash, an unstable sort becomes stable.
    item_hashes, index_mask = rows["item"].to_numpy(), np.uint64((1 << len(rows).bit_length()) - 1)
    sort_keys = pl.Series(item_hashes & ~index_mask | np.arange(len(rows), dtype=np.uint64))
    order = (sort_keys.sort().to_numpy() & index_mask).view(np.int64)
    run_keys = (item_hashes ^ rows["values"].to_numpy())[order]
    is_interior = (run_keys[1:-1] == run_keys[:-2]) & (run_keys[1:-1] == run_keys[2:])
    keep_mask = np.ones(len(rows), bool)
    keep_mask[order[1:-1][is_interior]] = False
    return rows.filter(keep_mask)


def _encode_json(field: str, value: str | float) -> str:
    if isinstance(value, float):
        return repr(value)
    if field == "category":
        return orjson.dumps(normalize_categories(split_categories(value))).decode()
    limit = MAX_TITLE_LENGTH if field == "title" else MAX_ID_LENGTH
    return orjson.dumps(value.replace("\0", "")[:limit]).decode()
