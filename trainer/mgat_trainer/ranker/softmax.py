"""The ranker's loss: cross-entropy of a softmax over each request's candidates."""

import numpy as np
import torch
from torch import Tensor

from mgat.kernels.arrays import Floats, Longs, Mask
from mgat.kernels.csr import build_indptr, expand_row_indexes
from mgat_model.devices import CPU
from mgat_trainer.ranker.examples import Examples

Values = Tensor | np.ndarray


class Softmax:
    """A segmented softmax on `device`, corrected by `log_weights` for the sampling of negatives.

    Request i owns the next `sizes[i]` candidates. The last axis of every argument is candidates.
    """

    def __init__(
        self, sizes: Longs, positive: Mask, log_weights: Floats, device: torch.device = CPU
    ) -> None:
        self.device = device
        indptr = build_indptr(sizes)
        self._offsets = torch.as_tensor(indptr, device=device)
        self.requests = torch.as_tensor(expand_row_indexes(indptr), device=device)
        self._positives = torch.as_tensor(np.flatnonzero(positive), device=device)
        self.labels, self.log_weights = self.to_tensor(positive), self.to_tensor(log_weights)
        self.n_positives = self.reduce_and_broadcast(self.labels)
        # A basket of ten is worth more than one purchase, but not ten times more.
        self.weights = self.n_positives.rsqrt()

    @classmethod
    def from_examples(cls, data: Examples, device: torch.device = CPU) -> Softmax:
        return cls(data.sizes, data.positive, data.log_weights, device)

    def to_tensor(self, values: Values) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def reduce_by_request(self, values: Tensor, reduction: str = "sum") -> Tensor:
        """Reduce the last axis of `values` from candidates to requests."""
        bounds = self._offsets.expand(*values.shape[:-1], -1).contiguous()
        return torch.segment_reduce(
            values, reduction, offsets=bounds, axis=values.dim() - 1, unsafe=True
        )

    def reduce_and_broadcast(self, values: Values, reduction: str = "sum") -> Tensor:
        """Give each candidate the reduction of `values` over its request."""
        reduced = self.reduce_by_request(self.to_tensor(values), reduction)
        return reduced.gather(-1, self.requests.expand(*reduced.shape[:-1], -1))

    def compute_probabilities(self, scores: Values) -> Tensor:
        logits = self.to_tensor(scores) + self.log_weights
        odds = logits.sub_(self.reduce_and_broadcast(logits, "max")).clamp_(min=-60).exp_()
        return odds.div_(self.reduce_and_broadcast(odds))

    def compute_gradients(self, scores: Values) -> tuple[Tensor, Tensor]:
        """The first and the second derivative by each score."""
        probabilities = self.compute_probabilities(scores)
        expected = probabilities * self.n_positives
        first = (expected - self.labels) * self.weights
        second = expected * (1 - probabilities) * self.weights
        return first, second

    def compute_loss(self, scores: Values) -> float:
        log_probabilities = self.compute_probabilities(scores)[self._positives].log()
        return -float(log_probabilities.double() @ self.weights[self._positives].double())
