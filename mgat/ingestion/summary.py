"""The summary of an import: rows read, accepted and rejected."""

import polars as pl
from pydantic import BaseModel

MAX_EXAMPLES = 5


class SourceSummary(BaseModel):
    name: str
    layout: str
    rows: int = 0
    roles: dict[str, list[str]] = {}
    """The columns of each role. If there are several, each row uses the first non-null one."""
    attributes: list[str] = []
    unused_columns: list[str] = []


class RejectedRows(BaseModel):
    reason: str
    rows: int = 0
    first: list[str] = []
    """The first examples, as `file:line`."""


class Summary(BaseModel):
    sources: list[SourceSummary] = []
    rows_read: int = 0
    """Rows of event sources. A record with several items counts as one row per item."""
    rows_kept: int = 0
    """A returned order line counts twice: the purchase and its refund."""
    distinct_events: int = 0
    new_events: int = 0
    """The distinct events that no earlier import or request has stored."""
    held_out: int = 0
    rows_of_deleted_users: int = 0
    visitors: int = 0
    """The number of visitors merged into a user because a row has both ids."""
    set_aside: list[RejectedRows] = []
    behaviors: dict[str, int] = {}
    untimed: int = 0
    first_time: str | None = None
    last_time: str | None = None
    items: int = 0
    notes: list[str] = []
    files: int = 0
    """The number of Parquet files stored."""

    def record_rejected_rows(self, source: str, rows: pl.DataFrame) -> None:
        groups = rows.group_by("reason", maintain_order=True)
        for reason, count, line_numbers in groups.agg(
            pl.len(), pl.col("line").head(MAX_EXAMPLES)
        ).iter_rows():
            entry = next(
                (rejection for rejection in self.set_aside if rejection.reason == reason), None
            )
            if entry is None:
                self.set_aside.append(entry := RejectedRows(reason=reason))
            entry.rows += count
            entry.first += [
                f"{source}:{line}" for line in line_numbers[: MAX_EXAMPLES - len(entry.first)]
            ]
