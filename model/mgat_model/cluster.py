"""Distributed fitting over the processes that `torchrun` starts. Rank 0 is the leader: it holds the
data and sends each worker its shard for every fit."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch
import torch.distributed as dist

from mgat.kernels.arrays import Floats
from mgat_model.config import MgatConfig
from mgat_model.devices import CPU, choose_device, count_cuda_devices
from mgat_model.fit import FitHooks, FitResult, fit_mgat
from mgat_model.graph import build_graph
from mgat_model.shard import Shard

COLLECTIVE_TIMEOUT = timedelta(minutes=5)
"""Between fits, workers poll the rendezvous store and run no collective, so they do not time
out."""
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class _Task:
    matrices: list[sp.csr_array]
    shard: Shard
    config: MgatConfig
    initial_parameters: dict[str, Floats] | None
    device_type: str
    has_validation: bool


class ShardedGraph:
    """A graph partitioned by user among the processes of the process group, if there is one."""

    def __init__(self, matrices: Sequence[sp.csr_array], device: torch.device) -> None:
        self.matrices, self.device = matrices, device
        world_size, n_users = get_world_size(), matrices[0].shape[0]
        self.shards = [
            Shard(low, high - low, n_users, is_single_process=world_size == 1)
            for low, high in pairwise(
                n_users * rank // world_size for rank in range(world_size + 1)
            )
        ]
        self.graph = build_graph(self._slice_matrices(self.shards[0]), device, self.shards[0])

    def fit(
        self,
        config: MgatConfig,
        hooks: FitHooks,
        initial_parameters: dict[str, Floats] | None = None,
    ) -> FitResult:
        for rank, shard in enumerate(self.shards[1:], 1):
            matrices, shard_parameters = (
                self._slice_matrices(shard),
                _slice_parameters(shard, initial_parameters),
            )
            has_validation = hooks.score is not None
            _send_task(
                _Task(matrices, shard, config, shard_parameters, self.device.type, has_validation),
                rank,
            )
        return fit_mgat(
            self.graph, config, hooks, _slice_parameters(self.shards[0], initial_parameters)
        )

    def _slice_matrices(self, shard: Shard) -> list[sp.csr_array]:
        return [
            matrix[shard.first_user : shard.first_user + shard.n_users] for matrix in self.matrices
        ]


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def run_as_leader() -> Iterator[None]:
    """Join the process group, and stop the workers on exit. After an error they may be mid-step,
    and exit when this process does."""
    with _join_process_group():
        yield
        for rank in range(1, get_world_size()):
            _send_task(None, rank)


def run_worker() -> None:
    """Run this process's shard of each fit until the leader stops the workers."""
    with _join_process_group():
        while task := _receive_task():
            graph = build_graph(task.matrices, choose_device(task.device_type), task.shard)
            hooks = FitHooks()
            if task.has_validation:
                hooks.score = lambda _: 0.0  # Only the leader's score is used.
            fit_mgat(graph, task.config, hooks, task.initial_parameters)


@contextmanager
def _join_process_group() -> Iterator[None]:
    if (device_index := int(os.environ["LOCAL_RANK"])) < count_cuda_devices():
        torch.cuda.set_device(device_index)
    # NCCL connects at the first collective on a GPU, so a fit on the CPU never starts it.
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if count_cuda_devices() else "gloo", timeout=COLLECTIVE_TIMEOUT
    )
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        raise ConnectionError(
            "another process of this run exited or timed out, so training stops. The current"
            f" version keeps serving. Start torchrun again on every host. Cause: {error}"
        ) from error
    dist.destroy_process_group()


def _get_store() -> torch._C._distributed_c10d.Store:
    assert dist.group.WORLD is not None
    return dist.group.WORLD.get_group_store()


def _send_task(task: _Task | None, rank: int) -> None:
    _get_store().set(f"task/{rank}", "ready")
    dist.send_object_list([task], rank, device=CPU)


def _receive_task() -> _Task | None:
    store, key = _get_store(), f"task/{dist.get_rank()}"
    while not store.check([key]):
        time.sleep(_POLL_SECONDS)
    store.delete_key(key)
    tasks: list[_Task | None] = [None]
    dist.recv_object_list(tasks, 0, device=CPU)
    return tasks[0]


def _slice_parameters(
    shard: Shard, initial_parameters: dict[str, Floats] | None
) -> dict[str, Floats] | None:
    if initial_parameters is None or shard.is_single_process:
        return initial_parameters
    users, items = np.split(initial_parameters["nodes"], [shard.n_global_users])
    return initial_parameters | {
        "nodes": np.vstack([users[shard.first_user : shard.first_user + shard.n_users], items])
    }
