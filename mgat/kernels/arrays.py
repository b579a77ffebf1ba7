"""Array types, and two operations on any array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indexes = NDArray[np.int32]
Longs = NDArray[np.int64]
Codes = NDArray[np.int8]
Mask = NDArray[np.bool_]
Rows = tuple[Longs, Indexes]
"""Row r has the items items[indptr[r]:indptr[r + 1]]."""


def as_readonly(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view. Numba compiles separately for read-only arrays, such as mapped
    ones."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def sort_unique(values: NDArray[Any]) -> NDArray[Any]:
    """Return the unique `values` in ascending order. `np.unique` hashes, which is 20 times
    slower."""
    ordered = np.sort(values, axis=None)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
