"""A short search over settings that are scales."""

from collections.abc import Callable, Mapping, Sequence

from mgat_trainer.progress import ProgressCallback

MAX_STEPS = 2
MIN_GAIN = 1.01
"""Between two fits, a smaller gain than this is noise."""
Values = dict[str, float]


def run_coordinate_search(
    start: Values,
    space: Mapping[str, Sequence[float]],
    objective: Callable[[Values], float],
    on_progress: ProgressCallback = lambda done, total: None,
    min_gain: float = MIN_GAIN,
) -> tuple[Values, float]:
    """Maximize `objective` one setting at a time, multiplying it by its first improving factor
    while the score improves."""
    best, score = start, objective(start)
    for done, (name, factors) in enumerate(space.items()):
        on_progress(done, len(space))
        before = best
        for factor in factors:
            for _ in range(MAX_STEPS):
                candidate = best | {name: best[name] * factor}
                candidate_score = objective(candidate)
                if not candidate_score > min_gain * score:
                    break
                best, score = candidate, candidate_score
            if best is not before:
                break
    return best, score
