"""Weights of a user's edges in MGAT's graph, shared by training and fold-in."""

import numpy as np

from mgat.kernels.arrays import Floats, Longs
from mgat.kernels.compilation import kernel
from mgat.kernels.sorting import argsort_ascending
from mgat.recommendation.users.profiles import Profiles

MAX_COUNT = 32
"""The cap on repeat counts, so that a bot's edge cannot dominate the graph."""


def compute_edge_weights(profiles: Profiles, decay: float | None) -> Floats:
    """Return (entries, behaviours) weights: sqrt(count / (1 + steps)^decay), or 1 without `decay`.

    `steps` counts the distinct later times at which the user last interacted with other items.
    Unlike days, steps are comparable between a short session and a year of orders, and do not grow
    while the user is inactive.
    """
    if decay is None:
        return np.sign(profiles.counts)
    steps = _count_later_steps(profiles.indptr, np.ascontiguousarray(profiles.latest))
    decayed_counts: Floats = np.minimum(profiles.counts, MAX_COUNT) * (1 + steps[:, None]) ** -decay
    return np.sqrt(decayed_counts)


@kernel
def _count_later_steps(indptr: Longs, times: Longs) -> Floats:
    steps = np.zeros(len(times), np.float32)
    for row in range(len(indptr) - 1):
        order = argsort_ascending(times[indptr[row] : indptr[row + 1]])
        for index in range(len(order) - 2, -1, -1):
            entry, next_entry = indptr[row] + order[index], indptr[row] + order[index + 1]
            steps[entry] = steps[next_entry] + (times[entry] < times[next_entry])
    return steps
