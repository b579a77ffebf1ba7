"""The whole network on PyG's GATConv, as an independent reference for tests and benchmarks."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GATConv

from mgat_model.pyg import build_edge_index


class GatConvMgat(nn.Module):
    """Eq. 4-12 on GATConv, with the parameters of a given `Mgat`."""

    def __init__(self, network, graph, config):
        super().__init__()
        self.network, self.graph, self.config = network, graph, config
        self.edge_indexes = [build_edge_index(edges) for edges in graph.behaviors]
        # GATConv's own parameters are swapped out on each call.
        self.conv = [GATConv(config.dim, config.dim, add_self_loops=False, bias=False)]

    def forward(self, _graph=None):
        nodes, relations = [self.network.nodes], [self.network.relations]
        identity = torch.eye(self.config.dim, device=nodes[0].device)
        for layer in self.network.layers:
            receiver, sender = (layer.attention @ layer.weight)[:, None, None]
            parameters = {"lin.weight": identity, "att_dst": receiver, "att_src": sender}
            total = sum(
                merge_weight
                * relation
                * torch.func.functional_call(self.conv[0], parameters, (nodes[-1], index))
                for merge_weight, relation, index in zip(
                    self.config.merge_weights, relations[-1], self.edge_indexes, strict=True
                )
            )
            sides = torch.tanh(total @ layer.weight.T).split(
                [self.graph.n_users, self.graph.n_items]
            )
            nodes.append(torch.cat([side - side.mean(0) for side in sides]))
            relations.append(relations[-1] @ layer.relation_weight.T)
        stacks = torch.stack(nodes), torch.stack(relations)
        return tuple((F.leaky_relu(stack, 0.2).softmax(0) * stack).sum(0) for stack in stacks)
