"""A stage's evaluation requests and the evaluator for its versions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mgat.kernels.arrays import sort_unique
from mgat.storage.event_log import EventLog, StoreSnapshot
from mgat.storage.version import Arrays, Version
from mgat_trainer.evaluation.evaluator import Evaluator
from mgat_trainer.splitting.requests import Requests, sample_request_sets
from mgat_trainer.splitting.scenarios import ScenarioRequests
from mgat_trainer.splitting.split import Stage
from mgat_trainer.splitting.stage_data import get_items_before

MIN_TUNING_REQUESTS, TUNING_REQUEST_COUNT = 200, 3000
MAX_USERS = 50_000
"""The maximum number of users with targets from which requests are sampled."""


@dataclass(frozen=True)
class Evaluation:
    evaluator: Evaluator
    scenarios: ScenarioRequests

    @classmethod
    def from_stage(
        cls, version: Version, contents: StoreSnapshot, stage: Stage, seed: int = 0
    ) -> Evaluation:
        items = get_items_before(contents, stage.before)
        log, stage = _sample_users(contents.log, stage)
        replayed = ~stage.before & ~log.held_out & (stage.cut is not None)
        evaluator = Evaluator(version, log, items, replayed)
        return cls(evaluator, ScenarioRequests(log, stage, len(version.manifest.positive), seed))

    @cached_property
    def requests_by_scenario(self) -> dict[str, list[Requests]]:
        scenarios = self.scenarios
        return {
            "next": self.next_requests,
            "cart": scenarios.cart,
            "together": scenarios.together,
            "similar": scenarios.similar,
        }

    @cached_property
    def next_requests(self) -> list[Requests]:
        """Requests at the cut, except duplicates of a user's only live request; and live
        requests."""
        at_cut, live, n_users = (
            self.scenarios.at_cut,
            self.scenarios.live,
            len(self.scenarios.log.users),
        )
        later = np.bincount(
            self.scenarios.log.user[~self.scenarios.stage.before], minlength=n_users
        )
        lines = np.bincount(live.users, np.diff(live.indptr), n_users)
        same = (np.bincount(live.users, minlength=n_users) == 1) & (lines == later)
        return [at_cut.where(~same[at_cut.users]), live]

    def sample_tuning_requests(self, version: Version) -> list[Requests]:
        hide_purchased = version.manifest.hide_purchased
        return sample_request_sets(
            [requests.filter_eligible(hide_purchased) for requests in self.next_requests],
            TUNING_REQUEST_COUNT,
            0,
        )

    def build_scorer(self, version: Version, source: str) -> Callable[[Arrays], float] | None:
        """Return a function that scores `version` with given arrays for `source`, or None below
        `MIN_TUNING_REQUESTS`."""
        tuning = self.sample_tuning_requests(version)

        def score_arrays(arrays: Arrays) -> float:
            trial_version = version.with_source(source, arrays)
            return float(self.evaluator.evaluate_objective(trial_version, tuning, source).mean())

        return score_arrays if sum(map(len, tuning)) >= MIN_TUNING_REQUESTS else None


def _sample_users(log: EventLog, stage: Stage) -> tuple[EventLog, Stage]:
    """Keep the first `MAX_USERS` users with targets. Users are sorted by hash, so the sample is
    unbiased."""
    users = sort_unique(log.user[stage.targets])
    if len(users) <= MAX_USERS:
        return log, stage
    keep = slice(log.user.searchsorted(users[MAX_USERS]))
    return log.select_events(keep), Stage(stage.before[keep], stage.targets[keep], stage.cut)
