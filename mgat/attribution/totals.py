"""Daily totals per placement. They contain no user ids and never expire."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from mgat import clock
from mgat.attribution.credits import Credit
from mgat.storage.attribution_schema import begin_attribution_write, list_totals
from mgat.storage.database import insert_rows
from mgat.storage.store import Store

LAST_POSITION = 100
"""Later positions are counted under this one."""
DROPPED_POSITION = -1
"""Its `shown` is the number of lists that were served but could not be logged."""
_SUM_COLUMNS = ("shown", "clicks", "orders", "revenue")
_INCREMENT_CLAUSE = ", ".join(
    f"{name} = list_totals.{name} + excluded.{name}" for name in _SUM_COLUMNS
)
_CLICK_LOOKBACK_DAYS = 30


class Figures(BaseModel):
    lists: int = 0
    clicks: int = 0
    orders: int = 0
    revenue: float = 0


class Day(Figures):
    day: str = Field(description="In UTC, on which the lists were served.")


class Rate(BaseModel):
    shown: int
    clicks: int
    click_rate: float


class PositionRate(Rate):
    position: int


class ReasonRate(Rate):
    reason: str


class Stats(Figures):
    days: list[Day]
    placements: dict[str, Figures]
    positions: list[PositionRate]
    reasons: list[ReasonRate]
    caught_up: bool = Field(
        True,
        description="False while served lists wait to be logged, or stored events to be counted.",
    )
    pending_lists: int = Field(
        0, description="Not in `lists` yet: in this worker's memory, waiting for the database."
    )
    dropped_lists: int = Field(0, description="Never in `lists`: served, but could not be logged.")


class TotalsDelta:
    """Pending increments to `list_totals`."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, int, int, str], list[float]] = defaultdict(lambda: [0] * 4)

    def get_sums(self, placement: str, day: int, position: int, reason: str) -> list[float]:
        """Return the mutable sums of `shown`, `clicks`, `orders` and `revenue` for one row."""
        return self._rows[placement, day, min(position, LAST_POSITION), reason]

    def add_credit(self, credit: Credit | None, sign: int) -> None:
        if credit:
            slot = credit.slot
            sums = self.get_sums(
                slot.placement, slot.served_at // clock.DAY, slot.position, slot.reason
            )
            for index, amount in enumerate((credit.clicks, credit.orders, credit.revenue), 1):
                sums[index] += sign * amount

    def write_totals(self, connection: sa.Connection) -> None:
        rows = [(*key, *values) for key, values in self._rows.items()]
        insert_rows(connection, list_totals, rows, update=_INCREMENT_CLAUSE)


def add_dropped_lists(store: Store, counts: Mapping[tuple[str, int], int]) -> None:
    """Add `counts`, keyed by placement and day, to the number of lists that were not logged."""
    changes = TotalsDelta()
    for (placement, day), count in counts.items():
        changes.get_sums(placement, day, DROPPED_POSITION, "")[0] += count
    with begin_attribution_write(store) as connection:
        changes.write_totals(connection)


def read_stats(store: Store, placement: str | None = None, days: int | None = None) -> Stats:
    """Return the totals of `placement` over the last `days`. None means all, for either."""
    columns = list_totals.c
    conditions = [columns.placement == placement] if placement else []
    if days:
        conditions.append(columns.day > clock.now() // clock.DAY - days)
    lists = sa.case((columns.position == 0, columns.shown), else_=0)
    metric_sums = [
        sa.func.sum(column) for column in (lists, columns.clicks, columns.orders, columns.revenue)
    ]
    rate_sums = [sa.func.sum(columns.shown), sa.func.sum(columns.clicks)]
    with store.engine.connect() as connection:
        daily_rows, position_rows = (
            connection.execute(sa.select(*keys, *sums).where(*conditions).group_by(*keys)).all()
            for keys, sums in (
                (columns["placement", "day"], metric_sums),
                (columns["position", "reason"], rate_sums),
            )
        )
    entries = [row for row in position_rows if row.position > 0]
    return Stats(
        **_sum_metrics(daily_rows),
        dropped_lists=sum(int(row[2]) for row in position_rows if row.position == DROPPED_POSITION),
        days=[
            Day(day=clock.format_iso(day * clock.DAY)[:10], **_sum_metrics(rows))
            for day, rows in _group_rows(daily_rows, 1)
        ],
        placements={
            name: Figures(**_sum_metrics(rows)) for name, rows in _group_rows(daily_rows, 0)
        },
        positions=[
            PositionRate(position=position, **_compute_click_rate(rows))
            for position, rows in _group_rows(entries, 0)
        ],
        reasons=[
            ReasonRate(reason=name, **_compute_click_rate(rows))
            for name, rows in _group_rows(entries, 1)
        ],
    )


def read_first_day(connection: sa.Connection) -> int | None:
    return connection.execute(sa.select(sa.func.min(list_totals.c.day))).scalar()


def has_clicks(connection: sa.Connection, placement: str) -> bool:
    """Return whether `placement` has credited clicks within `_CLICK_LOOKBACK_DAYS`."""
    start_day, columns = clock.now() // clock.DAY - _CLICK_LOOKBACK_DAYS, list_totals.c
    click_exists = sa.exists().where(
        columns.placement == placement, columns.day > start_day, columns.clicks > 0
    )
    return bool(connection.scalar(sa.select(click_exists)))


def _group_rows(rows: Any, key_index: int) -> list[tuple[Any, list[Any]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key_index]].append(row)
    return sorted(groups.items())


def _sum_metrics(rows: Any) -> dict[str, Any]:
    lists, clicks, orders, revenue = (sum(row[index] for row in rows) for index in range(2, 6))
    return {"lists": lists, "clicks": clicks, "orders": orders, "revenue": round(revenue, 4) + 0.0}


def _compute_click_rate(rows: Any) -> dict[str, Any]:
    shown, clicks = (int(sum(row[index] for row in rows)) for index in (2, 3))
    return {"shown": shown, "clicks": clicks, "click_rate": clicks / max(shown, 1)}
