"""The item and event embeddings of both sequence models.

A window is (users, length), oldest first and padded on the right. Behaviour 0 is padding, and
behaviour 1 is a start token that opens every window, so that none is empty.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class SequenceConfig:
    n_behaviors: int
    """Includes padding and the start token."""
    n_ages: int
    max_length: int
    dim: int = 64
    spaces: int = 4
    """ATRank's number of semantic spaces."""
    dropout: float = 0.2


class ItemTable(nn.Module):
    """item + category + brand, normalized, with a bias as the last column. Code 0 is an unknown
    attribute. Without normalization, popular items would dominate every list."""

    attributes: Tensor

    def __init__(self, initial_vectors: Tensor, log_popularity: Tensor, attributes: Tensor) -> None:
        """`attributes` is (items, 2), in one range of codes for categories and brands."""
        super().__init__()
        self.register_buffer("attributes", attributes, persistent=False)
        self.items = nn.Parameter(torch.column_stack([initial_vectors, log_popularity]))
        self.shared = nn.Parameter(
            torch.zeros(int(attributes.max()) + 1, initial_vectors.shape[1] + 1)
        )

    def forward(self, items: Tensor) -> Tensor:
        rows = F.embedding(items, self.items)
        if len(self.shared) > 1:
            rows = rows + F.embedding(self.attributes[items], self.shared, 0).sum(-2)
        vectors, bias = rows.split([rows.shape[-1] - 1, 1], dim=-1)
        return torch.cat([F.normalize(vectors, dim=-1), bias], dim=-1)


class EventEmbedding(nn.Module):
    """u = item + behaviour + an embedding of each further code, such as a bucket of the age."""

    def __init__(self, config: SequenceConfig, *n_codes: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            build_embedding_table(n, config) for n in (config.n_behaviors, *n_codes)
        )
        self.norm, self.dropout = nn.LayerNorm(config.dim), nn.Dropout(config.dropout)

    def forward(self, items: Tensor, behaviors: Tensor, *codes: Tensor) -> Tensor:
        total = items[..., :-1] * (behaviors > 1).unsqueeze(-1)
        for table, rows in zip(self.tables, (behaviors, *codes), strict=True):
            total = total + table(rows)
        events: Tensor = self.dropout(self.norm(total))
        return events


def build_embedding_table(row_count: int, config: SequenceConfig) -> nn.Embedding:
    """Return an embedding table whose initial norms are far below that of an item vector."""
    table = nn.Embedding(row_count, config.dim)
    nn.init.normal_(table.weight, std=0.02)
    return table
