"""Counts of the list requests that an experiment excludes because they do not test its arms."""

from collections.abc import Mapping
from typing import Literal

import sqlalchemy as sa

from mgat.storage.attribution_schema import excluded_requests
from mgat.storage.database import insert_rows

Reason = Literal["call_override", "version_unavailable", "model_unavailable", "identical_arms"]
_DESCRIPTIONS = {
    "call_override": "the call's model, k, exclude or fields overrode the arms",
    "version_unavailable": "a pinned version could not be loaded",
    "model_unavailable": "the version lacked an arm's model",
    "identical_arms": "all arms had the same rules and version",
}
_INCREMENT_CLAUSE = "request_count = excluded_requests.request_count + excluded.request_count"


def add_counts(connection: sa.Connection, counts: Mapping[tuple[str, Reason], int]) -> None:
    """Increment the stored counts by `counts`, which is keyed by experiment id and reason."""
    rows = [(*key, count) for key, count in counts.items()]
    insert_rows(connection, excluded_requests, rows, update=_INCREMENT_CLAUSE)


def read_counts(connection: sa.Connection, experiment_id: str) -> dict[str, int]:
    """Return the number of excluded requests by reason."""
    query = sa.select(excluded_requests).where(excluded_requests.c.experiment == experiment_id)
    return {row.reason: row.request_count for row in connection.execute(query.order_by("reason"))}


def describe_counts(counts: Mapping[str, int]) -> list[str]:
    """Return one sentence for each reason in `counts`."""
    return [
        f"{count:,} {'request was' if count == 1 else 'requests were'} excluded because"
        f" {_DESCRIPTIONS[reason]}."
        for reason, count in counts.items()
    ]
