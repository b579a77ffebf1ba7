"""Interprets order lines: order-level fields, statuses and returns."""

import polars as pl

from mgat.domain.behaviors import PURCHASE, REFUND, REVERSALS
from mgat.ingestion.table import LINE_COLUMN

AMOUNT_ROLES = ("price", "line_total", "discount", "quantity", "kept", "refunded")
"""The numeric roles. Prices come first, because they best reveal the decimal mark."""
_ORDER_LEVEL_ROLES = ("user_id", "timestamp", "time_of_day", "status", "cancelled")
_UNPAID_PATTERN = (
    "^(wc)?(cancell?ed|void(ed)?|failed|expired|declined|fraud|trash|(checkout|auto)?draft)$"
)
_REFUNDED_PATTERN = "^(wc)?(refunded|fullyrefunded|returned)$"


class OrderFieldFiller:
    """Forward-fills order-level fields from an order's first line, across chunks."""

    def __init__(self) -> None:
        self._last_row: pl.DataFrame | None = None

    def fill_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        names = [name for name in _ORDER_LEVEL_ROLES if name in rows]
        if "order_id" not in rows or not names or rows.is_empty():
            return rows
        previous_rows = [] if self._last_row is None else [self._last_row]
        rows = pl.concat([*previous_rows, rows], how="diagonal_relaxed")
        if any(rows[name].has_nulls() for name in names):
            is_continuation = pl.all_horizontal(pl.col("order_id", *names).is_null())
            rows = rows.with_columns(
                order_id=pl.when(is_continuation)
                .then(pl.col("order_id").forward_fill())
                .otherwise("order_id")
            )
            filled_columns = {name: pl.col(name).forward_fill().over("order_id") for name in names}
            rows = rows.with_columns(
                pl.when(pl.col("order_id").is_null()).then(name).otherwise(value).alias(name)
                for name, value in filled_columns.items()
            )
        self._last_row = rows.tail(1)
        return rows.slice(len(previous_rows))


def build_order_rejection_rules(rows: pl.DataFrame) -> dict[str, pl.Expr]:
    rejection_rules = {}
    if "part_of" in rows:
        rejection_rules["part of another line"] = pl.col("part_of") != "0"
    unpaid_conditions = (
        [_normalize_status().str.contains(_UNPAID_PATTERN)] if "status" in rows else []
    )
    if "cancelled" in rows:
        unpaid_conditions.append(pl.col("cancelled").is_not_null() & ~_is_fully_refunded(rows))
    if unpaid_conditions:
        rejection_rules["the order was cancelled or failed"] = pl.any_horizontal(unpaid_conditions)
    if "quantity" in rows:
        is_transaction = pl.col("behavior").is_in([PURCHASE, REFUND])
        rejection_rules["quantity 0"] = is_transaction & (pl.col("quantity") == 0)
    return rejection_rules


def normalize_amounts(rows: pl.DataFrame) -> pl.DataFrame:
    """Set `price` to the unit price paid, and `listed_price` to the unit price before discount.

    A negative quantity reverses its behaviour. A returned line adds a refund row.
    """
    quantity = pl.col("quantity") if "quantity" in rows else pl.lit(None, pl.Float64)
    units = pl.when(quantity != 0).then(quantity.abs())
    prices = [pl.col("price")] if "price" in rows else []
    if "line_total" in rows:
        prices.append(pl.col("line_total") / units.fill_null(1))
    if prices:
        price = pl.coalesce(prices)
        price = pl.when(price >= 0).then(price).when(quantity < 0).then(-price)
        discount = (pl.col("discount").abs() / units).fill_null(0) if "discount" in rows else None
        paid_price = price if discount is None else (price - discount).clip(0).round(6)
        rows = rows.with_columns(price=paid_price, listed_price=pl.when(price > 0).then(price))
    if "quantity" in rows:
        reversed_behavior = pl.when(quantity < 0).then(pl.col("behavior").replace(REVERSALS))
        rows = rows.with_columns(behavior=reversed_behavior.otherwise("behavior"), quantity=units)
    return _add_refund_rows(rows)


def _add_refund_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Add a refund 1 ms after each returned purchase, because exports have no return time."""
    if not {"status", "kept", "refunded"} & set(rows.columns):
        return rows
    quantity = pl.col("quantity") if "quantity" in rows else pl.lit(None, pl.Float64)
    counts = [pl.col("refunded").abs()] if "refunded" in rows else []
    if "kept" in rows:
        counts.append(quantity - pl.col("kept"))
    count = pl.coalesce(
        *(pl.when(candidate > 0).then(candidate) for candidate in counts), pl.lit(None, pl.Float64)
    )
    is_returned = (pl.col("behavior") == PURCHASE) & (
        _is_fully_refunded(rows) | count.is_not_null()
    )
    refunds = rows.filter(is_returned).with_columns(
        behavior=pl.lit(REFUND),
        quantity=count.fill_null(quantity),
        timestamp=pl.col("timestamp") + 1,
    )
    return pl.concat([rows, refunds], how="diagonal").sort(LINE_COLUMN, maintain_order=True)


def _is_fully_refunded(rows: pl.DataFrame) -> pl.Expr:
    return (
        _normalize_status().str.contains(_REFUNDED_PATTERN).fill_null(False)
        if "status" in rows
        else pl.lit(False)
    )


def _normalize_status() -> pl.Expr:
    return pl.col("status").str.to_lowercase().str.replace_all(r"[\W_]", "")
