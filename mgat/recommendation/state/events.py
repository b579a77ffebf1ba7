"""The events after a version, packed in 25 bytes each, and the per-user limits on them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgat.domain.ids import compute_digest
from mgat.kernels.arrays import Codes, Longs, Mask

MAX_EVENTS = 5_000_000
"""The limit per worker. Above it the oldest events are evicted, purchases last."""
MAX_EVENTS_PER_BEHAVIOR, MAX_PURCHASES = 2000, 10_000
"""Lists read this many of a user's latest events of each behaviour."""
EVENT_DTYPE = np.dtype(
    [("user", "u8"), ("time", "i8"), ("item", "i4"), ("origin", "u4"), ("behavior", "i1")]
)
"""`user` is a `compute_user_key` result. `origin` identifies the import, or is 0 if posted."""
EventRecords = NDArray[Any]
NO_RECORDS = np.zeros(0, EVENT_DTYPE)
_SHARD_COUNT = 4096


def compute_user_key(user_id: str) -> int:
    return parse_user_key(compute_digest(user_id))


def parse_user_key(hex_digest: str) -> int:
    """Return the user key for `hex_digest`, which is all that a deletion stores of the user id."""
    return int(hex_digest[:16], 16)


def select_latest_events(behaviors: Codes, times: Longs, purchase: int) -> Mask:
    """Return the mask of one user's latest events within the per-behaviour limits."""
    keep = np.ones(len(times), bool)
    for behavior, count in enumerate(np.bincount(behaviors).tolist()):
        limit = MAX_PURCHASES if behavior == purchase else MAX_EVENTS_PER_BEHAVIOR
        if count > limit:
            indexes = np.flatnonzero(behaviors == behavior)
            keep[indexes[np.argsort(times[indexes], kind="stable")[:-limit]]] = False
    return keep


def cap_events_per_user(records: EventRecords, purchase: int) -> EventRecords:
    users, counts = np.unique(records["user"], return_counts=True)
    keep = np.ones(len(records), bool)
    for user in users[counts > MAX_EVENTS_PER_BEHAVIOR]:
        indexes = np.flatnonzero(records["user"] == user)
        keep[indexes] = select_latest_events(
            records["behavior"][indexes], records["time"][indexes], purchase
        )
    return records[keep]


def partition_by_shard(records: EventRecords) -> list[tuple[int, bytes]]:
    """Return the index and packed records of each non-empty shard, for
    `LiveEvents.add_partitions`."""
    shards = (records["user"] % _SHARD_COUNT).astype(np.int16)
    order = np.argsort(shards, kind="stable")
    shard_indexes, starts = np.unique(shards[order], return_index=True)
    packed, bounds = records[order].tobytes(), [*starts.tolist(), len(records)]
    return [
        (shard, packed[start * EVENT_DTYPE.itemsize : end * EVENT_DTYPE.itemsize])
        for shard, start, end in zip(shard_indexes.tolist(), bounds, bounds[1:], strict=False)
    ]


class LiveEvents:
    """Events sharded by user key. Each shard is small enough to scan, copy or trim as a whole, so
    there is no per-user memory overhead and every maintenance step is short."""

    def __init__(self, purchase: int) -> None:
        self._purchase, self._count = purchase, 0
        self._shards = [b""] * _SHARD_COUNT
        self._trimmed_sizes = [0] * _SHARD_COUNT
        self._eviction_cursor = self._expiry_cursor = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[EventRecords]:
        return (np.frombuffer(shard, EVENT_DTYPE) for shard in self._shards if shard)

    def get_user_records(self, key: int) -> EventRecords:
        shard = self._shards[key % _SHARD_COUNT]
        if not shard:
            return NO_RECORDS
        records = np.frombuffer(shard, EVENT_DTYPE)
        user_records: EventRecords = records.take((records["user"] == key).nonzero()[0])
        return user_records

    def add_partitions(self, partitions: Iterable[tuple[int, bytes]]) -> None:
        for shard, packed in partitions:
            self._shards[shard] += packed
            self._count += len(packed) // EVENT_DTYPE.itemsize
            size = len(self._shards[shard]) // EVENT_DTYPE.itemsize
            if size > 2 * max(self._trimmed_sizes[shard], MAX_EVENTS_PER_BEHAVIOR):
                self._write_shard(
                    shard, cap_events_per_user(self._read_shard(shard), self._purchase)
                )
                self._trimmed_sizes[shard] = len(self._shards[shard]) // EVENT_DTYPE.itemsize
        while self._count > MAX_EVENTS:
            self._evict_oldest()

    def drop_user(self, key: int) -> EventRecords:
        """Remove and return the records of the user `key`."""
        user_records = self.get_user_records(key)
        self._drop_records(key % _SHARD_COUNT, lambda records: records["user"] == key)
        return user_records

    def drop_origin(self, origin: int) -> None:
        for shard in range(_SHARD_COUNT):
            self._drop_records(shard, lambda records: records["origin"] == origin)

    def expire_next_shards(self, is_expired: Callable[[EventRecords], Mask]) -> None:
        """Remove the records that match `is_expired` from the next 16 shards, in round-robin
        order."""
        for _ in range(16):
            self._expiry_cursor = (self._expiry_cursor + 1) % _SHARD_COUNT
            self._drop_records(self._expiry_cursor, is_expired)

    def _evict_oldest(self) -> None:
        shard = self._eviction_cursor = (self._eviction_cursor + 1) % _SHARD_COUNT
        records = self._read_shard(shard)
        order = np.lexsort((records["time"], records["behavior"] == self._purchase))
        self._write_shard(shard, records[np.sort(order[len(order) // 8 + 1 :])])

    def _drop_records(self, shard: int, predicate: Callable[[EventRecords], Mask]) -> None:
        if self._shards[shard] and (matches := predicate(self._read_shard(shard))).any():
            self._write_shard(shard, self._read_shard(shard)[~matches])

    def _read_shard(self, shard: int) -> EventRecords:
        return np.frombuffer(self._shards[shard], EVENT_DTYPE)

    def _write_shard(self, shard: int, records: EventRecords) -> None:
        self._count += len(records) - len(self._shards[shard]) // EVENT_DTYPE.itemsize
        self._shards[shard] = records.tobytes()
