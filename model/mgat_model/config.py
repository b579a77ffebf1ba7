"""Settings of the network and of its fit."""

from dataclasses import dataclass
from typing import Any, Literal

Balancer = Literal["fixed", "gradnorm", "uwl", "dwa"]
NEGATIVE_SLOPE = 0.2
"""The slope of LeakyReLU below zero."""


@dataclass(frozen=True, kw_only=True)
class MgatConfig:
    """Tuples hold one value per behaviour."""

    negative_weights: tuple[float, ...]
    """c of eq. 14."""
    loss_weights: tuple[float, ...]
    """The weights of eq. 15, or a balancer's initial weights."""
    merge_weights: tuple[float, ...]
    """Each behaviour's weight in the sum of eq. 9."""
    l2: float
    """Penalty on the squared norm of the final user and item embeddings."""
    dim: int = 128
    layers: int = 1
    layer_merge: Literal["attention", "mean"] = "attention"
    activation: Literal["tanh", "leaky_relu"] = "tanh"
    init: Literal["identity", "xavier"] = "identity"
    """The initialization of W, W_rel, the attention vectors and the relations."""
    centre: bool = True
    """Subtract the user mean and the item mean from each layer's output."""
    attention: bool = True
    """If False, every neighbour has the same weight."""
    edge_weights: bool = True
    """Whether the graph is built with recency and counts on its edges."""
    text_weight: float = 0.0
    """The graph is built with this weight on the edge between an item and its own text."""
    operator: Literal["fused", "pyg"] = "fused"
    """The implementation of eq. 4-9. Both give the same results, and PyG's is the reference."""
    balancer: Balancer = "fixed"
    epochs: int = 20
    batch_users: int | None = None
    """Users in each step's loss. None takes all of them, so that an epoch is one step."""
    lr: float = 0.08
    """For the user and item embeddings."""
    dense_lr: float = 0.0003
    """For all other parameters."""
    lr_schedule: Literal["trapezoid", "constant"] = "trapezoid"
    node_dropout: float = 0.2
    """The fraction of edges dropped in each step, as in the NGCF family of models."""
    message_dropout: float = 0.0
    seed: int = 0


FULL_BATCH_SETTINGS: dict[str, Any] = {
    "batch_users": None,
    "lr": 0.08,
    "dense_lr": 0.001,
    "lr_schedule": "trapezoid",
}
"""The full-batch schedule with which the settings of a mini-batch fit are searched."""

PAPER_SETTINGS: dict[str, Any] = {
    "dim": 64,
    "layers": 3,
    "epochs": 100,
    "batch_users": 256,
    "lr": 0.01,
    "dense_lr": 0.01,
    "lr_schedule": "constant",
    "node_dropout": 0.5,
    "message_dropout": 0.2,
    "balancer": "gradnorm",
    "edge_weights": False,
    "text_weight": 0,
}
"""The settings of the paper's section 4.1, with the balancer that it recommends."""
