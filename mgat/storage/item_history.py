"""Item values observed in event rows, from which the catalogue at an earlier time is
reconstructed."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import orjson
import polars as pl
import sqlalchemy as sa

from mgat import clock
from mgat.domain.items import Item
from mgat.storage import schema

OBSERVATION_SCHEMA = pl.Schema(
    {"item_id": pl.String(), "field": pl.String(), "timestamp": pl.Int64(), "value": pl.String()}
)
"""`value` is JSON. A run of equal values is kept as its first and its last row."""
_KEY = ["item_id", "field"]


def get_latest_observations(observations: pl.DataFrame) -> dict[str, dict[str, tuple[Any, int]]]:
    """Return the last value and its timestamp, by item id and field."""
    last_rows = _select_last_rows(observations)
    # In the order of their ids, items are built and stored with fewer cache misses.
    observations_by_item: dict[str, dict[str, tuple[Any, int]]] = defaultdict(dict)
    for (field,), rows in last_rows.sort("field", "item_id").group_by("field", maintain_order=True):
        values = orjson.loads(f"[{rows['value'].str.join(',').item()}]")
        timed_values = zip(values, rows["timestamp"].to_list(), strict=True)
        for item_id, timed_value in zip(rows["item_id"].to_list(), timed_values, strict=True):
            observations_by_item[item_id][field] = timed_value
    return observations_by_item


def _select_last_rows(observations: pl.DataFrame) -> pl.DataFrame:
    """Return the last row per item and field. Among equal timestamps, the later row wins."""
    sorted_rows = observations.sort("timestamp", maintain_order=True)
    return sorted_rows.unique(_KEY, keep="last", maintain_order=True)


@dataclass(frozen=True)
class CatalogueHistory:
    observations: pl.DataFrame
    """Observations of the fields that have no explicit value."""
    implicit_item_ids: frozenset[str]
    """The items that are known only from event rows."""

    @classmethod
    def from_database(
        cls, connection: sa.Connection, observations: list[pl.DataFrame]
    ) -> CatalogueHistory:
        table = schema.items
        query = sa.select(table.c.item_id, table.c.shown_at).where(table.c.shown_at.is_not(None))
        observed_fields = [
            (item_id, field)
            for item_id, times in connection.execute(query)
            for field, time in times.items()
            if time != clock.FOREVER
        ]
        keys = pl.DataFrame(
            observed_fields, {"item_id": pl.String, "field": pl.String}, orient="row"
        )
        all_observations = pl.concat([pl.DataFrame(schema=OBSERVATION_SCHEMA), *observations])
        return cls(
            all_observations.join(keys, on=keys.columns, how="semi", maintain_order="left"),
            frozenset(item_id for item_id, field in observed_fields if field == "listed"),
        )

    def rewind_items(self, items: list[Item], timestamp: int) -> list[Item]:
        """Return `items` without the values observed at or after `timestamp`."""
        is_earlier = pl.col("timestamp") < timestamp
        earlier_rows = self.observations.filter(is_earlier)
        # Most values are observed repeatedly and never change.
        later_rows = self.observations.filter(~is_earlier).join(
            _select_last_rows(earlier_rows), [*_KEY, "value"], how="anti"
        )
        later_rows = later_rows.select(_KEY).unique()
        if later_rows.is_empty():
            return items
        changed_fields = dict(later_rows.group_by("item_id").agg("field").iter_rows())
        observed_item_ids = set(earlier_rows["item_id"].unique())
        earlier_values = get_latest_observations(
            earlier_rows.join(later_rows, on=later_rows.columns, how="semi", maintain_order="left")
        )
        rewound_items = []
        for item in items:
            if item.item_id not in changed_fields:
                rewound_items.append(item)
            elif item.item_id in observed_item_ids or item.item_id not in self.implicit_item_ids:
                field_values: dict[str, Any] = dict.fromkeys(changed_fields[item.item_id])
                for field, (value, _) in earlier_values.get(item.item_id, {}).items():
                    field_values[field] = tuple(value) if isinstance(value, list) else value
                rewound_items.append(item._replace(**field_values))
        return rewound_items
