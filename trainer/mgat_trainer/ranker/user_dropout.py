"""Feature dropout that simulates users absent from the training data.

A source fitted on a user's events overscores that user's items, more so in small shops. A scorer
trained only on such users would underrate a cold-start user's preferred items.
"""

from collections.abc import Iterable

import numpy as np

from mgat.recommendation.sources.base import Source

MAX_DROPOUT_RATE, _HALVING_USERS = 0.2, 1000


def compute_dropout_rate(n_users: int) -> float:
    """Return the dropout rate. It falls with `n_users`, as each user affects a fit less and dropout
    costs accuracy for known users."""
    return MAX_DROPOUT_RATE / (1 + n_users / _HALVING_USERS)


def apply_user_feature_dropout(
    feature_values: dict[str, np.ndarray],
    rows: np.ndarray,
    sources: Iterable[Source],
    fraction: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Scale down leaky features for `fraction` of the requests. The score without the user is
    unknown, so the factor is random."""
    draws, residuals = rng.random((2, rows.max(initial=0) + 1), np.float32)
    dropped = feature_values["learned"] & (draws < fraction)[rows]
    factors = np.where(dropped, residuals[rows] ** 2, np.float32(1))
    prefixes = tuple(prefix for source in sources for prefix in source.leaky_feature_prefixes)
    lowered = {
        name: feature_values[name] * factors for name in feature_values if name.startswith(prefixes)
    }
    return feature_values | lowered | {"learned": feature_values["learned"] & ~dropped}
