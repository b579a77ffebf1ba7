"""One bipartite graph per behaviour, stored as a symmetric CSR matrix over users then items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from mgat_model.shard import Shard

# The kernels split the rows into this many partitions regardless of the thread count, so that their
# summation order is the same on every machine.
PARTITION_COUNT = 16
_ROW_COST_IN_EDGES = 8


@dataclass(frozen=True)
class Edges:
    """A behaviour's edges in both directions, without self-loops."""

    indptr: Tensor
    indices: Tensor
    weights: Tensor
    """How much each edge counts, the same in both directions. The paper's are all 1."""
    partition_bounds: Tensor
    """The row boundaries of `PARTITION_COUNT` partitions of about equal cost."""

    @cached_property
    def reverse_indexes(self) -> Tensor:
        """For each edge (u, v), the position of (v, u)."""
        return torch.argsort(self.indices, stable=True)


@dataclass(frozen=True)
class Graph:
    """Node i is user i below `n_users`, and item i - `n_users` from there on."""

    shard: Shard
    n_items: int
    behaviors: tuple[Edges, ...]

    @property
    def n_users(self) -> int:
        return self.shard.n_users

    @property
    def device(self) -> torch.device:
        return self.behaviors[0].indices.device

    @property
    def n_nodes(self) -> int:
        return self.n_users + self.n_items

    @cached_property
    def unweighted(self) -> Graph:
        behaviors = (
            replace(edges, weights=torch.ones_like(edges.weights)) for edges in self.behaviors
        )
        return replace(self, behaviors=tuple(behaviors))


def build_graph(
    interactions: Sequence[sp.csr_array], device: torch.device, shard: Shard | None = None
) -> Graph:
    """Turn one users x items matrix per behaviour into a graph. Values are the edges' weights."""
    n_users, n_items = interactions[0].shape
    shard = shard or Shard(0, n_users, n_users)
    return Graph(shard, n_items, tuple(_build_edges(matrix, device) for matrix in interactions))


def _build_edges(matrix: sp.csr_array, device: torch.device) -> Edges:
    by_user, by_item = matrix.sorted_indices(), matrix.tocsc()
    indptr = np.concatenate([by_user.indptr, by_item.indptr[1:].astype(np.int64) + by_user.nnz])
    indices = np.concatenate([by_user.indices + matrix.shape[0], by_item.indices])
    weights = np.concatenate([by_user.data, by_item.data])
    cumulative_cost = indptr + _ROW_COST_IN_EDGES * np.arange(len(indptr))
    partition_bounds = np.searchsorted(
        cumulative_cost, np.linspace(0, cumulative_cost[-1], PARTITION_COUNT + 1)
    )
    index_type = torch.int32 if len(indices) < 2**31 else torch.int64
    return Edges(
        torch.as_tensor(indptr, dtype=index_type, device=device),
        torch.as_tensor(indices, dtype=index_type, device=device),
        torch.as_tensor(weights, dtype=torch.float32, device=device),
        torch.as_tensor(partition_bounds),
    )
