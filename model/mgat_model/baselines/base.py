"""The base class and training loop of the baselines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import scipy.sparse as sp
import torch
from torch import Tensor, nn

from mgat_model.optimizer import Adam

DIM = 64
MAX_BATCH_SIZE = 32_768


class Baseline(nn.Module, ABC):
    """Built from a users x items matrix per behaviour, weakest first and the target last."""

    def __init__(self, interactions: Sequence[sp.csr_array], l2: float) -> None:
        super().__init__()
        self.n_users, self.n_items = interactions[0].shape
        self.l2, self.batch_size = l2, min(MAX_BATCH_SIZE, interactions[-1].nnz + 1)
        self.nodes = nn.Parameter(0.05 * torch.randn(self.n_users + self.n_items, DIM))

    @abstractmethod
    def compute_loss(self) -> Tensor:
        """Sample a batch and return its loss."""

    @abstractmethod
    def compute_scores(self, users: Tensor) -> Tensor:
        """Return the (users, items) scores for the target behaviour."""

    def sample_integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, device=self.nodes.device)


def fit_baseline(baseline: Baseline, lr: float, steps: int) -> None:
    """Train `baseline`, decaying the learning rate over the last two thirds of `steps`. At a
    constant rate, sampling noise keeps the fit far from its optimum."""
    optimiser = Adam(baseline.parameters(), lr, beta2=0.999)
    for step in range(steps):
        baseline.compute_loss().backward()
        optimiser.step(min(1.0, 1.5 * (steps - step) / steps))
