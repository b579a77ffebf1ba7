"""Node dropout as in the NGCF family: each step drops a fraction of the edges.

An edge is dropped when its hash is below a threshold. So nothing is stored per edge, and every
implementation of the operator, on any device and in any shard, drops the same edges.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from numba.extending import register_jitable
from torch import Tensor

from mgat_model.shard import Shard


@register_jitable(inline="always")
def compute_linear_hash(receiver: Any, sender: Any, seed: Any) -> Any:
    """Return a linear hash, so that shifting the node indexes is equivalent to changing `seed`."""
    return (receiver * 0x2545F491 + sender * 0x4F6CDD1D + seed) & 0x7FFFFFFF


@register_jitable(inline="always")
def compute_edge_hash(receiver: Any, sender: Any, seed: Any) -> Any:
    """Return 31 well-mixed bits per directed edge. Runs on int64 tensors and Numba scalars."""
    mixed = compute_linear_hash(receiver, sender, seed)
    mixed = ((mixed ^ (mixed >> 15)) * 0x2C1B3C6D) & 0x7FFFFFFF
    return ((mixed ^ (mixed >> 13)) * 0x297A2D39) & 0x7FFFFFFF


class DropRule(NamedTuple):
    """The hash seeds and threshold that select the dropped edges of one behaviour in one shard."""

    n_users: int
    seed_to_users: int
    seed_to_items: int
    drop_below: int


@dataclass(frozen=True)
class EdgeDropout:
    """The softmax runs over the edges that remain."""

    rate: float = 0.0
    seed: int = 0

    def build_rule(self, behavior: int, shard: Shard) -> DropRule:
        seed = compute_edge_hash(behavior, 1, self.seed)
        # The offsets from the shard's local indexes to the global indexes.
        user_shift, item_shift = shard.first_user, shard.n_global_users - shard.n_users
        return DropRule(
            shard.n_users,
            seed_to_users=compute_linear_hash(user_shift, item_shift, seed),
            seed_to_items=compute_linear_hash(item_shift, user_shift, seed),
            drop_below=int(self.rate * 2**31),
        )

    def compute_keep_mask(
        self, behavior: int, shard: Shard, receivers: Tensor, senders: Tensor
    ) -> Tensor:
        rule = self.build_rule(behavior, shard)
        seeds = torch.where(receivers < rule.n_users, rule.seed_to_users, rule.seed_to_items)
        keep_mask: Tensor = compute_edge_hash(receivers, senders, seeds) >= rule.drop_below
        return keep_mask
