"""The recent users that the storefront screen suggests."""

import numpy as np
from pydantic import BaseModel

from mgat.domain.ids import is_placeholder
from mgat.recommendation.live import LiveState
from mgat_service.lists.state import get_latest_events

RECENT_USER_COUNT = 8
_MAX_SAMPLED_USERS = 200_000


class RecentUser(BaseModel):
    user: str
    events: int
    last_item: str


def find_recent_users(live: LiveState, posted_user_ids: list[str]) -> list[RecentUser]:
    """Return up to `RECENT_USER_COUNT` users: `posted_user_ids` first, then the version's most
    recently active users, from a sample if it has more than `_MAX_SAMPLED_USERS`."""
    history, user_count = live.snapshot.history, len(live.snapshot.users)
    rows = np.arange(0, user_count, user_count // _MAX_SAMPLED_USERS + 1)
    latest_rows = rows[
        np.argsort(history.times[history.indptr[rows + 1] - 1])[::-1][: 2 * RECENT_USER_COUNT]
    ]
    users = []
    for user in dict.fromkeys(
        [*posted_user_ids, *(live.snapshot.users[row] for row in latest_rows.tolist())]
    ):
        event_count, last_events = get_latest_events(live, user, 1)
        if event_count and not is_placeholder(user):  # A deleted user has no events.
            users.append(
                RecentUser(user=user, events=event_count, last_item=last_events[0]["item_id"])
            )
    return users[:RECENT_USER_COUNT]
