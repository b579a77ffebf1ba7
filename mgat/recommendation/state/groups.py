"""The variants of each product."""

from functools import cached_property

import numpy as np

from mgat.kernels.arrays import Indexes, Mask, Rows, sort_unique
from mgat.kernels.csr import build_indptr, expand_row_indexes, take_rows
from mgat.recommendation.state.fingerprints import Hashes


class Groups:
    """`codes` holds each item's group, or 0."""

    def __init__(self, codes: Indexes, hashes: Hashes, known_count: int) -> None:
        self.codes, self._known_count = codes, known_count
        grouped_items = np.flatnonzero(codes)
        grouped_items = grouped_items[np.lexsort((hashes[grouped_items], codes[grouped_items]))]
        self._members = (
            build_indptr(np.bincount(codes[grouped_items], minlength=1)),
            grouped_items.astype(np.int32),
        )
        self.code_count = len(self._members[0])

    def __bool__(self) -> bool:
        return bool(len(self._members[1]))

    def get_members(self, item: int) -> Indexes:
        """Return the items in the group of `item`, ordered by hash. Empty if it has no group."""
        (indptr, items), code = self._members, self.codes[item]
        return items[indptr[code] : indptr[code + 1]]

    def expand_variants(self, rows: Rows) -> Rows:
        """Return, for each row, every member of the groups of its items."""
        indptr, items = rows
        code_count = self.code_count
        row_indexes, codes = np.divmod(
            sort_unique(expand_row_indexes(indptr) * code_count + self.codes[items]), code_count
        )
        member_indptr, variants = take_rows(self._members, codes)
        return member_indptr[row_indexes.searchsorted(np.arange(len(indptr)))], variants

    @cached_property
    def new_variant_mask(self) -> Mask:
        """The version's items whose group has an item that the version lacks."""
        has_new_item = np.zeros(self.code_count, bool)
        has_new_item[self.codes[self._known_count :]] = True
        has_new_item[0] = False
        mask = has_new_item[self.codes]
        mask[self._known_count :] = False
        return mask

    @cached_property
    def has_new_variants(self) -> bool:
        return bool(self.new_variant_mask.any())
