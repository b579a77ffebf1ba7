"""Computations that can be suspended, so that a service can answer other requests in between."""

from collections.abc import Generator

type Slices[Result] = Generator[None, None, Result]
"""Yields after each slice of work. Events and item changes may be applied between two slices."""


def run_next_slice[Result](slices: Slices[Result]) -> tuple[Result] | None:
    """Return the result, in a tuple, if this slice was the last."""
    try:
        next(slices)
    except StopIteration as stop:
        return (stop.value,)
    return None


def run_all_slices[Result](slices: Slices[Result]) -> Result:
    while (finished := run_next_slice(slices)) is None:
        pass
    return finished[0]
