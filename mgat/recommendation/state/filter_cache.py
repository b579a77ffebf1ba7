"""Caches filter masks and boost factors until an attribute that they depend on changes."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from cachetools import LRUCache

from mgat.domain.filters import CompiledCondition, Filter
from mgat.domain.options import Boost
from mgat.kernels.arrays import Doubles, Mask
from mgat.recommendation.state.columns import NumericColumn, TermColumn
from mgat.recommendation.state.fingerprints import Hashes, combine_hashes
from mgat.recommendation.state.item_attributes import ItemAttributes

_MAX_BYTES = 64 << 20
_MAX_FINGERPRINTS = 4096


class FilterCache:
    """Not thread-safe."""

    def __init__(
        self, attributes: ItemAttributes, find_index: Callable[[str], int], hashes: Hashes
    ) -> None:
        self._attributes, self._find_index, self._hashes = attributes, find_index, hashes
        max_bytes = max(_MAX_BYTES, 16 * len(hashes))
        self._masks: LRUCache[Filter, Mask] = LRUCache(max_bytes, len)
        self._fingerprints: LRUCache[Filter, int] = LRUCache(_MAX_FINGERPRINTS)
        self._factors: LRUCache[tuple[Boost, ...], tuple[Doubles, float]] = LRUCache(
            max_bytes, lambda entry: entry[0].nbytes
        )

    def get_mask(self, item_filter: Filter) -> Mask:
        if item_filter not in self._masks:
            mask = np.ones(len(self._hashes), bool)
            for condition in item_filter.all_conditions:
                self._apply_condition(mask, condition)
            self._masks[item_filter] = mask
        return self._masks[item_filter]

    def get_fingerprint(self, item_filter: Filter) -> int:
        """Return a fingerprint of the items whose filter result differs from that of an item
        without attributes, such as the unused last index."""
        if item_filter not in self._fingerprints:
            mask = self.get_mask(item_filter)
            self._fingerprints[item_filter] = combine_hashes(self._hashes * (mask != mask[-1]))
        return self._fingerprints[item_filter]

    def get_boost_factors(self, boosts: tuple[Boost, ...]) -> tuple[Doubles, float]:
        """Return each item's product of boost factors, and the maximum product."""
        if boosts not in self._factors:
            factors = np.ones(len(self._hashes))
            for boost in boosts:
                factors[self.get_mask(boost.filter)] *= boost.factor
            self._factors[boosts] = factors, float(factors.max())
        return self._factors[boosts]

    def invalidate_attributes(self, names: Collection[str]) -> None:
        def is_affected(item_filter: Filter) -> bool:
            return any(condition.name in names for condition in item_filter.all_conditions)

        caches: list[LRUCache[Filter, Any]] = [self._masks, self._fingerprints]
        for cache in caches:
            for item_filter in list(filter(is_affected, cache)):
                del cache[item_filter]
        for boosts in [
            key for key in self._factors if any(is_affected(boost.filter) for boost in key)
        ]:
            del self._factors[boosts]

    def _apply_condition(self, mask: Mask, condition: CompiledCondition) -> None:
        name, any_of, none_of, low, high = condition
        if any_of is not None:
            mask &= self._match_any(name, any_of)
        if none_of:
            mask &= ~self._match_any(name, none_of)
        if low is not None:
            mask &= self._attributes.get_column(NumericColumn, name).values >= low
        if high is not None:
            mask &= self._attributes.get_column(NumericColumn, name).values <= high

    def _match_any(self, name: str, terms: tuple[str, ...]) -> Mask:
        if name == "available":  # Unavailable items are never listed.
            return np.full(len(self._hashes), "true" in terms)
        if name != "item_id":
            return self._attributes.get_column(TermColumn, name).match_any(terms)
        mask = np.zeros(len(self._hashes), bool)
        mask[[index for term in terms if (index := self._find_index(term)) >= 0]] = True
        return mask
