"""Distributing CPU cores among the scenarios' fits."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import threadpool_limits

from mgat_trainer.allocator import release_freed_memory


def run_fits_by_size[Result](
    fit: Callable[[str], Result], sizes: Mapping[str, int]
) -> Iterator[tuple[str, Result]]:
    """Yield each scenario and its fit, largest first. One with more than 1/cores of the remaining
    work gets all cores; the others run in parallel."""
    cores, scenarios = torch.get_num_threads(), sorted(sizes, key=sizes.__getitem__, reverse=True)
    while scenarios and sizes[scenarios[0]] * cores > sum(
        sizes[scenario] for scenario in scenarios
    ):
        scenario = scenarios.pop(0)
        yield scenario, fit(scenario)
    release_freed_memory()  # Other threads cannot reuse what this one has freed.
    # BLAS has one limit for the whole process, and OpenMP one for each thread.
    try:
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(cores, initializer=_limit_to_one_thread) as pool,
        ):
            yield from zip(scenarios, pool.map(fit, scenarios), strict=True)
    finally:
        torch.set_num_threads(cores)


def _limit_to_one_thread() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1, "openmp")
