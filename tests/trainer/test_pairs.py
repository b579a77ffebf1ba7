"""The passes over a whole log, against plain Python."""

from dataclasses import replace

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from mgat.domain.ids import IdMap
from mgat.storage.event_log import EventLog
from mgat.storage.version import Manifest, Version
from mgat_trainer.splitting.new_events import get_added_mask
from mgat_trainer.splitting.stage_data import find_latest_pairs

BEHAVIORS = ["view", "cart", "buy"]
ID = st.integers(0, 4).map(str)
EVENTS = st.sets(st.tuples(ID, st.integers(0, 3), ID, st.sampled_from(BEHAVIORS)), min_size=1)


def build_log(events, behaviors):
    """Build an `EventLog` from (user, time, item, behavior) tuples."""
    users, items = (
        IdMap.build_with_indexes(pl.Series(list({event[column] for event in events})))[0]
        for column in (0, 2)
    )
    rows = sorted(
        (users.find_index(u), t, items.find_index(i), behaviors.index(b)) for u, t, i, b in events
    )
    user, time, item, behavior = np.array(rows).T.copy()
    columns = user.astype(np.int32), item.astype(np.int32), behavior.astype(np.int8), time
    return EventLog(users, items, behaviors, *columns, np.zeros(len(rows), bool), 0 * time)


def to_event_tuples(log):
    rows = zip(log.user, log.time, log.item, log.behavior, strict=True)
    return [(log.users[u], t, log.items[i], log.behaviors[b]) for u, t, i, b in rows]


@given(EVENTS, EVENTS, st.permutations(BEHAVIORS))
def test_added_events_are_those_that_the_version_lacks(version_events, others, order):
    old, log = (
        build_log(version_events, order),
        build_log(others | set(sorted(version_events)[::2]), BEHAVIORS),
    )
    arrays = old.users.to_arrays("users") | old.items.to_arrays("items")
    arrays |= {
        "events.indptr": old.user.searchsorted(np.arange(len(old.users) + 1)),
        "events.items": old.item,
        "events.behaviors": old.behavior,
        "events.times": old.time,
    }
    version = Version(Manifest.model_construct(positive=order, negative=[]), arrays)
    assert get_added_mask(version, log).tolist() == [
        event not in version_events for event in to_event_tuples(log)
    ]
    assert not get_added_mask(version, replace(log, held_out=~log.held_out)).any()


@given(EVENTS, st.integers(1, 5))
def test_latest_pairs_are_the_last_events_on_each_users_latest_items(events, limit):
    log = build_log(events, BEHAVIORS)
    mask = log.behavior > 0
    last = {(log.user[index], log.item[index]): index for index in np.flatnonzero(mask)}
    by_user = [sorted(index for (u, _), index in last.items() if u == user) for user in range(5)]
    expected = [index for indexes in by_user for index in indexes[-limit:]]
    assert find_latest_pairs(log, mask, limit).tolist() == expected
