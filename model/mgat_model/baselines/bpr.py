"""BPR (Rendle et al., 2009) and multi-channel BPR (Loni et al., 2016)."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from mgat_model.baselines.base import Baseline


class McBpr(Baseline):
    """-log sigmoid(x_ui - x_uj). A pair's level is its strongest behaviour. The positive i is drawn
    by level, and j is one of the user's items of a lower level, or an item drawn at random."""

    keys: Tensor
    levels: Tensor
    lower_from: Tensor
    n_lower: Tensor
    by_level: Tensor

    def __init__(
        self,
        interactions: Sequence[sp.csr_array],
        l2: float,
        tilt: float = 1,
        lower_share: float = 0,
    ) -> None:
        """Each level is sampled `tilt` times as often as the level below it. `lower_share` is the
        probability of sampling a negative from the user's lower levels."""
        super().__init__(interactions, l2)
        max_levels = sp.csr_array(interactions[0].shape)
        for level, matrix in enumerate(interactions, 1):
            max_levels = max_levels.maximum(level * matrix.sign())
        max_levels.sort_indices()
        users = np.repeat(np.arange(self.n_users), np.diff(max_levels.indptr))
        levels = max_levels.data.astype(np.int64)
        ranks = users * (len(interactions) + 1) + levels
        by_level = np.argsort(ranks, kind="stable")
        buffers = {
            "keys": users * self.n_items + max_levels.indices,
            "levels": levels,
            "by_level": by_level,
            "lower_from": max_levels.indptr[users],
            "n_lower": ranks[by_level].searchsorted(ranks) - max_levels.indptr[users],
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.as_tensor(array, dtype=torch.int64))
        self.pairs = {
            level: torch.as_tensor(np.flatnonzero(levels == level)) for level in np.unique(levels)
        }
        self.level_fractions = {
            level: tilt**level / sum(tilt**other_level for other_level in self.pairs)
            for level in self.pairs
        }
        self.lower_share = lower_share

    def compute_embeddings(self) -> Tensor:
        return self.nodes

    def sample_triples(self) -> tuple[Tensor, Tensor]:
        """Return (3, batch) node indexes, and a mask of the valid triples: j must be of a lower
        level than i."""
        samples = [
            pairs[
                torch.randint(len(pairs), (int(self.batch_size * self.level_fractions[level]) + 1,))
            ]
            for level, pairs in self.pairs.items()
        ]
        indexes = torch.cat(samples).to(self.keys.device)
        users, n_lower = self.keys[indexes] // self.n_items, self.n_lower[indexes]
        source_draws, rank_draws = torch.rand(2, len(indexes), device=indexes.device)
        lower_level_keys = self.keys[
            self.by_level[self.lower_from[indexes] + (rank_draws * n_lower).long()]
        ]
        random_keys = users * self.n_items + self.sample_integers(self.n_items, len(indexes))
        negative = torch.where(
            (source_draws < self.lower_share) & (n_lower > 0), lower_level_keys, random_keys
        )
        key_indexes = torch.searchsorted(self.keys, negative).clamp_max(len(self.keys) - 1)
        is_valid = (self.keys[key_indexes] != negative) | (
            self.levels[key_indexes] < self.levels[indexes]
        )
        items = self.n_users + torch.stack([self.keys[indexes], negative]) % self.n_items
        return torch.cat([users[None], items]), is_valid

    def compute_loss(self) -> Tensor:
        triples, is_valid = self.sample_triples()
        nodes = self.compute_embeddings()
        user, positive, negative = (nodes.index_select(0, indexes) for indexes in triples)
        ranking_loss = (F.softplus((user * (negative - positive)).sum(1)) * is_valid).sum()
        node_counts = torch.bincount(triples.flatten(), minlength=len(nodes)).float()
        return (ranking_loss + self.l2 * node_counts @ self.nodes.square().sum(1)) / len(is_valid)

    def compute_scores(self, users: Tensor) -> Tensor:
        nodes = self.compute_embeddings()
        return nodes[users] @ nodes[self.n_users :].T


class Bpr(McBpr):
    """The target behaviour alone."""

    def __init__(self, interactions: Sequence[sp.csr_array], l2: float) -> None:
        super().__init__(interactions[-1:], l2)
