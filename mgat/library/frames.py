"""Recommendations as Polars frames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
import polars as pl

from mgat.kernels.arrays import Longs
from mgat.kernels.csr import build_csr_rows
from mgat.recommendation.lists import list_reason_names
from mgat.recommendation.live import LiveState
from mgat.recommendation.serving.entries import get_item_fields
from mgat.recommendation.serving.requests import ListRequest, build_plan
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.users.histories import Users
from mgat_trainer.threads import map_batches

_BATCH_SIZE = 1024
_COLUMNS = ("user_id", "item_id", "rank", "score", "reason")


class FrameBuilder:
    """Builds the recommendations of one request for any number of users."""

    def __init__(self, live: LiveState, request: ListRequest) -> None:
        self._live, self._plan = live, build_plan(live, request)
        catalogue = live.catalogue
        new_item_ids = [
            catalogue.get_item_id(item)
            for item in range(len(catalogue.known_items), catalogue.size)
        ]
        ids = [catalogue.known_items.to_series(), pl.Series(new_item_ids, dtype=pl.String)]
        self._item_ids = pl.concat(ids, rechunk=True)
        self._reasons = pl.Series(list_reason_names(live.manifest.behaviors))
        self._fields = [name for name in self._plan.query.fields if name not in _COLUMNS]
        live.refresh_trends(self._plan.query.kind, force=True)

    def build_frame(self, user_ids: Sequence[str | None] | None) -> pl.DataFrame:
        frame = pl.concat(self._iter_batches(user_ids))
        return _join_fields(frame, self._load_fields(frame["index"].unique().to_list()))

    def iter_frames(self, user_ids: Sequence[str | None] | None) -> Iterator[pl.DataFrame]:
        """Return an iterator of at least one frame. All frames have the same schema."""
        table = self._load_fields(range(self._live.catalogue.size))
        return (_join_fields(frame, table) for frame in self._iter_batches(user_ids))

    def _iter_batches(self, user_ids: Sequence[str | None] | None) -> Iterator[pl.DataFrame]:
        """Yield a frame per batch of `user_ids`, or of all users if it is None."""
        live, unchanged_rows = self._live, np.zeros(0, np.int64)
        if user_ids is None:
            unchanged_rows, user_ids = live.partition_users()
        snapshot_ids, requested_ids = (
            live.snapshot.users.to_series(),
            pl.Series(user_ids, dtype=pl.String),
        )

        def recommend_by_index(indexes: Longs) -> pl.DataFrame:
            rows = unchanged_rows[indexes]
            return self._recommend_batch(
                snapshot_ids.gather(rows), Users.from_indexes(rows.tolist(), [[]] * len(indexes))
            )

        def recommend_by_id(indexes: Longs) -> pl.DataFrame:
            return self._recommend_batch(
                requested_ids.gather(indexes),
                live.load_users(requested_ids.gather(indexes).to_list()),
            )

        yield from map_batches(recommend_by_index, len(unchanged_rows), _BATCH_SIZE)
        yield from map_batches(recommend_by_id, len(requested_ids), _BATCH_SIZE)
        if not len(unchanged_rows) + len(requested_ids):
            yield self._recommend_batch(
                pl.Series([None], dtype=pl.String), live.load_users([None])
            ).clear()

    def _recommend_batch(self, user_ids: pl.Series, users: Users) -> pl.DataFrame:
        query = self._plan.query
        users = replace(users, anchors=build_csr_rows([self._plan.anchors] * len(users)))
        lists = self._live.recommender.recommend(users, query)
        indexes = rows, positions = np.nonzero(lists.items >= 0)
        columns = (
            user_ids.gather(rows),
            self._item_ids.gather(lists.items[indexes]),
            positions.astype(np.int32) + 1 + query.offset,
            lists.scores[indexes],
            self._reasons.gather(lists.reasons[indexes]),
        )
        return pl.DataFrame(dict(zip(_COLUMNS, columns, strict=True), index=lists.items[indexes]))

    def _load_fields(self, items: Sequence[int]) -> pl.DataFrame | None:
        return (
            _build_field_table(self._live.catalogue, items, self._fields) if self._fields else None
        )


def _join_fields(frame: pl.DataFrame, table: pl.DataFrame | None) -> pl.DataFrame:
    if table is not None:
        rows = table["item_id"].search_sorted(frame["index"])
        return frame.drop("index").hstack(table.drop("item_id")[rows])
    return frame.drop("index")


def _build_field_table(
    catalogue: Catalogue, items: Sequence[int], names: list[str]
) -> pl.DataFrame:
    """Return the fields `names` of `items`. The reserved `item_id` column has the sorted
    indexes."""
    items = sorted(items)
    records = [get_item_fields(catalogue, item, names) for item in items]
    columns = {name: _build_column([record.get(name) for record in records]) for name in names}
    return pl.DataFrame({"item_id": pl.Series(items, dtype=pl.Int32), **columns})


def _build_column(values: list[Any]) -> pl.Series:
    """Return `values` as a typed series if their types are compatible, else as strings."""
    value_types = {type(value) for value in values if value is not None}
    if value_types == {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    if list in value_types and value_types <= {str, list}:
        lists = [[value] if isinstance(value, str) else value for value in values]
        return pl.Series(lists, dtype=pl.List(pl.String))
    if len(value_types) == 1 and dict not in value_types:
        return pl.Series(values)
    texts = [
        value if isinstance(value, str | None) else orjson.dumps(value).decode() for value in values
    ]
    return pl.Series(texts, dtype=pl.String)
