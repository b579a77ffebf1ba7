"""The catalogue as arrays over item indexes: the version's items, then those added since."""

import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from xxhash import xxh3_64_intdigest

from mgat.domain.filters import Filter
from mgat.domain.ids import IdMap, find_hash_indexes, hash_ids
from mgat.domain.items import Item
from mgat.domain.options import Boost
from mgat.kernels.arrays import Doubles, Floats, Indexes, Longs, Mask
from mgat.recommendation.state.availability import Availability
from mgat.recommendation.state.filter_cache import FilterCache
from mgat.recommendation.state.fingerprints import Fingerprints, Hashes
from mgat.recommendation.state.groups import Groups
from mgat.recommendation.state.item_attributes import ItemAttributes, build_attribute_record

_ENCODED_ATTRIBUTES = ("category", "brand", "group")
_ID_CACHE_SIZE = 1 << 15


class Catalogue:
    """Thread-safe while it is not modified. Category, brand and group code 0 means unknown.

    `version_seq` is the log position at which the version was built.
    """

    def __init__(self, known_items: IdMap, version_seq: int = 0) -> None:
        self.known_items, self.size = known_items, len(known_items)
        self.new_records: dict[int, Item] = {}
        """The catalogue rows of items that are not in the version."""
        self.new_revision = 0
        """Changes with `new_records`, unless only availability, numeric attributes or URLs
        changed."""
        self.attributes, self.fingerprints = ItemAttributes(), Fingerprints()
        self.availability = Availability(len(known_items), version_seq, self.fingerprints)
        self.hashes: Hashes = known_items.hashes
        self.category: Indexes = np.zeros(0, np.int32)
        self.brand: Indexes = np.zeros(0, np.int32)
        self.group: Indexes = np.zeros(0, np.int32)
        self.price = np.zeros(0)
        self.get_item_id = lru_cache(_ID_CACHE_SIZE)(self._look_up_item_id)
        self._extra_ids: list[str] = []
        self._extra_indexes: dict[str, int] = {}
        self._codes: dict[str, dict[str, int]] = {name: {} for name in _ENCODED_ATTRIBUTES}
        self._new_items: Indexes | None = None
        self._newest: Indexes | None = None
        self._groups: Groups | None = None
        self._lock = threading.Lock()
        self._grow_arrays()
        self.availability.set_support(np.arange(len(known_items)))

    def find_index(self, item_id: str) -> int:
        """Return the index of `item_id`, or -1."""
        index = self.known_items.find_index(item_id)
        return index if index >= 0 else self._extra_indexes.get(item_id, -1)

    def find_indexes(self, item_ids: Sequence[str]) -> Indexes:
        """Return the index of each id, or -1. Vectorised: the version's items are matched by
        hash."""
        indexes = find_hash_indexes(self.known_items.hashes, hash_ids(item_ids)).astype(np.int32)
        if self._extra_indexes:
            missing = np.flatnonzero(indexes < 0).tolist()
            indexes[missing] = [
                self._extra_indexes.get(item_ids[position], -1) for position in missing
            ]
        return indexes

    def add_item(self, item_id: str) -> int:
        """Return the index of `item_id`, allocating one if the item is new."""
        return self.add_items([item_id])[0]

    def add_items(self, item_ids: Iterable[str]) -> list[int]:
        old_size, indexes = self.size, [self._get_or_add_index(item_id) for item_id in item_ids]
        self._initialize_items(np.arange(old_size, self.size))
        return indexes

    def _look_up_item_id(self, index: int) -> str:
        extra_index = index - len(self.known_items)
        return self.known_items[index] if extra_index < 0 else self._extra_ids[extra_index]

    def update_items(self, rows: Iterable[Item]) -> None:
        """Apply rows of the items table."""
        rows = list(rows)
        indexes, old_fingerprint = (
            self.add_items(row.item_id for row in rows),
            self.fingerprints.new_items,
        )
        changed_names: set[str] = set()
        for index, row in zip(indexes, rows, strict=True):
            changed_names.update(self._set_attributes(index, row))
        if rows:
            self.availability.update_items(np.array(indexes), rows)
            self._filter_cache.invalidate_attributes(changed_names)
        if "group" in changed_names:
            self._groups = None
        if self.fingerprints.new_items != old_fingerprint:
            self.new_revision += 1
            self._new_items = self._newest = None

    def get_filter_mask(self, item_filter: Filter) -> Mask:
        """Return the mask of items that match `item_filter`, regardless of availability."""
        with self._lock:
            return self._filter_cache.get_mask(item_filter)

    def get_allowed_mask(self, item_filter: Filter) -> Mask:
        """Return the mask of displayable items that match `item_filter`."""
        return (
            self.get_filter_mask(item_filter) & self.availability.displayable
            if item_filter.all_conditions
            else self.availability.displayable
        )

    def get_filter_fingerprint(self, item_filter: Filter) -> int:
        with self._lock:
            return self._filter_cache.get_fingerprint(item_filter)

    def get_boost_factors(self, boosts: tuple[Boost, ...]) -> tuple[Doubles, float]:
        with self._lock:
            return self._filter_cache.get_boost_factors(boosts)

    @property
    def groups(self) -> Groups:
        if self._groups is None:
            self._groups = Groups(self.group, self.hashes, len(self.known_items))
        return self._groups

    def get_new_items(self) -> Indexes:
        """Return the catalogued items without events in the version, sorted by id in every
        worker."""
        if self._new_items is None:
            indexes = len(self.known_items) + np.flatnonzero(
                self.availability.listed[len(self.known_items) :]
            )
            self._new_items = np.array(sorted(indexes.tolist(), key=self.get_item_id), np.int32)
        return self._new_items

    def get_newest_items(self) -> Indexes:
        """Return the items of `get_new_items`, most recently catalogued first."""
        if self._newest is None:
            new_items = self.get_new_items()
            added_times = np.array(
                [self.new_records[index].added_at or 0 for index in new_items.tolist()]
            )
            self._newest = new_items[np.lexsort((self.hashes[new_items], -added_times))]
        return self._newest

    def get_uncatalogued_items(self) -> Indexes:
        """Return the items that occur only in events after the version, from at least two users."""
        extra_range = slice(len(self.known_items), None)
        indexes = len(self.known_items) + np.flatnonzero(
            self.availability.has_support[extra_range] & ~self.availability.listed[extra_range]
        )
        return indexes[np.argsort(self.hashes[indexes])].astype(np.int32)

    def compute_log_prices(self, items: Indexes) -> Floats:
        return np.log1p(self.price[items]).astype(np.float32)

    def _set_attributes(self, index: int, row: Item) -> Iterable[str]:
        """Store `row` at `index`, and return the names of the changed attributes."""
        fingerprints, id_hash, record = (
            self.fingerprints,
            int(self.hashes[index]),
            build_attribute_record(row),
        )
        old_json = self.attributes.get_json(index)
        old_record = self.attributes.replace_record(index, record)
        fingerprints.toggle_record(id_hash, old_record, old_json)
        fingerprints.toggle_record(id_hash, record, self.attributes.get_json(index))
        if index >= len(self.known_items):
            for item, item_record in ((self.new_records.get(index), old_record), (row, record)):
                if item and item.listed:
                    fingerprints.toggle_new_item(id_hash, item_record, item.added_at)
            self.new_records[index] = row
        self.category[index] = self._encode_value("category", next(iter(row.categories), None))
        self.brand[index] = self._encode_value("brand", row.brand)
        self.group[index] = self._encode_value("group", row.group)
        self.price[index] = np.nan if row.price is None else row.price
        if not old_record:
            return record
        return [
            name
            for name in {*old_record, *record}
            if _is_different(old_record.get(name), record.get(name))
        ]

    def _encode_value(self, name: str, value: str | None) -> int:
        codes = self._codes[name]
        return 0 if value is None else codes.setdefault(value, len(codes) + 1)

    def _get_or_add_index(self, item_id: str) -> int:
        index = self.find_index(item_id)
        if index < 0:
            index = self._extra_indexes[item_id] = self.size
            self._extra_ids.append(item_id)
            self.size += 1
        return index

    def _initialize_items(self, indexes: Longs) -> None:
        if not len(indexes):
            return
        if self.size >= len(self.price):
            self._grow_arrays()
        item_ids = self._extra_ids[-len(indexes) :]
        self.hashes[indexes] = np.array(
            [xxh3_64_intdigest(item_id.encode()) for item_id in item_ids], np.uint64
        )
        self.availability.add_items(indexes)
        self._filter_cache.invalidate_attributes(["item_id"])

    def _grow_arrays(self) -> None:
        extra_count = self.size + self.size // 8 + 64 - len(self.price)
        self.category, self.brand, self.group = (
            np.pad(codes, (0, extra_count)) for codes in (self.category, self.brand, self.group)
        )
        self.price = np.pad(self.price, (0, extra_count), constant_values=np.nan)
        self.hashes = np.pad(self.hashes, (0, len(self.price) - len(self.hashes)))
        self.attributes.grow_arrays(extra_count)
        self.availability.grow_arrays(self.hashes)
        self._filter_cache = FilterCache(self.attributes, self.find_index, self.hashes)
        self._groups = None


def _is_different(before: object, after: object) -> bool:
    """Compare values and types, since `True == 1` in Python."""
    return before != after or type(before) is not type(after)
