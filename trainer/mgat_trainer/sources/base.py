"""The input and output types of a source's fit function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mgat.kernels.arrays import Floats, Longs
from mgat.storage.version import Arrays, Version
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.progress import ProgressCallback
from mgat_trainer.setup import Setup
from mgat_trainer.splitting.stage_data import StageData

Scorer = Callable[[Arrays], float]
"""Returns the validation score of a source with the given arrays."""


@dataclass(frozen=True)
class SourceFit:
    arrays: Arrays = field(default_factory=dict)
    """The arrays used for serving."""
    state: Arrays = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """With `state`, what a later stage or a warm run resumes from."""
    notes: dict[str, Any] = field(default_factory=dict)
    """For the report."""


@dataclass(frozen=True)
class FitTask:
    name: str
    setup: Setup
    data: StageData
    version: Version
    """The stage's ids and histories, and the sources that have been fitted so far."""
    advance: ProgressCallback
    previous_fit: SourceFit | None = None
    """The source's fit from an earlier stage, whose settings are reused."""
    score: Scorer | None = None
    """Given in the first stage, if there is enough to validate on."""
    validation: Evaluation | None = None
    """Given in the first stage, for a source that selects its own validation requests."""


Fit = Callable[[FitTask], SourceFit | None]
"""In the validation stage it may return None, if the log has no usable data for the source."""


def take_rows_or_fill(rows: Floats, indexes: Longs, fill_value: float) -> Floats:
    """Return `rows[indexes]`, with `fill_value` where the index is -1."""
    selected = rows[indexes]
    selected[indexes < 0] = fill_value
    return selected


def run_grid_search(
    task: FitTask, grid: list[dict[str, Any]], fit: Callable[[dict[str, Any]], Arrays]
) -> SourceFit:
    """Fit with the settings of an earlier stage, or else those of `grid` that validate best."""
    if task.previous_fit is not None:
        return SourceFit(fit(task.previous_fit.settings), settings=task.previous_fit.settings)
    fits = (SourceFit(fit(settings), settings=settings) for settings in grid)
    if (score := task.score) is None:
        return next(fits)
    return max(fits, key=lambda source_fit: score(source_fit.arrays))
