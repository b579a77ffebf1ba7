"""Fitting MGAT on one stage: from scratch with a short search, or from an earlier stage's state."""

import math
from dataclasses import asdict, replace

import numpy as np

from mgat.domain.ids import find_hash_indexes
from mgat.storage.version import Arrays
from mgat_model.config import MgatConfig
from mgat_model.fit import FitHooks
from mgat_model.fit import FitResult as Network
from mgat_trainer.allocator import release_freed_memory
from mgat_trainer.sources.base import FitTask, SourceFit, take_rows_or_fill
from mgat_trainer.sources.ivf import fit_ivf
from mgat_trainer.sources.mgat_problem import NODE_KINDS, Hashes, MgatProblem, Readout
from mgat_trainer.sources.mgat_search import (
    SearchResult,
    build_trial_config,
    choose_readout,
    search_hyperparameters,
)

CONTINUE_EPOCH_FRACTION, MIN_LATER_EPOCHS = 1 / 3, 10
"""A later stage runs this fraction of the selected epochs, but at least `MIN_LATER_EPOCHS` if that
many were selected."""
FULL_EPOCHS_NEW_FRACTION, MIN_EPOCHS = 0.08, 3
"""Below this fraction of new events, the epoch count is reduced in proportion."""


def fit_mgat(task: FitTask) -> SourceFit:
    setup = task.setup
    problem = MgatProblem(task, setup.options.max_users)
    if task.previous_fit is None:
        return _fit_from_scratch(task, problem)
    source_fit = _continue_fit(task, problem, task.previous_fit)
    index: Arrays = {}
    note = {"kind": "exact"}
    if not setup.options.exact_search:
        index, note = fit_ivf(
            task.version.with_source("mgat", source_fit.arrays), setup.options.seed
        )
    return replace(source_fit, arrays=source_fit.arrays | index, notes={"index": note})


def filter_user_state(source_fit: SourceFit, present: Hashes) -> SourceFit:
    """Remove all users except `present` from the fit's state."""
    hashes = {kind: source_fit.state[kind] for kind in NODE_KINDS}
    keep = find_hash_indexes(present, hashes["user_hashes"]) >= 0
    if keep.all():
        return source_fit
    hashes["user_hashes"] = hashes["user_hashes"][keep]
    return replace(source_fit, state=_reindex_parameters(source_fit.state, hashes) | hashes)


def _fit_from_scratch(task: FitTask, problem: MgatProblem) -> SourceFit:
    score, options = task.score, task.setup.options
    search_result = SearchResult(task.setup.hyperparameters or problem.default_hyperparameters)
    if task.setup.hyperparameters is None and score is not None and options.search:
        search_result = search_hyperparameters(task, problem, score)
    config, start = problem.build_config(search_result.hyperparameters), None
    if not config.batch_users:
        # From a fit without layers, the whole network needs a third of the steps.
        start = (
            search_result.network or problem.fit(build_trial_config(config), FitHooks())
        ).parameters

    readout, hooks = problem.default_readout, FitHooks(on_step=task.advance)
    if score is not None:
        hooks.score = lambda network: score(problem.build_arrays(network, readout, trial=True))
    network = problem.fit(config, hooks, start)
    validation = hooks.curve[network.epoch - 1].validation
    if score is not None and validation is not None and options.search:
        readout, validation = choose_readout(problem, network, score, validation)

    notes = {
        "hyperparameters": asdict(search_result.hyperparameters),
        "search": search_result.trials,
        "curve": [asdict(epoch) for epoch in hooks.curve],
        "mgat_validation": validation,
    }
    return replace(_build_source_fit(problem, network, readout, network.epoch), notes=notes)


def _continue_fit(task: FitTask, problem: MgatProblem, earlier: SourceFit) -> SourceFit:
    config = MgatConfig(**earlier.settings["mgat"])
    if config.batch_users:
        epochs = max(1, config.epochs // 10)
    else:
        epochs = max(
            round(config.epochs * CONTINUE_EPOCH_FRACTION), min(config.epochs, MIN_LATER_EPOCHS)
        )
    if task.setup.split.protocol == "time":
        epoch_factor = (
            np.mean(task.data.log.time > earlier.settings["clock"]) / FULL_EPOCHS_NEW_FRACTION
        )
        epochs = min(epochs, max(math.ceil(epoch_factor * epochs), MIN_EPOCHS))
    start = _reindex_parameters(earlier.state, problem.node_hashes)
    network = problem.fit(replace(config, epochs=epochs), FitHooks(on_step=task.advance), start)
    return _build_source_fit(
        problem, network, Readout(**earlier.settings["readout"]), config.epochs
    )


def _build_source_fit(
    problem: MgatProblem, network: Network, readout: Readout, epochs: int
) -> SourceFit:
    """Its settings keep the epochs that validation chose, and the balancer's last loss weights."""
    release_freed_memory()
    config = replace(network.config, epochs=epochs, loss_weights=tuple(network.loss_weights))
    settings = {
        "behaviors": problem.behaviors,
        "mgat": asdict(config),
        "readout": asdict(readout),
        "clock": problem.snapshot.manifest.clock,
    }
    state = network.parameters | problem.node_hashes
    return SourceFit(problem.build_arrays(network, readout), state, settings)


def _reindex_parameters(state: Arrays, hashes: dict[str, Hashes]) -> Arrays:
    """Reindex the parameters in `state` for the nodes in `hashes`. Unknown nodes get NaN rows."""
    rows, first = [], 0
    for kind in NODE_KINDS:
        indexes = find_hash_indexes(state[kind], hashes[kind])
        rows.append(np.where(indexes < 0, -1, first + indexes))
        first += len(state[kind])
    nodes = take_rows_or_fill(state["nodes"], np.concatenate(rows), np.nan)
    return {name: state[name] for name in state.keys() - NODE_KINDS} | {"nodes": nodes}
