"""Early stopping, for every fit that is checked on validation."""

import math

PATIENCE = 3
"""A fit stops after this many checks in a row that fall short of its best."""


class EarlyStopping[State]:
    """Keeps the state with the highest score, and among equals the latest."""

    def __init__(self) -> None:
        self.best: State | None = None
        self.best_score = -math.inf
        self._checks_since_best = 0

    def record_score(self, score: float, state: State) -> None:
        if score >= self.best_score:
            self.best, self.best_score, self._checks_since_best = state, score, 0
        else:
            self._checks_since_best += 1

    @property
    def should_stop(self) -> bool:
        return self._checks_since_best >= PATIENCE
