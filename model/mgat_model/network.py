"""The MGAT network, eq. 4-12."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgat_model.attention import apply_attention
from mgat_model.config import NEGATIVE_SLOPE, MgatConfig
from mgat_model.dropout import EdgeDropout
from mgat_model.graph import Graph
from mgat_model.pointwise import Centre, Tanh, merge_layers_by_attention, merge_layers_by_mean


class Layer(nn.Module):
    """e_u = act(sum over behaviours r and neighbours v of share_r alpha_uv W (e_v * e_r))  (eq. 9)
    e_r = W_rel e_r  (eq. 10)

    `pyg.MgatConv` sums explicitly. W and e_r are linear, so the fused operator applies them
    after it.
    """

    def __init__(self, config: MgatConfig) -> None:
        super().__init__()
        self.config = config
        self.weight = nn.Parameter(torch.eye(config.dim))
        self.relation_weight = nn.Parameter(torch.eye(config.dim))
        # The halves of `a` in eq. 4, for the receiver and the sender.
        self.attention = nn.Parameter(torch.zeros(2, config.dim), requires_grad=config.attention)
        self.shares = nn.Buffer(torch.tensor(config.merge_weights), persistent=False)

    def forward(self, graph: Graph, nodes: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        config = self.config
        out = self.propagate(graph, nodes, relations)
        out = Tanh.apply(out) if config.activation == "tanh" else F.leaky_relu(out, NEGATIVE_SLOPE)
        if config.centre:
            out = Centre.apply(out, graph.shard)
        if self.training and (rate := config.message_dropout):
            noise = graph.shard.sample_local_rows(
                graph.n_items, lambda rows: torch.rand(rows, config.dim, device=nodes.device)
            )
            out = out * noise.ge_(rate).div_(1 - rate)
        return out, relations @ self.relation_weight.T

    def propagate(self, graph: Graph, nodes: Tensor, relations: Tensor) -> Tensor:
        """Return the argument of the activation in eq. 9."""
        if not self.config.attention:
            graph = graph.unweighted
        dropout = EdgeDropout()
        if self.training and self.config.node_dropout:
            dropout = EdgeDropout(self.config.node_dropout, int(torch.randint(2**31, ())))
        scales = relations * self.shares[:, None]
        if self.config.operator == "pyg":
            from mgat_model import pyg

            return pyg.propagate_behaviors(
                graph, nodes, scales, self.weight, self.attention, dropout
            )
        p, q = self.attention @ self.weight @ nodes.T
        return apply_attention(graph, nodes, p, q, scales, dropout) @ self.weight.T


class Mgat(nn.Module):
    def __init__(self, graph: Graph, config: MgatConfig) -> None:
        super().__init__()
        xavier = config.init == "xavier"
        bound = math.sqrt(6 / (graph.shard.n_global_users + graph.n_items + config.dim))

        def sample_rows(rows: int) -> Tensor:
            block = torch.empty(rows, config.dim)
            if xavier:
                return block.uniform_(-bound, bound)
            return 0.01 * block.normal_()

        self.nodes = nn.Parameter(graph.shard.sample_local_rows(graph.n_items, sample_rows))
        self.relations = nn.Parameter(torch.ones(len(config.merge_weights), config.dim))
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.dense_parameters = [self.relations, *self.layers.parameters()]
        """All parameters but the nodes."""
        if xavier:
            for parameter in self.dense_parameters:
                nn.init.xavier_uniform_(parameter)
        self.merge = (
            merge_layers_by_attention if config.layer_merge == "attention" else merge_layers_by_mean
        )

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """The final embeddings: (users then items, d) and (behaviours, d)."""
        nodes: list[Tensor] = [self.nodes]
        relations: list[Tensor] = [self.relations]
        for layer in self.layers:
            next_nodes, next_relations = layer(graph, nodes[-1], relations[-1])
            nodes.append(next_nodes)
            relations.append(next_relations)
        return self.merge(nodes), self.merge(relations)
