"""Choosing MGAT's hyperparameters with short fits, and its readout with none."""

from dataclasses import asdict, dataclass, field, replace

from mgat_model.config import FULL_BATCH_SETTINGS, MgatConfig
from mgat_model.derive import Hyperparameters
from mgat_model.fit import FitHooks
from mgat_model.fit import FitResult as Network
from mgat_model.stopping import EarlyStopping
from mgat_trainer.sources.base import FitTask, Scorer
from mgat_trainer.sources.coordinate_search import Values, run_coordinate_search
from mgat_trainer.sources.mgat_problem import MgatProblem, Readout

TRIAL_EPOCHS = 20
TRIAL_USERS = 50_000
"""The search fits only this many of the most active users."""
SEARCH_SPACE = {"negatives": (1 / 3, 3), "sharpness": (2, 1 / 2), "text": (1 / 3,)}
"""The multipliers tried for each hyperparameter."""
PAPER_SPACE = {"negatives": (2.5, 1 / 2.5), "ridge": (3, 1 / 3)}
"""The paper gives neither c nor the penalty."""
READOUT_SPACE = {"damping": (2, 0), "decay": (2, 1 / 2)}


@dataclass(frozen=True)
class SearchResult:
    hyperparameters: Hyperparameters
    trials: list[Values] = field(default_factory=list)
    network: Network | None = None
    """The best trial's, if it had the whole graph."""


def build_trial_config(config: MgatConfig) -> MgatConfig:
    config = replace(config, epochs=min(config.epochs, TRIAL_EPOCHS))
    if config.batch_users:  # The loss is the same, and its optimum is found far sooner.
        return replace(config, **FULL_BATCH_SETTINGS)
    # Layers take two thirds of a step, and hardly move the best settings.
    return replace(config, layers=0)


def search_hyperparameters(task: FitTask, full_problem: MgatProblem, score: Scorer) -> SearchResult:
    """The hyperparameters that give the best short fit."""
    trial_problem = (
        full_problem if len(full_problem.users) <= TRIAL_USERS else MgatProblem(task, TRIAL_USERS)
    )
    start = full_problem.default_hyperparameters
    dim = full_problem.build_config(start).dim
    trials: dict[MgatConfig, Values] = {}
    networks = EarlyStopping[Network]()

    def run_trial(values: Values) -> float:
        config = replace(
            build_trial_config(trial_problem.build_config(Hyperparameters(**values))), dim=dim
        )
        if config not in trials:
            network = trial_problem.fit(config, FitHooks())
            validation = score(
                trial_problem.build_arrays(network, trial_problem.default_readout, trial=True)
            )
            trials[config] = values | {"validation": validation}
            networks.record_score(validation, network)
        return trials[config]["validation"]

    space = PAPER_SPACE if full_problem.uses_paper_preset else SEARCH_SPACE
    best, _ = run_coordinate_search(asdict(start), space, run_trial, task.advance)
    network = networks.best if trial_problem is full_problem else None
    return SearchResult(Hyperparameters(**best), list(trials.values()), network)


def choose_readout(
    problem: MgatProblem, network: Network, score: Scorer, default_score: float
) -> tuple[Readout, float]:
    """The best readout and its validation score, given that of the default one."""
    start = problem.default_readout
    if problem.uses_paper_preset:
        return start, default_score
    scores = {start: default_score}

    def score_readout(readout: Readout) -> float:
        if readout not in scores:
            scores[readout] = score(problem.build_arrays(network, readout, trial=True))
        return scores[readout]

    space = READOUT_SPACE if problem.timed else {"damping": READOUT_SPACE["damping"]}
    values, _ = run_coordinate_search(
        {"damping": start.damping, "decay": start.decay},
        space,
        lambda values: score_readout(Readout(True, **values)),
        min_gain=1,
    )
    best = max(Readout(), Readout(True, **values), key=score_readout)
    return best, scores[best]
