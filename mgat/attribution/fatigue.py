"""Per user and placement, the number of sessions in which each item was shown without a click.

A session's lists use the counts as of its start, so no list changes within a session.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from mgat import clock
from mgat.attribution import totals
from mgat.storage.attribution_schema import fatigue
from mgat.storage.database import build_placeholders, insert_rows
from mgat.storage.schema import select_rows_in

SESSION_TIMEOUT = 30 * clock.MINUTE
"""A session ends when the user has requested no list, at any placement, for this long."""
COUNT_TTL = 3 * clock.DAY
"""An item's count expires this long after its last impression or click."""
_MAX_ITEMS = 200
_CLICKED = -1
_REPLACE_CLAUSE = "changed_at = excluded.changed_at, state = excluded.state"

IgnoredCounts = tuple[tuple[str, int], ...]
"""Item ids, each with the number of earlier sessions that showed it without a click."""


class Impression(NamedTuple):
    user_digest: str
    placement: str
    time: int
    item_ids: Sequence[str]
    """If empty, the impression only extends the session."""


class Click(NamedTuple):
    user_digest: str
    placement: str
    item_id: str


@dataclass(slots=True)
class _FatigueState:
    """The JSON of the column `fatigue.state`."""

    session_start: int = 0
    last_request: int = 0
    session_counts: dict[str, int] = field(default_factory=dict)
    """The counts at `session_start`."""
    items: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By item id, its count or `_CLICKED`, and the time of its last update. Oldest first."""

    def get_counts(self, time: int) -> dict[str, int]:
        """Return the counts that apply to a request at `time`."""
        if time - self.last_request < SESSION_TIMEOUT:
            return self.session_counts
        return {
            item_id: count
            for item_id in self.items
            if (count := self._get_count(item_id, time)) > 0
        }

    def extend_session(self, time: int) -> None:
        """Register a request at `time`, which starts a new session after `SESSION_TIMEOUT`."""
        if time - self.last_request >= SESSION_TIMEOUT:
            self.session_start, self.session_counts = time, self.get_counts(time)
            self.items = {
                key: entry for key, entry in self.items.items() if self._get_count(key, time)
            }
        self.last_request = max(self.last_request, time)

    def count_impression(self, item_id: str) -> None:
        """Increment the item's count, at most once per session."""
        count = self._get_count(item_id, self.last_request)
        if count == 0 or (count != _CLICKED and self.items[item_id][1] < self.session_start):
            self.set_count(item_id, count + 1, self.last_request)

    def set_count(self, item_id: str, count: int, time: int) -> None:
        self.items.pop(item_id, None)
        self.items[item_id] = count, time
        if len(self.items) > _MAX_ITEMS:
            del self.items[next(iter(self.items))]

    def _get_count(self, item_id: str, time: int) -> int:
        count, updated_at = self.items.get(item_id, (0, 0))
        return count if time - updated_at < COUNT_TTL else 0


def record_impressions(connection: sa.Connection, impressions: Sequence[Impression]) -> None:
    """Count impressions only at placements with credited clicks. Elsewhere all would seem
    ignored."""
    states = _read_states(connection, {impression.user_digest for impression in impressions})
    placements = {impression.placement for impression in impressions if impression.item_ids}
    clicked_placements = {name for name in placements if totals.has_clicks(connection, name)}
    changed_states = {}
    for user_digest, placement, time, item_ids in sorted(
        impressions, key=lambda impression: impression.time
    ):
        if item_ids:
            changed_states[user_digest, placement] = states[user_digest].setdefault(
                placement, _FatigueState()
            )
        for name, state in states[user_digest].items():
            if state.items or state.session_counts:
                changed_states[user_digest, name] = state
            state.extend_session(time)
        for item_id in item_ids if placement in clicked_placements else ():
            states[user_digest][placement].count_impression(item_id)
    rows = [
        (*key, state.last_request, _serialize_state(state)) for key, state in changed_states.items()
    ]
    insert_rows(connection, fatigue, rows, update=_REPLACE_CLAUSE)


def record_clicks(connection: sa.Connection, clicks: Iterable[Click], now: int) -> None:
    """Exempt each clicked item for `COUNT_TTL`. A placement without fatigue has no row to
    update."""
    clicks, changed_states = list(clicks), {}
    states = _read_states(connection, {click.user_digest for click in clicks})
    for user_digest, placement, item_id in clicks:
        if state := states[user_digest].get(placement):
            state.set_count(item_id, _CLICKED, now)
            changed_states[user_digest, placement] = state
    rows = [(*key, now, _serialize_state(state)) for key, state in changed_states.items()]
    insert_rows(connection, fatigue, rows, update=_REPLACE_CLAUSE)


def read_ignored_counts(
    connection: sa.Connection, user_digests: Collection[str], now: int
) -> dict[tuple[str, str], IgnoredCounts]:
    """Return the counts by user digest and placement.

    List requests block on this query, so it bypasses SQLAlchemy.
    """
    placeholders = build_placeholders(connection, len(user_digests))
    query = f"SELECT person, placement, state FROM fatigue WHERE person IN ({placeholders})"
    return {
        (user_digest, placement): tuple(
            sorted(_FatigueState(**orjson.loads(state)).get_counts(now).items())
        )
        for user_digest, placement, state in connection.exec_driver_sql(query, tuple(user_digests))
    }


def _read_states(
    connection: sa.Connection, user_digests: set[str]
) -> dict[str, dict[str, _FatigueState]]:
    """Return the states by user digest, then by placement."""
    states: dict[str, dict[str, _FatigueState]] = defaultdict(dict)
    for row in select_rows_in(connection, fatigue.c.person, user_digests):
        states[row.person][row.placement] = _FatigueState(**orjson.loads(row.state))
    return states


def _serialize_state(state: _FatigueState) -> str:
    return orjson.dumps(state).decode()
