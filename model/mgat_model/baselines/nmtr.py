"""NMTR (Gao et al., 2019), with GMF as the interaction function."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgat_model.baselines.base import DIM, Baseline

NEGATIVE_COUNT = 4


class Nmtr(Baseline):
    """y_k = sigmoid(y_(k-1) + h_k . (p_u * q_i) + b_(k,i)), with cross-entropy for every k."""

    def __init__(self, interactions: Sequence[sp.csr_array], l2: float, tilt: float = 1) -> None:
        """Each behaviour's loss counts `tilt` times that of the one before it."""
        super().__init__(interactions, l2)
        self.pairs = [
            torch.as_tensor(np.array(matrix.nonzero(), np.int64)) for matrix in interactions
        ]
        self.heads = nn.Parameter(torch.ones(len(interactions), DIM))
        self.biases = nn.Parameter(torch.zeros(self.n_items, len(interactions)))
        weights = [tilt**k if matrix.nnz else 0 for k, matrix in enumerate(interactions)]
        self.behavior_fractions = [weight / sum(weights) for weight in weights]

    def compute_loss(self) -> Tensor:
        sizes = [
            int(self.batch_size / 2 * fraction) + 1 if fraction else 0
            for fraction in self.behavior_fractions
        ]
        samples = [
            pairs[:, torch.randint(max(pairs.shape[1], 1), (size,))]
            for pairs, size in zip(self.pairs, sizes, strict=True)
        ]
        users, positives = torch.cat(samples, dim=1).to(self.nodes.device)
        items = torch.column_stack(
            [positives, self.sample_integers(self.n_items, len(users), NEGATIVE_COUNT)]
        )
        user = self.nodes.index_select(0, users)
        item = self.nodes.index_select(0, self.n_users + items.flatten()).view(*items.shape, DIM)
        # Normalized heads leave the scale in the embeddings, where the L2 penalty applies.
        terms = item @ (user[:, :, None] * self._normalize_heads().T) + F.embedding(
            items, self.biases
        )
        logits = torch.cat(
            [
                _compute_cascaded_logit(behavior_terms[..., : k + 1].unbind(-1))
                for k, behavior_terms in enumerate(terms.split(sizes))
            ]
        )
        labels = (
            (torch.arange(1 + NEGATIVE_COUNT, device=logits.device) == 0).float().expand_as(logits)
        )
        cross_entropy = F.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        node_counts = torch.bincount(
            torch.cat([users, self.n_users + items.flatten()]), minlength=len(self.nodes)
        )
        return (cross_entropy + self.l2 * node_counts.float() @ self.nodes.square().sum(1)) / len(
            users
        )

    def compute_scores(self, users: Tensor) -> Tensor:
        items = self.nodes[self.n_users :]
        return _compute_cascaded_logit(
            [
                (self.nodes[users] * head) @ items.T + bias
                for head, bias in zip(self._normalize_heads(), self.biases.T, strict=True)
            ]
        )

    def _normalize_heads(self) -> Tensor:
        return self.heads * self.heads.square().mean(1, keepdim=True).rsqrt()


def _compute_cascaded_logit(terms: Sequence[Tensor]) -> Tensor:
    """Return the last behaviour's logit."""
    logit = terms[0]
    for term in terms[1:]:
        logit = logit.sigmoid() + term
    return logit
