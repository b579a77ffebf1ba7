"""Sparse products over a behaviour's edges, on any torch device."""

import warnings

import torch
from torch import Tensor

from mgat_model.graph import Edges

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def get_receivers(edges: Edges) -> Tensor:
    """Return the row of each edge."""
    return torch.repeat_interleave(edges.indptr.diff().long(), output_size=len(edges.indices))


def aggregate_neighbors(edges: Edges, weights: Tensor, rows: Tensor) -> Tensor:
    """Return, for each node, the weighted sum of its neighbours' `rows`."""
    return build_adjacency(edges, weights) @ rows


def compute_edge_dots(edges: Edges, left: Tensor, right: Tensor) -> Tensor:
    """Return left[u] . right[v] for each edge (u, v)."""
    pattern = build_adjacency(edges, left.new_zeros(len(edges.indices)))
    dots: Tensor = torch.sparse.sampled_addmm(pattern, left, right.T).values()
    return dots


def build_adjacency(edges: Edges, values: Tensor) -> Tensor:
    size = (len(edges.indptr) - 1,) * 2
    return torch.sparse_csr_tensor(
        edges.indptr, edges.indices, values, size, check_invariants=False
    )
