"""The recurrent model."""

import torch.nn.functional as F
from torch import Tensor, nn

from mgat_model.sequence.embedding import EventEmbedding, SequenceConfig, build_embedding_table

COSINE_SCALE = 11.0


class Gru(nn.Module):
    """Gives a query (users, d + 1) whose inner product with an item's vector is the logit. It does
    not depend on the candidate, so it can search the whole catalogue.

    An event knows only the gap since the one before it. So one pass over a window gives the state
    after each of its events, and trains on them all.
    """

    def __init__(self, config: SequenceConfig) -> None:
        super().__init__()
        self.embed = EventEmbedding(config, config.n_ages)
        self.gru = nn.GRU(config.dim, config.dim, batch_first=True)
        self.out = nn.Linear(config.dim, config.dim)
        self.wait = build_embedding_table(config.n_ages, config)

    def forward(self, history: Tensor, behaviors: Tensor, ages: Tensor, gaps: Tensor) -> Tensor:
        mask = (behaviors > 0).long()
        last_event_mask = mask - F.pad(mask[:, 1:], (0, 1))
        states = self.compute_states(history, behaviors, gaps)
        return self.compute_query(
            (states * last_event_mask.unsqueeze(-1)).sum(1), (ages * last_event_mask).sum(1)
        )

    def compute_states(self, history: Tensor, behaviors: Tensor, gaps: Tensor) -> Tensor:
        """Return the state after each event. The residual connection makes similar items score high
        from the first step."""
        events = self.embed(history, behaviors, gaps)
        states: Tensor = self.out(self.gru(events)[0]) + events / 2
        return states

    def compute_query(self, states: Tensor, ages: Tensor) -> Tensor:
        """Return the query for the state after an event, given that event's age at request time."""
        direction = F.normalize(states + self.wait(ages), dim=-1)
        return F.pad(COSINE_SCALE * direction, (0, 1), value=1.0)
