"""Running batches of GIL-free kernels on every core."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import faiss
import numba
import numpy as np

from mgat.kernels.arrays import Longs


def map_batches[Result](
    function: Callable[[Longs], Result], row_count: int, batch_size: int = 512
) -> Iterator[Result]:
    """Yield `function` of each batch of `row_count` rows, in order, with bounded prefetch."""
    cores = numba.config.NUMBA_NUM_THREADS
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(cores, initializer=faiss.omp_set_num_threads, initargs=(1,)) as pool:
        for start in range(0, row_count, batch_size):
            running.append(
                pool.submit(function, np.arange(start, min(start + batch_size, row_count)))
            )
            if len(running) > 2 * cores:
                yield running.popleft().result()
        yield from (future.result() for future in running)
