"""The non-sampling loss of eq. 14. An edge of weight w has the target w and counts w times; every
other pair has the target 0 and counts c times. With all w at 1, this is the paper's loss.

L = c r'(U'U * V'V)r + sum over edges of w (w - y)^2 - c y^2,   y = u' diag(r) v
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mgat_model.graph import Edges, Graph
from mgat_model.kernels.choice import Kernels, select_graph_kernels
from mgat_model.sparse import aggregate_neighbors, compute_edge_dots, get_receivers

ObservedTerms = Callable[[Edges, Tensor, Tensor, float, Tensor], tuple[Tensor, Tensor]]


def compute_observed_loss_fused(
    kernels: Kernels, edges: Edges, nodes: Tensor, relation: Tensor, c: float, in_batch: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the loss over observed pairs, and its gradient per node before the product with r."""
    loss, gradient = nodes.new_empty(len(nodes)), torch.empty_like(nodes)
    kernels.compute_observed_terms(edges, nodes, relation, c, in_batch, loss, gradient)
    return loss.sum() / 2, gradient


def compute_observed_loss_sparse(
    edges: Edges, nodes: Tensor, relation: Tensor, c: float, in_batch: Tensor
) -> tuple[Tensor, Tensor]:
    """Like `compute_observed_loss_fused`, for any device."""
    y = compute_edge_dots(edges, nodes * relation, nodes)
    batch_mask = in_batch[get_receivers(edges)] & in_batch[edges.indices]
    w = edges.weights
    loss = (w * (w - y) ** 2 - c * y**2) * batch_mask
    slope = 2 * (w * (y - w) - c * y) * batch_mask
    return loss.sum() / 2, aggregate_neighbors(edges, slope, nodes)


def compute_behavior_losses(
    graph: Graph,
    nodes: Tensor,
    relations: Tensor,
    negative_weights: Sequence[float],
    batch: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return eq. 14 per behaviour, over the users in `batch` (default: all) and every item; and the
    squared norm of the embeddings, with the item term scaled by those users' fraction of all
    users."""
    kernels = select_graph_kernels(graph)
    compute_observed_loss = (
        partial(compute_observed_loss_fused, kernels) if kernels else compute_observed_loss_sparse
    )
    out: tuple[Tensor, Tensor] = _Losses.apply(
        graph,
        nodes.contiguous(),
        relations.contiguous(),
        negative_weights,
        batch,
        compute_observed_loss,
    )
    return out


class _Losses(torch.autograd.Function):
    """The backward pass is explicit, since autograd would copy the node matrix several
    times."""

    @staticmethod
    def forward(
        ctx: Any,
        graph: Graph,
        nodes: Tensor,
        relations: Tensor,
        negative_weights: Sequence[float],
        batch: Tensor | None,
        compute_observed_loss: ObservedTerms,
    ) -> tuple[Tensor, Tensor]:
        users, items = nodes[: graph.n_users], nodes[graph.n_users :]
        in_batch = torch.ones(len(nodes), dtype=torch.bool, device=nodes.device)
        if batch is not None:
            in_batch[: graph.n_users] = False
            in_batch[batch] = True
            users = users * in_batch[: graph.n_users, None]
        user_fraction = (
            graph.n_users if batch is None else len(batch)
        ) / graph.shard.n_global_users
        user_gram, item_gram = users.T @ users, items.T @ items
        c = torch.tensor(negative_weights).to(nodes.device, non_blocking=True)
        terms = [
            compute_observed_loss(edges, nodes, relation, weight, in_batch)
            for edges, relation, weight in zip(
                graph.behaviors, relations, negative_weights, strict=True
            )
        ]
        all_pairs_loss = c * ((relations @ (user_gram * item_gram)) * relations).sum(1)
        ctx.user_fraction = user_fraction
        ctx.save_for_backward(
            users, items, relations, user_gram, item_gram, c, *(gradient for _, gradient in terms)
        )
        norm = user_gram.trace() + user_fraction * item_gram.trace()
        return all_pairs_loss + torch.stack([loss for loss, _ in terms]), norm

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_norm: Tensor) -> Any:
        users, items, relations, user_gram, item_gram, c, *gradients = ctx.saved_tensors
        n_users = len(users)
        weighted = 2 * (grad * c)[:, None] * relations
        mix = weighted.T @ relations
        ridge = 2 * grad_norm * torch.eye(len(mix), device=mix.device)
        grad_nodes = torch.empty_like(gradients[0])
        torch.mm(users, mix * item_gram + ridge, out=grad_nodes[:n_users])
        torch.mm(items, mix * user_gram + ctx.user_fraction * ridge, out=grad_nodes[n_users:])
        grad_relations = weighted @ (user_gram * item_gram)
        for k, gradient in enumerate(gradients):
            grad_nodes.addcmul_(gradient, grad[k] * relations[k])
            grad_relations[k] += grad[k] * (gradient[n_users:] * items).sum(0)
        return None, grad_nodes, grad_relations, None, None, None
