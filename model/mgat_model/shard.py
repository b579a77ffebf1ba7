"""One process's shard of a fit: a range of users with their edges, and a replica of every item.

The loss is the sum of the processes' losses. So each process holds a partial gradient of the
replicated parameters, and these are all-reduced before a step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_ROWS_PER_DRAW = 16_384


@dataclass(frozen=True)
class Shard:
    """The users from `first_user` on. In a single process, no method communicates."""

    first_user: int
    n_users: int
    n_global_users: int
    is_single_process: bool = True

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` in place by its sum over all processes, and return it."""
        if not self.is_single_process:
            dist.all_reduce(tensor)
        return tensor

    def all_reduce_items(self, nodes: Tensor) -> Tensor:
        """Apply a differentiable `all_reduce` to the item rows of `nodes`."""
        reduced: Tensor = nodes if self.is_single_process else _AllReduceItems.apply(nodes, self)
        return reduced

    def to_local_users(self, users: Tensor) -> Tensor:
        """Return the local indexes of the global `users` that belong to this shard."""
        users = users - self.first_user
        return users[(users >= 0) & (users < self.n_users)]

    def sample_local_rows(self, n_items: int, sample: Callable[[int], Tensor]) -> Tensor:
        """Return the random rows that this shard's nodes would get in a single process. `sample(n)`
        generates n rows."""
        n_nodes, local_blocks = self.n_global_users + n_items, []
        for start in range(0, n_nodes, _ROWS_PER_DRAW):
            block = sample(min(_ROWS_PER_DRAW, n_nodes - start))
            for low, high in (
                (self.first_user, self.first_user + self.n_users),
                (self.n_global_users, n_nodes),
            ):
                local_blocks.append(block[max(low - start, 0) : max(high - start, 0)].clone())
        return torch.cat(local_blocks)

    def gather_values[Value](self, value: Value) -> list[Value]:
        """Return every process's `value` on rank 0, and only the local one on other ranks."""
        if self.is_single_process:
            return [value]
        if dist.get_rank() != 0:
            dist.gather_object(value)
            return [value]
        values = [value] * dist.get_world_size()
        dist.gather_object(value, values)
        return values

    def broadcast_value[Value](self, value: Value) -> Value:
        """Return rank 0's `value`."""
        values = [value]
        if not self.is_single_process:
            dist.broadcast_object_list(values, src=0)
        return values[0]


class _AllReduceItems(torch.autograd.Function):
    """Summing over processes is symmetric, so it is its own gradient."""

    @staticmethod
    def forward(ctx: Any, nodes: Tensor, shard: Shard) -> Tensor:
        ctx.shard = shard
        reduced = nodes.clone(memory_format=torch.contiguous_format)
        shard.all_reduce(reduced[shard.n_users :])
        return reduced

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _AllReduceItems.apply(grad, ctx.shard), None
