"""Tracks which items are displayable: available and known to exist."""

from collections.abc import Sequence

import numpy as np

from mgat.domain.items import Item
from mgat.kernels.arrays import Longs, Mask, sort_unique
from mgat.recommendation.state.fingerprints import Fingerprints, Hashes, combine_hashes

MAX_UNDISPLAYABLE_FRACTION = 0.25
"""The maximum fraction of retrievable items that are not displayable."""


class Availability:
    """If the catalogue lists most of the version's items, an uncatalogued id is displayable only
    after two users have interacted with it. This filters out one client's mistyped ids."""

    def __init__(self, known_count: int, version_seq: int, fingerprints: Fingerprints) -> None:
        self._known_count, self._version_seq, self._fingerprints = (
            known_count,
            version_seq,
            fingerprints,
        )
        self._size, self._hashes = known_count, np.zeros(0, np.uint64)
        self.displayable: Mask = np.zeros(0, bool)
        self.available: Mask = np.zeros(0, bool)
        self.listed: Mask = np.zeros(0, bool)
        self.has_support: Mask = np.zeros(0, bool)
        """Whether at least two users have interacted with each item."""
        self.tracks_support = False
        """Whether an `ItemSupportTracker` is attached. If not, added items are assumed to have
        support."""
        self._edited: Mask = np.zeros(0, bool)
        self.retrieves_undisplayable = False
        """Whether the last retrievable mask includes items that are not displayable."""
        self._requires_support = False
        self._retrievable: tuple[Mask, int] | None = None

    def grow_arrays(self, hashes: Hashes) -> None:
        padding, self._hashes, self._retrievable = (0, len(hashes) - len(self.listed)), hashes, None
        self.available = np.pad(self.available, padding, constant_values=True)
        self.displayable, self.listed, self.has_support, self._edited = (
            np.pad(mask, padding)
            for mask in (self.displayable, self.listed, self.has_support, self._edited)
        )

    def add_items(self, items: Longs) -> None:
        self._size += len(items)
        self._retrievable = None
        self.set_support(items, not self.tracks_support)

    def set_support(self, items: Longs, has_support: Mask | bool = True) -> None:
        self.has_support[items] = has_support
        self._update_displayable(items)

    def update_items(self, indexes: Longs, rows: Sequence[Item]) -> None:
        self.available[indexes] = [row.available is not False for row in rows]
        self.listed[indexes] = [row.listed for row in rows]
        self._edited[indexes] = [row.seq > self._version_seq for row in rows]
        requires_support = (
            2 * np.count_nonzero(self.listed[: self._known_count]) > self._known_count
        )
        if requires_support != self._requires_support:
            self._requires_support, indexes = bool(requires_support), np.arange(self._size)
        self._retrievable = None
        self._update_displayable(sort_unique(indexes))

    def get_retrievable_mask(self) -> tuple[Mask, int]:
        """Return the mask of items that sources may retrieve, and a fingerprint of the other items.

        Sold-out items are removed after ranking, so an availability change invalidates only the
        cached lists that rank the item near the top. If they exceed `MAX_UNDISPLAYABLE_FRACTION`,
        sources skip those that have been sold out since training, or else all of them.
        """
        if self._retrievable is None:
            # Ids that occur only in events are not counted, since they may differ between workers.
            counted = self.listed.copy()
            counted[: self._known_count] = True
            undisplayable = counted & ~self.displayable
            displayable_count = np.count_nonzero(counted) - np.count_nonzero(undisplayable)
            for included in (
                undisplayable,
                undisplayable & self._edited,
                np.zeros_like(undisplayable),
            ):
                if (
                    np.count_nonzero(included) * (1 - MAX_UNDISPLAYABLE_FRACTION)
                    <= displayable_count * MAX_UNDISPLAYABLE_FRACTION
                ):
                    break
            skipped, self.retrieves_undisplayable = undisplayable & ~included, bool(included.any())
            self._retrievable = ~skipped, combine_hashes(self._hashes[skipped])
        return self._retrievable

    def _update_displayable(self, items: Longs) -> None:
        exists = self.listed[items] | self.has_support[items] | (not self._requires_support)
        changed_items = items[(self.available[items] & exists) != self.displayable[items]]
        if len(changed_items):
            self.displayable[changed_items] ^= True
            self._fingerprints.toggle_availability(self._hashes[changed_items])
            self._retrievable = None
