"""LightGCN (He et al., 2020), on the target behaviour alone."""

from collections.abc import Sequence

import scipy.sparse as sp
from torch import Tensor

from mgat_model.baselines.base import DIM
from mgat_model.baselines.bpr import Bpr
from mgat_model.devices import CPU
from mgat_model.graph import build_graph
from mgat_model.sparse import build_adjacency, get_receivers


class LightGcn(Bpr):
    """BPR on PyG's LightGCN: the mean of E, AE, ..., A^layers E, with A = D^-1/2 R D^-1/2."""

    adjacency: Tensor

    def __init__(self, interactions: Sequence[sp.csr_array], l2: float, layers: int = 3) -> None:
        from torch_geometric.nn import LightGCN  # Slow to import, and only a comparison needs it.

        super().__init__(interactions, l2)
        # Normalised once here, where PyG would do it in every layer of every step.
        self.network = LightGCN(len(self.nodes), DIM, layers, normalize=False)
        self.nodes = self.network.embedding.weight
        edges = build_graph(interactions[-1:], CPU).behaviors[0]
        scale = edges.indptr.diff().float().rsqrt()
        weights = scale[get_receivers(edges)] * scale[edges.indices]
        self.register_buffer("adjacency", build_adjacency(edges, weights))

    def compute_embeddings(self) -> Tensor:
        nodes: Tensor = self.network.get_embedding(self.adjacency)
        return nodes
