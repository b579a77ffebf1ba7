"""A sequence network with its item table, and their sampled softmax loss.

Each sampled item's logit is reduced by the log of its expected sample count, so that the samples
approximate the whole catalogue (Jean et al., 2015).
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from mgat_model.sequence.atrank import AtRank
from mgat_model.sequence.embedding import ItemTable, SequenceConfig
from mgat_model.sequence.examples import Batch
from mgat_model.sequence.gru import Gru

SHARED_NEGATIVES = 1024
"""The GRU's negative count per batch."""
HISTORY_NEGATIVES, POPULAR_NEGATIVES = 6, 16
"""ATRank's negative counts per target."""
Parameters = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class ItemFeatures:
    """What is known of each item before the fit."""

    vectors: NDArray[np.float32]
    """The initial embeddings."""
    counts: NDArray[np.float32]
    attributes: NDArray[np.int64]


class SequenceModel(nn.Module):
    network: nn.Module
    sampling: Tensor
    """Each item's probability of being drawn as a negative."""
    batch_size: int

    def __init__(self, config: SequenceConfig, items: ItemFeatures) -> None:
        super().__init__()
        self.config = config
        weights = (torch.tensor(items.counts) + 0.5).sqrt()
        self.register_buffer("sampling", weights / weights.sum(), persistent=False)
        initial_vectors = F.normalize(torch.tensor(items.vectors), dim=1)
        initial_vectors += 0.005 * torch.randn_like(initial_vectors)
        self.table = ItemTable(initial_vectors, 0.6 * weights.log(), torch.tensor(items.attributes))

    def compute_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the corrected logits of the targets, and the (targets, n) logits of their
        negatives."""
        raise NotImplementedError

    def compute_loss(self, batch: Batch) -> Tensor:
        targets, negatives = self.compute_logits(batch)
        return F.softplus(negatives.logsumexp(1) - targets).mean()

    def export_parameters(self) -> Parameters:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}

    def load_parameters(self, parameters: Parameters) -> None:
        """Load `parameters`. A NaN keeps the initialized value."""
        for name, value in self.state_dict().items():
            loaded_value = torch.tensor(parameters[name], device=value.device)
            value.copy_(torch.where(loaded_value.isnan(), value, loaded_value))

    def _embed_items(self, *groups: Tensor) -> list[Tensor]:
        """Embed all `groups` in one lookup, since each lookup has a dense gradient of the whole
        table."""
        rows = self.table(torch.cat([group.flatten() for group in groups]).clamp_min(0))
        chunks = rows.split([group.numel() for group in groups])
        return [
            chunk.unflatten(0, group.shape) for chunk, group in zip(chunks, groups, strict=True)
        ]


class GruModel(SequenceModel):
    network: Gru
    batch_size = 1024

    def __init__(self, config: SequenceConfig, items: ItemFeatures) -> None:
        super().__init__(config, items)
        self.network = Gru(config)

    def compute_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        sampled_items = torch.multinomial(self.sampling, SHARED_NEGATIVES, replacement=True)
        history, targets, negatives = self._embed_items(batch.items, batch.targets, sampled_items)
        states = self.network.compute_states(history, batch.behaviors, batch.gaps)
        queries = self.network.compute_query(states[batch.rows, batch.positions], batch.query_ages)
        target_corrections, negative_corrections = (
            (SHARED_NEGATIVES * self.sampling[items]).log()
            for items in (batch.targets, sampled_items)
        )
        return (queries * targets).sum(1) - target_corrections, torch.addmm(
            -negative_corrections, queries, negatives.T
        )


class AtRankModel(SequenceModel):
    """Negatives are sampled to resemble the ranker's candidates: from the user's history and from
    popular items, except items hidden by the user's purchases."""

    network: AtRank
    batch_size = 256

    def __init__(
        self, config: SequenceConfig, items: ItemFeatures, hiding_behavior: int = -1
    ) -> None:
        super().__init__(config, items)
        self.network, self.hiding_behavior = AtRank(config), hiding_behavior

    def compute_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        items, lengths = batch.items[batch.rows], batch.positions[:, None]
        behaviors, ages = batch.behaviors[batch.rows], batch.ages[batch.rows]
        positions = torch.rand(len(items), HISTORY_NEGATIVES, device=items.device) * lengths
        history_negatives = items.gather(1, (1 + positions.long()).clamp_max(lengths))
        popular_negatives = torch.multinomial(
            self.sampling, len(items) * POPULAR_NEGATIVES, replacement=True
        )
        sampled_items = torch.cat(
            [batch.targets[:, None], history_negatives, popular_negatives.view(len(items), -1)],
            dim=1,
        )

        same = sampled_items[:, :, None] == items[:, None, :]
        history, candidates = self._embed_items(items, sampled_items)
        logits = self.network(history, behaviors, ages, candidates, same.float())
        expected_history_counts = HISTORY_NEGATIVES * same.sum(-1) / lengths.clamp_min(1)
        logits = (
            logits
            - (expected_history_counts + POPULAR_NEGATIVES * self.sampling[sampled_items]).log()
        )
        hidden = (sampled_items < 0) | (same & (behaviors == self.hiding_behavior)[:, None]).any(-1)
        return logits[:, 0], logits.masked_fill(hidden, -1e4)[:, 1:]
