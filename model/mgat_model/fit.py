"""The fitting loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mgat.kernels.arrays import Floats
from mgat_model.balancers import BALANCERS
from mgat_model.config import MgatConfig
from mgat_model.graph import Graph
from mgat_model.loss import compute_behavior_losses
from mgat_model.network import Mgat
from mgat_model.optimizer import Adam
from mgat_model.stopping import EarlyStopping

WARM_UP_STEPS = 5
MAX_CHECKS, MIN_STEPS_PER_CHECK = 6, 30
"""Validation costs as much as many steps, so a fit runs it seldom, and after its last epoch."""
BALANCER_LR = 0.025


@dataclass(frozen=True)
class FitResult:
    users: Floats
    items: Floats
    relations: Floats
    parameters: dict[str, Floats]
    """Initial values for a later fit. `nodes` has a row for each user, then each item."""
    loss_weights: list[float]
    config: MgatConfig
    epoch: int


@dataclass(frozen=True)
class EpochMetrics:
    epoch: int
    losses: list[float]
    weights: list[float]
    validation: float | None


@dataclass
class FitHooks:
    score: Callable[[FitResult], float] | None = None
    """Higher is better. With it, the fit returns its best state and may stop early."""
    on_step: Callable[[int, int], None] = lambda done, total: None
    curve: list[EpochMetrics] = field(default_factory=list)


class FitState:
    """A network with its optimisers. Values that are missing or NaN in `initial_parameters` get the
    default initialization."""

    def __init__(
        self, graph: Graph, config: MgatConfig, initial_parameters: dict[str, Floats] | None = None
    ) -> None:
        torch.manual_seed(config.seed)
        self.graph, self.config = graph, config
        self.device = graph.device
        self.network = Mgat(graph, config)
        for name, parameter in self.network.named_parameters():
            if initial_parameters is not None and name in initial_parameters:
                initial_value = torch.tensor(initial_parameters[name])
                parameter.data = torch.where(initial_value.isnan(), parameter.data, initial_value)
        self.network.to(self.device)
        weights = torch.tensor(config.loss_weights, device=self.device)
        self.balancer = BALANCERS[config.balancer](weights)
        self.optimisers = [
            Adam([self.network.nodes], config.lr),
            Adam(self.network.dense_parameters, config.dense_lr),
            Adam(self.balancer.parameters(), BALANCER_LR),
        ]

    def sample_batches(self) -> list[Tensor | None]:
        """Return this shard's users for each step of an epoch. None means all users."""
        shard, batch_size = self.graph.shard, self.config.batch_users
        if batch_size is None or batch_size >= shard.n_global_users:
            return [None]
        order = torch.randperm(shard.n_global_users).to(self.device)
        return [shard.to_local_users(batch) for batch in order.split(batch_size)]

    def compute_losses(self, batch: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return eq. 14 per behaviour, and the L2 penalty."""
        nodes, relations = self.network(self.graph)
        config = self.config
        losses, norm = compute_behavior_losses(
            self.graph, nodes, relations, config.negative_weights, batch
        )
        # Without this factor the network would evade the penalty by scaling up the relations.
        return losses, config.l2 * norm * relations.square().mean().sqrt()

    def run_step(self, batch: Tensor | None = None, lr_factor: float = 1.0) -> Tensor:
        losses, penalty = self.compute_losses(batch)
        shard, network = self.graph.shard, self.network
        global_losses = shard.all_reduce(losses.detach().clone())
        # The balancer gets the global loss values, while the gradients stay local to this shard.
        losses = global_losses + (losses - losses.detach())
        (self.balancer(losses, self._compute_gradient_norm) + penalty).backward()
        assert network.nodes.grad is not None
        for gradient in (
            network.nodes.grad[shard.n_users :],
            *(parameter.grad for parameter in network.dense_parameters),
        ):
            if gradient is not None:
                shard.all_reduce(gradient)
        for optimiser in self.optimisers:
            optimiser.step(lr_factor)
        return global_losses

    def _compute_gradient_norm(self, loss: Tensor) -> Tensor:
        """Return the gradient norm for the last shared layer, or for the item embeddings if there
        is no layer."""
        layers, shard = self.network.layers, self.graph.shard
        shared = layers[-1].get_parameter("weight") if layers else self.network.nodes
        grad = torch.autograd.grad(loss, shared, retain_graph=True)[0]
        if not layers:
            grad = grad[shard.n_users :]
        norm: Tensor = shard.all_reduce(grad.contiguous()).norm()
        return norm

    @torch.no_grad()
    def build_result(self, epoch: int) -> FitResult:
        """Return the current state: for all users on rank 0, and for the local users on other
        ranks."""
        nodes, relations = self.network.eval()(self.graph)
        self.network.train()
        users, items = self._gather_embeddings(nodes)
        parameters = {
            name: np.vstack(self._gather_embeddings(value)) if name == "nodes" else _to_numpy(value)
            for name, value in self.network.named_parameters()
        }
        weights = self.balancer.weights.tolist()
        return FitResult(
            users, items, _to_numpy(relations), parameters, weights, self.config, epoch
        )

    def _gather_embeddings(self, nodes: Tensor) -> tuple[Floats, Floats]:
        users, items = np.split(nodes.detach().cpu().numpy(), [self.graph.n_users])
        return np.vstack(self.graph.shard.gather_values(users)), items.copy()


def fit_mgat(
    graph: Graph,
    config: MgatConfig,
    hooks: FitHooks,
    initial_parameters: dict[str, Floats] | None = None,
) -> FitResult:
    state, shard = FitState(graph, config, initial_parameters), graph.shard
    steps_per_epoch = math.ceil(shard.n_global_users / (config.batch_users or shard.n_global_users))
    step_count = config.epochs * steps_per_epoch

    def compute_lr_factor(step: int) -> float:
        if config.lr_schedule == "constant":
            return 1.0
        return min((step + 1) / WARM_UP_STEPS, 1.0, 2 * (step_count - step) / step_count)

    stopping, completed_steps = EarlyStopping[FitResult](), 0
    epochs_per_check = math.ceil(
        max(config.epochs / MAX_CHECKS, MIN_STEPS_PER_CHECK / steps_per_epoch)
    )
    for epoch in range(1, config.epochs + 1):
        losses = torch.zeros(len(graph.behaviors), device=state.device)
        for batch in state.sample_batches():
            losses += state.run_step(batch, compute_lr_factor(completed_steps))
            completed_steps += 1
            hooks.on_step(completed_steps, step_count)
        state.balancer.end_epoch(losses)
        score = None
        if hooks.score and (config.epochs - epoch) % epochs_per_check == 0:
            result = state.build_result(epoch)
            score = shard.broadcast_value(hooks.score(result))
            stopping.record_score(score, result)
        hooks.curve.append(
            EpochMetrics(epoch, losses.tolist(), state.balancer.weights.tolist(), score)
        )
        if stopping.should_stop:
            break
    return stopping.best or state.build_result(config.epochs)


def _to_numpy(tensor: Tensor) -> Floats:
    return tensor.detach().to("cpu", copy=True).numpy()
