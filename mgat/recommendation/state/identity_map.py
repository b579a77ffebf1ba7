"""Tracks merges of visitor ids into user ids, and deleted users."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from mgat.recommendation.state.events import compute_user_key

MAX_VISITORS = 1000
"""A user's history includes at most this many of the most recently merged visitors."""


class Merge(NamedTuple):
    visitor_id: str
    user_id: str
    import_id: str | None


class IdentityMap:
    def __init__(self) -> None:
        self.deleted_keys: set[int] = set()
        """The keys of users whose data in the version must be ignored."""
        self._merges: dict[int, Merge] = {}
        self._visitors: dict[str, dict[int, str]] = {}

    def __bool__(self) -> bool:
        return bool(self.deleted_keys or self._merges)

    @property
    def merged_user_ids(self) -> Collection[str]:
        """The users into whom a visitor is merged."""
        return self._visitors.keys()

    def is_visitor(self, key: int) -> bool:
        return key in self._merges

    def delete_user(self, key: int) -> None:
        self.deleted_keys.add(key)
        self.remove_merge(key)

    def add_merge(self, merge: Merge) -> None:
        key = compute_user_key(merge.visitor_id)
        self.remove_merge(key)
        self._merges[key] = merge
        self._visitors.setdefault(merge.user_id, {})[key] = merge.visitor_id

    def undo_import(self, import_id: str) -> None:
        for key in [key for key, merge in self._merges.items() if merge.import_id == import_id]:
            self.remove_merge(key)

    def resolve_user_id(self, user_id: str, key: int) -> str:
        merge = self._merges.get(key)
        return merge.user_id if merge else user_id

    def get_linked_ids(self, user_id: str) -> list[tuple[int, str]]:
        """Return the key and id of the user that `user_id` resolves to, then those of its
        visitors."""
        key = compute_user_key(user_id)
        if merge := self._merges.get(key):
            key, user_id = compute_user_key(merge.user_id), merge.user_id
        visitors = self._visitors.get(user_id)
        if visitors is None:
            return [(key, user_id)]
        return [(key, user_id), *sorted(islice(reversed(visitors.items()), MAX_VISITORS))]

    def remove_merge(self, key: int) -> None:
        if merge := self._merges.pop(key, None):
            del self._visitors[merge.user_id][key]
            if not self._visitors[merge.user_id]:
                del self._visitors[merge.user_id]
