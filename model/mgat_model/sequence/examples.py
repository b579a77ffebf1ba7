"""Training examples of the sequence models."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Batch(NamedTuple):
    """The fields of `Examples`, with `rows` counting within the batch."""

    items: Tensor
    behaviors: Tensor
    ages: Tensor
    gaps: Tensor
    rows: Tensor
    positions: Tensor
    query_ages: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Examples:
    """Windows of events, and the target items that followed them. ATRank has one target per
    window."""

    items: NDArray[np.int32]
    """(windows, length), as are the next three. An event without an item has -1."""
    behaviors: NDArray[np.int8]
    ages: NDArray[np.int8]
    gaps: NDArray[np.int8]
    rows: NDArray[np.int64]
    """(targets,), as are the next three: each target's window."""
    positions: NDArray[np.int64]
    """The position of the last event in the window that is visible for the target."""
    query_ages: NDArray[np.int8]
    """That event's age."""
    targets: NDArray[np.int32]

    def iter_batches(self, batch_size: int, device: torch.device) -> Iterator[Batch]:
        """Yield batches of `batch_size` targets in random order. A batch has few windows, of
        similar length."""
        lengths = (self.behaviors > 0).sum(axis=1)
        keys = lengths * (1 + 0.5 * torch.rand(len(lengths), dtype=torch.float64).numpy())
        order = np.argsort(keys[self.rows], kind="stable")
        starts = np.arange(0, len(order), batch_size)
        for start in starts[torch.randperm(len(starts)).tolist()]:
            indexes = order[start : start + batch_size]
            windows, rows = np.unique(self.rows[indexes], return_inverse=True)
            window_index = windows, slice(self.positions[indexes].max() + 1)
            arrays = (
                *(
                    array[window_index]
                    for array in (self.items, self.behaviors, self.ages, self.gaps)
                ),
                rows,
                *(array[indexes] for array in (self.positions, self.query_ages, self.targets)),
            )
            yield Batch(*(torch.as_tensor(array, device=device).long() for array in arrays))
