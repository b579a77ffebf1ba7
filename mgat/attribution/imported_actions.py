"""Reading the clicks, purchases and refunds of an import."""

from collections.abc import Iterator

import polars as pl
import sqlalchemy as sa

from mgat import clock
from mgat.domain.behaviors import PURCHASE, REFUND
from mgat.domain.events import Event
from mgat.storage import imports, schema
from mgat.storage.database import hold_lock
from mgat.storage.deletion_journal import read_deletions
from mgat.storage.import_erasure import drop_deleted_users
from mgat.storage.store import Store


def read_attributable_events(
    store: Store, import_id: str, horizon: int, batch_size: int
) -> Iterator[list[Event]]:
    """Yield an import's attributable events in batches of `batch_size`.

    No list was served before `horizon`, so each user's earlier spending is summed into one
    purchase.
    """
    with hold_lock(store.engine, "erasure", wait=True), store.engine.connect() as connection:
        if (stored_import := imports.find_import(connection, import_id)) is None:
            return
        is_attributable = (
            pl.col("behavior").is_in([PURCHASE, REFUND]) | pl.col("list_id").is_not_null()
        )
        rows = (
            imports.scan_usable_events(store, stored_import)
            .filter(is_attributable)
            .collect(engine="streaming")
        )
        rows = drop_deleted_users(
            rows, read_deletions(connection, stored_import.erased_seq), stored_import.created_at
        )
        price_query = sa.select(*schema.items.c["item_id", "price"])
        prices = {row.item_id: row.price for row in connection.execute(price_query) if row.price}
    time = pl.col("timestamp")
    is_before_horizon = time.fill_null(clock.UNTIMED) < horizon
    list_price = pl.col("item_id").replace_strict(prices, default=0, return_dtype=pl.Float64)
    amount = pl.col("quantity").fill_null(1) * pl.col("price").fill_null(list_price)
    sign = pl.col("behavior").replace_strict({PURCHASE: 1, REFUND: -1}, default=0)
    prior_spending = (
        rows.filter(is_before_horizon)
        .group_by("user_id")
        .agg(time.max().fill_null(horizon - 1), price=(sign * amount).sum())
        .filter(pl.col("price") > 0)
        .with_columns(item_id=pl.lit(""), behavior=pl.lit(PURCHASE))
    )
    for batch in pl.concat(
        [rows.filter(~is_before_horizon), prior_spending], how="diagonal"
    ).iter_slices(batch_size):
        yield list(map(Event._make, batch.select(Event._fields).iter_rows()))
