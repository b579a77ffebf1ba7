"""Selection of the kernels for a device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from mgat_model.graph import Graph
from mgat_model.kernels import cpu_attention, cpu_loss
from mgat_model.kernels.threads import build_launcher


@dataclass(frozen=True)
class Kernels:
    """Each takes a behaviour's edges, then the arguments that its CPU implementation describes."""

    attend_forward: Callable[..., None]
    attend_backward: Callable[..., None]
    compute_observed_terms: Callable[..., None]
    compute_scale_terms: Callable[..., tuple[Tensor, Tensor]]


def select_graph_kernels(graph: Graph) -> Kernels | None:
    """Return the kernels, or None if any process lacks them. The fused and sparse implementations
    run different collectives, so all processes must use the same one."""
    kernels = load_kernels(graph.device)
    missing_count = graph.shard.all_reduce(torch.tensor([int(kernels is None)]))
    return None if missing_count else kernels


@cache
def load_kernels(device: torch.device) -> Kernels | None:
    """Return the kernels for `device`, or None if it has none and uses sparse products."""
    if device.type != "cpu":
        return None
    return Kernels(
        build_launcher(cpu_attention.build_forward_kernel),
        build_launcher(cpu_attention.build_backward_kernel),
        build_launcher(cpu_loss.build_observed_loss_kernel),
        cpu_attention.compute_scale_terms,
    )
