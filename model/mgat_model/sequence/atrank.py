"""ATRank (Zhou et al., 2018)."""

import torch
from torch import Tensor, nn

from mgat_model.sequence.embedding import EventEmbedding, SequenceConfig

_REPEAT_WIDTH = 16


class SpaceAttention(nn.Module):
    """In each semantic space k:  C_k = softmax(F_Pk(queries) W_k S') F_Qk(S).  A feed-forward
    layer joins the spaces. Each of the two steps has a residual and a LayerNorm."""

    def __init__(self, config: SequenceConfig) -> None:
        super().__init__()
        dim, self.spaces, self.width = config.dim, config.spaces, config.dim // config.spaces
        self.project, self.bilinear, self.value = (nn.Linear(dim, dim) for _ in range(3))
        self.join = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim))
        self.first_norm, self.second_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)

    def forward(self, queries: Tensor, events: Tensor, padding: Tensor) -> Tensor:
        query, key, value = (
            projection.reshape(projection.shape[0], -1, self.spaces, self.width).transpose(1, 2)
            for projection in (
                self.project(queries).relu(),
                self.bilinear(events) * self.width**-0.5,
                self.value(events).relu(),
            )
        )
        weights = (query @ key.transpose(2, 3) + padding[:, None, None]).softmax(-1)
        attended = (weights @ value).transpose(1, 2).flatten(2)
        mixed = self.first_norm(queries + attended)
        out: Tensor = self.second_norm(mixed + self.join(mixed))
        return out


class AtRank(nn.Module):
    """Events -> a projection per behaviour group -> self-attention -> attention from each candidate
    -> a logit.

    Shapes: history (users, length, d + 1), candidates (users, n, d + 1), and `same` (users, n,
    length), which marks the events on the candidate itself. The ATRank slides leave that to the
    embeddings, but a shop's log is too small to learn it. They also lack an event's position from
    the end, without which two old events of one session fall into the same age bucket and lose
    their order.
    """

    def __init__(self, config: SequenceConfig) -> None:
        super().__init__()
        self.config = config
        self.embed = EventEmbedding(config, config.n_ages, config.max_length + 1)
        self.groups = nn.Linear(config.dim, config.n_behaviors * config.dim)
        self.among_events, self.from_candidate = SpaceAttention(config), SpaceAttention(config)
        self.repeat = nn.Linear(config.dim, _REPEAT_WIDTH)
        self.repeat_score = nn.Linear(_REPEAT_WIDTH, 1)
        self.context_score = nn.Linear(config.dim, 1)

    def forward(
        self, history: Tensor, behaviors: Tensor, ages: Tensor, candidates: Tensor, same: Tensor
    ) -> Tensor:
        mask = (behaviors > 0).long()
        positions = mask.sum(1, keepdim=True) - mask.cumsum(1)
        events = self.embed(history, behaviors, ages, positions)
        by_group = self.groups(events).reshape(
            events.shape[0], -1, self.config.n_behaviors, self.config.dim
        )
        group = behaviors[:, :, None, None].expand(-1, -1, 1, self.config.dim)
        events = events + by_group.gather(2, group)[:, :, 0].relu()
        padding = torch.where(behaviors > 0, 0.0, -1e4)
        events = self.among_events(events, events, padding)
        vectors, bias = candidates[..., :-1], candidates[..., -1]
        context = self.from_candidate(vectors, events, padding)
        repeats = torch.tanh(same @ self.repeat(events))
        extra_logits = self.context_score(context) + 4 * self.repeat_score(repeats)
        logits: Tensor = (context * vectors).sum(-1) + bias + extra_logits[..., 0]
        return logits
