"""The log of served lists."""

import itertools
import secrets
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from mgat import clock
from mgat.attribution import exclusions, fatigue
from mgat.attribution.totals import TotalsDelta
from mgat.storage.attribution_schema import (
    begin_attribution_write,
    participants,
    read_deletion_seqs,
    schedule_recompute,
    served_lists,
)
from mgat.storage.database import insert_rows
from mgat.storage.store import Store

_TIME_DIGITS = 11
_MAX_IMPRESSIONS_PER_LIST = 50
Entry = tuple[int, str, str]
"""Position, item and reason."""


class ServedList(NamedTuple):
    list_id: str
    time: int
    seq: int
    """The log position that the list was computed from."""
    user_digest: str | None
    placement: str
    entries: str | None
    """The result of `serialize_entries`. None for a holdout, which serves no list."""
    has_fatigue: bool = False
    experiment: str | None = None
    """The experiment id."""
    arm: int = 0
    exclusion: exclusions.Reason | None = None
    """Why the request is excluded from the experiment."""


class ListIdGenerator:
    def __init__(self) -> None:
        self._worker, self._count = secrets.token_hex(5), itertools.count()

    def generate_id(self, time: int) -> str:
        return f"{time:011x}-{self._worker}-{next(self._count):x}"


def get_min_list_id(time: int) -> str:
    return f"{time:011x}"


def parse_list_time(list_id: str) -> int | None:
    try:
        return int(list_id[:_TIME_DIGITS], 16)
    except ValueError:
        return None


def serialize_entries(offset: int, items: Sequence[str], reasons: Sequence[str]) -> str:
    """Return a list's entries as JSON, with `reasons` dictionary-encoded."""
    distinct_reasons = list(dict.fromkeys(reasons))
    return orjson.dumps(
        [offset, items, distinct_reasons, [distinct_reasons.index(reason) for reason in reasons]]
    ).decode()


def parse_entries(entries: str) -> list[Entry]:
    offset, items, distinct_reasons, codes = orjson.loads(entries)
    return [
        (offset + index + 1, item, distinct_reasons[codes[index]])
        for index, item in enumerate(items)
    ]


def write_lists(store: Store, batch: Sequence[ServedList]) -> None:
    """Store `batch` in one transaction. A user deleted in the meantime counts only in the
    totals."""
    lists = [served_list for served_list in batch if served_list.entries is not None]
    entries = {
        text: parse_entries(text) for text in {served_list.entries for served_list in lists} if text
    }
    totals = TotalsDelta()
    list_counts = Counter(
        (served_list.placement, served_list.time // clock.DAY, served_list.entries or "")
        for served_list in lists
    )
    for (placement, day, text), count in list_counts.items():
        totals.get_sums(placement, day, 0, "")[0] += count
        for position, _, reason in entries[text]:
            totals.get_sums(placement, day, position, reason)[0] += count
    with begin_attribution_write(store) as connection:
        if deletion_seqs := read_deletion_seqs(
            connection, min(served_list.seq for served_list in batch)
        ):
            batch = [
                served_list
                for served_list in batch
                if served_list.seq >= deletion_seqs.get(served_list.user_digest or "", 0)
            ]
            lists = [served_list for served_list in batch if served_list.entries is not None]
        rows = [
            (
                served_list.list_id,
                served_list.time,
                served_list.user_digest,
                served_list.placement,
                served_list.entries,
            )
            for served_list in lists
        ]
        if rows and _is_stored(connection, rows[0][0]):  # Its commit was not acknowledged.
            return
        insert_rows(connection, served_lists, rows)
        totals.write_totals(connection)
        _record_exposures(
            connection, [served_list for served_list in batch if not served_list.exclusion]
        )
        reasons = [
            (served_list.experiment, served_list.exclusion)
            for served_list in batch
            if served_list.experiment and served_list.exclusion
        ]
        exclusions.add_counts(connection, Counter(reasons))
        fatigue.record_impressions(connection, extract_impressions(batch))


def extract_impressions(batch: Sequence[ServedList]) -> list[fatigue.Impression]:
    """Define what counts as an impression: the leading items of a list served to a known user.

    A list at a placement without fatigue has no items, and only extends the user's session.
    """
    impressions = []
    for served_list in batch:
        if served_list.user_digest:
            entries = (
                parse_entries(served_list.entries)
                if served_list.has_fatigue and served_list.entries
                else []
            )
            item_ids = [item_id for _, item_id, _ in entries[:_MAX_IMPRESSIONS_PER_LIST]]
            impressions.append(
                fatigue.Impression(
                    served_list.user_digest, served_list.placement, served_list.time, item_ids
                )
            )
    return impressions


def _is_stored(connection: sa.Connection, list_id: str) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(served_lists.c.list_id == list_id))))


def _record_exposures(connection: sa.Connection, batch: Sequence[ServedList]) -> None:
    """Keep each user's earliest exposure. Another worker may have stored a later one first."""
    first_exposures = {
        (served_list.user_digest, served_list.experiment): served_list
        for served_list in reversed(batch)
        if served_list.experiment
    }
    rows = [
        (*key, served_list.time, served_list.arm, 1, 0, 0, 0)
        for key, served_list in first_exposures.items()
    ]
    update = (
        "met_at = excluded.met_at, arm = excluded.arm WHERE excluded.met_at < participants.met_at"
    )
    user_digests = insert_rows(connection, participants, rows, update=update, returning="person")
    schedule_recompute(connection, user_digests)
