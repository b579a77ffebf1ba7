"""Compiling CPU kernels, and running them on threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from numpy.typing import NDArray
from torch import Tensor

from mgat.kernels import compilation
from mgat.kernels.arrays import Floats
from mgat.kernels.simd import LANE_COUNT, prefetch
from mgat_model.graph import Edges

_PREFETCH_DISTANCE = 8
"""Rows are accessed randomly, so each is prefetched this many edges ahead."""
Ints = NDArray[np.integer[Any]]
_POOL = ThreadPoolExecutor()

compile_kernel = partial(compilation.kernel, fastmath=True)


@register_jitable(inline="always")
def prefetch_neighbor(matrix: Floats, width: int, indices: Ints, edge: Any) -> None:
    """Prefetch the row of `matrix` for the edge `_PREFETCH_DISTANCE` after `edge`."""
    start = (
        np.uint32(indices[min(edge + np.uint64(_PREFETCH_DISTANCE), np.uint64(len(indices) - 1))])
        * width
    )
    prefetch(matrix, start, start + width - LANE_COUNT + 1)


def build_launcher(build_kernel: Callable[[int], Any]) -> Callable[..., None]:
    """Return a function that runs the kernel over edges, compiled for the width of its first
    matrix."""

    def run_kernel(edges: Edges, matrix: Tensor, *args: Any) -> None:
        kernel = build_kernel(matrix.shape[1])
        launch_kernel(
            kernel,
            edges.partition_bounds,
            edges.indptr,
            edges.indices,
            edges.weights,
            matrix,
            *args,
        )

    return run_kernel


def launch_kernel(kernel: Any, partition_bounds: Tensor, *args: Any) -> None:
    """Run `kernel` on each partition of the rows, on the memory of CPU tensors. It uses Python
    threads, because Numba's take seconds to compile for and busy-wait on the cores that torch needs
    next."""
    arrays = [arg.detach().numpy() if isinstance(arg, Tensor) else arg for arg in args]
    pending = iter(list(enumerate(pairwise(partition_bounds.tolist()))))

    def process_partitions() -> None:
        for partition, rows in pending:
            kernel(partition, rows, *arrays)

    futures = [
        _POOL.submit(process_partitions)
        for _ in range(min(torch.get_num_threads(), len(partition_bounds)) - 1)
    ]
    process_partitions()
    for future in futures:
        future.result()
