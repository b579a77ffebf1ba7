"""torch's fused Adam, without `torch.optim.Optimizer`, whose first use imports the compiler. That
takes longer than a small shop's whole fit."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """For parameters that share a learning rate."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, beta2: float = 0.99) -> None:
        self.lr, self.beta2 = lr, beta2
        self._moments = {
            parameter: (
                torch.zeros_like(parameter),
                torch.zeros_like(parameter),
                parameter.new_zeros(()),
            )
            for parameter in parameters
        }

    @torch.no_grad()
    def step(self, lr_factor: float = 1.0) -> None:
        """Take a step at `lr_factor` times the learning rate, and clear the gradients."""
        for parameter, (mean, square, steps) in self._moments.items():
            if parameter.grad is None:
                continue
            adam(
                [parameter],
                [parameter.grad],
                exp_avgs=[mean],
                exp_avg_sqs=[square],
                max_exp_avg_sqs=[],
                state_steps=[steps],
                lr=lr_factor * self.lr,
                beta1=0.9,
                beta2=self.beta2,
                eps=1e-8,
                weight_decay=0,
                amsgrad=False,
                maximize=False,
                fused=True,
            )
            parameter.grad = None
