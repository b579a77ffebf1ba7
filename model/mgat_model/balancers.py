"""Balancers that combine the behaviours' losses (eq. 15-19). The weights are initialized to
`loss_weights` and keep their sum, except under UWL, which has no such constraint."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mgat_model.config import Balancer

GradientNorm = Callable[[Tensor], Tensor]
"""From a loss to the norm of its gradient for the weight of the last shared layer."""


class FixedWeights(nn.Module):
    """Eq. 15 with constant weights."""

    weights: Tensor

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", weights.clone())

    def forward(self, losses: Tensor, gradient_norm: GradientNorm) -> Tensor:
        return losses @ self.weights

    def end_epoch(self, losses: Tensor) -> None:
        pass


class GradNorm(FixedWeights):
    """Eq. 16-18: move each weight so that its gradient norm nears the mean norm times the
    behaviour's relative training rate to the power alpha."""

    ALPHA = 1.5
    STEP_SIZE = 0.05

    def __init__(self, weights: Tensor) -> None:
        super().__init__(weights)
        self.first_losses: Tensor | None = None

    def forward(self, losses: Tensor, gradient_norm: GradientNorm) -> Tensor:
        if self.first_losses is None:
            self.first_losses = losses.detach().clamp_min(1e-12)
        norms = self.weights * torch.stack([gradient_norm(loss) for loss in losses])
        ratios = losses.detach() / self.first_losses
        target_norms = norms.mean() * (ratios / ratios.mean()) ** self.ALPHA
        # Eq. 16's gradient has this difference's sign. A log-space step keeps weights positive.
        updated_weights = self.weights * torch.exp(
            -self.STEP_SIZE * torch.sign(norms - target_norms)
        )
        self.weights = updated_weights * self.weights.sum() / updated_weights.sum()
        return losses @ self.weights


class Uwl(FixedWeights):
    """Uncertainty weighting: the sum of L / (2 sigma^2) + log sigma, with each sigma learned.

    Losses are taken relative to their first mean. Raw values near 1e6 would dominate log sigma.
    """

    def __init__(self, weights: Tensor) -> None:
        super().__init__(weights)
        self.log_sigma = nn.Parameter(-0.5 * torch.log(2 * weights))
        self.loss_scale: Tensor | None = None

    def forward(self, losses: Tensor, gradient_norm: GradientNorm) -> Tensor:
        if self.loss_scale is None:
            self.loss_scale = losses.detach().mean() * 2 / len(losses)
        weights = 0.5 * torch.exp(-2 * self.log_sigma)
        self.weights = weights.detach()
        return losses @ weights + self.loss_scale * self.log_sigma.sum()


class Dwa(FixedWeights):
    """Eq. 19: more weight for a behaviour whose loss fell less over the last epoch."""

    TEMPERATURE = 2.0
    start: Tensor

    def __init__(self, weights: Tensor) -> None:
        super().__init__(weights)
        self.register_buffer("start", weights.clone())
        self.previous_losses: Tensor | None = None

    def end_epoch(self, losses: Tensor) -> None:
        if self.previous_losses is not None:
            updated_weights = self.start * torch.softmax(
                losses / self.previous_losses / self.TEMPERATURE, dim=0
            )
            self.weights = updated_weights * self.start.sum() / updated_weights.sum()
        self.previous_losses = losses.clamp_min(1e-12)


BALANCERS: dict[Balancer, type[FixedWeights]] = {
    "fixed": FixedWeights,
    "gradnorm": GradNorm,
    "uwl": Uwl,
    "dwa": Dwa,
}
