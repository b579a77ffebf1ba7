"""Fingerprints of catalogue subsets, used to validate cached lists.

They depend only on content, so all workers agree regardless of the order of updates. Each is the
XOR of its elements' hashes, so adding and removing an element are the same operation.
"""

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from mgat.recommendation.state.item_attributes import AttributeRecord

Hashes = NDArray[np.uint64]
Slots = NDArray[np.uint16]
"""An item's slot is the low 16 bits of its id hash. Colliding items are invalidated together."""
_SLOT_COUNT = 1 << 16
_SCORED_ATTRIBUTES = ("price", "category", "brand", "group")
_NON_TEXT_ATTRIBUTES = ("available", "url", "image")


def combine_hashes(hashes: Hashes) -> int:
    return int(np.bitwise_xor.reduce(hashes))


def compute_slots(hashes: Hashes) -> Slots:
    return hashes.astype(np.uint16)


class Fingerprints:
    def __init__(self) -> None:
        self.total = 0
        """Covers the whole catalogue."""
        self.categories = 0
        """Covers every item's `category`."""
        self.new_items = 0
        """Covers the items absent from the version, and the attributes that the text source
        reads."""
        self._displayed = np.zeros(_SLOT_COUNT, np.uint64)
        self._scored = np.zeros(_SLOT_COUNT, np.uint64)

    def compute_checksum(self, displayed: Slots, scored: Slots) -> int:
        """Hash all data of the `displayed` slots and the ranker's inputs of the `scored` slots."""
        return xxh3_64_intdigest(self._displayed.take(displayed).tobytes()) ^ xxh3_64_intdigest(
            self._scored.take(scored).tobytes(), 1
        )

    def toggle_availability(self, id_hashes: Hashes) -> None:
        """Record that the items `id_hashes` became, or ceased to be, displayable."""
        np.bitwise_xor.at(self._displayed, compute_slots(id_hashes), id_hashes)
        self.total ^= combine_hashes(id_hashes)

    def toggle_record(self, id_hash: int, record: AttributeRecord, record_json: bytes) -> None:
        if not record:
            return
        record_hash, slot = xxh3_64_intdigest(record_json, id_hash), id_hash % _SLOT_COUNT
        self.total ^= record_hash
        self._displayed[slot] ^= record_hash
        if (
            any(scored_values := [record.get(name) for name in _SCORED_ATTRIBUTES])
            or scored_values[0] == 0
        ):
            self._scored[slot] ^= xxh3_64_intdigest(orjson.dumps(scored_values), id_hash)
        if "category" in record:
            self.categories ^= xxh3_64_intdigest(orjson.dumps(record["category"]), id_hash)

    def toggle_new_item(self, id_hash: int, record: AttributeRecord, added_at: int | None) -> None:
        text_attributes = sorted(
            (name, value)
            for name, value in record.items()
            if name not in _NON_TEXT_ATTRIBUTES and type(value) not in (int, float)
        )
        item_hash = xxh3_64_intdigest(orjson.dumps([text_attributes, added_at]), id_hash)
        self.new_items ^= item_hash
        self.total ^= item_hash
