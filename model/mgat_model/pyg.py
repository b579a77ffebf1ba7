"""Eq. 4-9 as the paper writes them, on PyG: the definition that the fused operator must match.

It holds a vector per edge, so it needs far more time and memory. Importing PyG takes a second,
so only `operator = "pyg"` imports this module.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

from mgat_model.config import NEGATIVE_SLOPE
from mgat_model.dropout import EdgeDropout
from mgat_model.graph import Edges, Graph
from mgat_model.sparse import get_receivers


class MgatConv(MessagePassing):
    """What node u receives over one behaviour r, from its neighbours v:

        s_uv = a . [W e_u || W e_v]                              (eq. 4)
        alpha_uv = softmax over v of LeakyReLU(s_uv) + log w_uv  (eq. 5)
        out_u = sum over v of alpha_uv W (e_v * e_r)             (eq. 6-9, before the activation)

    Shapes: nodes and out (nodes, d), relation (d,), W (d, d), a (2, d), edge_index (2, edges).
    W and a belong to the layer, which shares them among the behaviours (eq. 8).
    The edge's weight w_uv carries recency and counts; in the paper it is 1.
    """

    def forward(
        self,
        nodes: Tensor,
        relation: Tensor,
        w: Tensor,
        a: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor,
    ) -> Tensor:
        out: Tensor = self.propagate(
            edge_index,
            key=nodes @ w.T,
            value=(nodes * relation) @ w.T,
            a=a,
            edge_weight=edge_weight,
        )
        return out

    def message(
        self,
        key_i: Tensor,
        key_j: Tensor,
        value_j: Tensor,
        a: Tensor,
        edge_weight: Tensor,
        index: Tensor,
        size_i: int,
    ) -> Tensor:
        similarity = key_i @ a[0] + key_j @ a[1]
        logits = F.leaky_relu(similarity, NEGATIVE_SLOPE) + edge_weight.log()
        alpha: Tensor = softmax(logits, index, num_nodes=size_i)
        return alpha[:, None] * value_j


def build_edge_index(edges: Edges) -> Tensor:
    """Return the (2, edges) index: senders in row 0 and receivers in row 1."""
    return torch.stack([edges.indices.long(), get_receivers(edges)])


def propagate_behaviors(
    graph: Graph, nodes: Tensor, relations: Tensor, w: Tensor, a: Tensor, dropout: EdgeDropout
) -> Tensor:
    """Return the sum over the behaviours. `relations` are already scaled by the merge weights."""
    if not graph.shard.is_single_process:
        raise ValueError('operator = "pyg" fits in one process. Use "fused" under torchrun.')
    out, conv = torch.zeros_like(nodes), MgatConv()
    for behavior, edges in enumerate(graph.behaviors):
        edge_index = build_edge_index(edges)
        senders, receivers = edge_index
        keep_mask = dropout.compute_keep_mask(behavior, graph.shard, receivers, senders)
        out = out + conv(
            nodes, relations[behavior], w, a, edge_index[:, keep_mask], edges.weights[keep_mask]
        )
    return out
