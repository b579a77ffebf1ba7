"""Per-user state of a placement request: the experiment arm and the fatigue counts."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import sqlalchemy as sa

from mgat import clock
from mgat.attribution import fatigue
from mgat.attribution.exclusions import Reason
from mgat.domain.ids import compute_digest
from mgat.domain.rules import Placement
from mgat.experiments import definitions
from mgat.recommendation.live import LiveState
from mgat.recommendation.serving.requests import ListRequest
from mgat.recommendation.state.events import compute_user_key
from mgat.storage.experiments import Experiment
from mgat_service.lists.state_synchronizer import DATABASE_TIMEOUT_SECONDS, StateSynchronizer

logger = logging.getLogger(__name__)
_LinkedIds = dict[str, dict[str, list[str]]]
"""By placement and canonical user id, the linked ids of each user who has several."""
_ArmsAndFatigue = tuple[dict[str, dict[str, int]], dict[tuple[str, str], fatigue.IgnoredCounts]]


@dataclass(slots=True)
class Assignment:
    """A list request with its user's experiment arm and the rules that apply to it."""

    request: ListRequest
    user_id: str | None = None
    """The canonical id of the request's user, after merges."""
    user_digest: str | None = None
    """The digest of `user_id`."""
    experiment: Experiment | None = None
    arm: int = 0
    is_holdout: bool = False
    version: str | None = None
    uses_fatigue: bool = False
    arm_rules: Sequence[Placement] = ()
    """The rules of every arm of `experiment`, in order."""
    exclusion: Reason | None = None
    """Why this request does not count in `experiment`."""


class ExperimentAssigner:
    def __init__(self, synchronizer: StateSynchronizer) -> None:
        self._synchronizer, self._read_executor = synchronizer, ThreadPoolExecutor(1)
        self._pending_read: Future[_ArmsAndFatigue] | None = None
        self._arm_rules_cache: dict[str, tuple[Experiment, Placement, list[Placement]]] = {}

    async def assign_requests(
        self, live: LiveState, jobs: Sequence[ListRequest | Assignment]
    ) -> list[Assignment]:
        """Return an assignment for each of `jobs`, with at most one database call. A job that is
        already an assignment is returned unchanged."""
        assignments = [job if isinstance(job, Assignment) else Assignment(job) for job in jobs]
        placement_requests = [
            (assignment, job.placement, job.user)
            for assignment, job in zip(assignments, jobs, strict=True)
            if isinstance(job, ListRequest) and job.user and job.placement in live.placements
        ]
        linked_ids: _LinkedIds = defaultdict(dict)
        fatigue_user_digests: set[str] = set()
        identities = live.identity_map
        for assignment, name, user_id in placement_requests:
            assignment.user_id = canonical_id = (
                identities.resolve_user_id(user_id, compute_user_key(user_id))
                if identities
                else user_id
            )
            assignment.user_digest = compute_digest(canonical_id)
            if name in live.experiments and canonical_id in identities.merged_user_ids:
                linked_ids[name][canonical_id] = [
                    linked_id for _, linked_id in identities.get_linked_ids(canonical_id)
                ]
            rules = live.placements[name]
            if experiment := live.experiments.get(name):
                assignment.arm_rules = self._get_arm_rules(experiment, rules)
            if any(arm_rules.fatigue for arm_rules in assignment.arm_rules or [rules]):
                fatigue_user_digests.add(assignment.user_digest)
        arms, ignored_counts = await self._fetch_arms_and_fatigue(
            live, linked_ids, fatigue_user_digests
        )
        for assignment, name, _ in placement_requests:
            rules, canonical_id = live.placements[name], str(assignment.user_id)
            if experiment := live.experiments.get(name):
                assignment.experiment = experiment
                assignment.arm = arms.get(name, {}).get(
                    canonical_id, experiment.assign_arm(canonical_id)
                )
                arm = list(experiment.arms.values())[assignment.arm]
                assignment.is_holdout, assignment.version = arm is None, (arm or {}).get("version")
                rules = assignment.arm_rules[assignment.arm]
            assignment.uses_fatigue = bool(rules.fatigue)
            counts = (
                ignored_counts.get((str(assignment.user_digest), name), ())
                if assignment.uses_fatigue
                else ()
            )
            if experiment or counts:
                assignment.request = replace(assignment.request, rules=rules, ignored_counts=counts)
        return assignments

    def _get_arm_rules(self, experiment: Experiment, placement: Placement) -> list[Placement]:
        cached = self._arm_rules_cache.get(experiment.placement)
        if cached is None or cached[0] is not experiment or cached[1] is not placement:
            rules = [
                definitions.apply_arm_overrides(arm or {}, placement)
                for arm in experiment.arms.values()
            ]
            cached = self._arm_rules_cache[experiment.placement] = experiment, placement, rules
        return cached[2]

    async def _fetch_arms_and_fatigue(
        self, live: LiveState, linked_ids: _LinkedIds, fatigue_user_digests: set[str]
    ) -> _ArmsAndFatigue:
        """Read the arms of merged users and the fatigue counts. Return empty mappings if the
        database is unavailable, so that lists are still served."""
        is_stalled = self._pending_read is not None and not self._pending_read.done()
        if (
            (linked_ids or fatigue_user_digests)
            and not self._synchronizer.degraded
            and not is_stalled
        ):
            self._pending_read = self._read_executor.submit(
                self._read_arms_and_fatigue, live.experiments, linked_ids, fatigue_user_digests
            )
            try:
                return await asyncio.wait_for(
                    asyncio.wrap_future(self._pending_read), DATABASE_TIMEOUT_SECONDS
                )
            except (OSError, sa.exc.SQLAlchemyError) as error:
                logger.warning("Could not read arms and fatigue: %r", getattr(error, "orig", error))
        return {}, {}

    def _read_arms_and_fatigue(
        self,
        experiments: dict[str, Experiment],
        linked_ids: _LinkedIds,
        fatigue_user_digests: set[str],
    ) -> _ArmsAndFatigue:
        with self._synchronizer.store.engine.connect() as connection:
            arms = {
                name: definitions.resolve_merged_arms(connection, experiments[name], ids_by_user)
                for name, ids_by_user in linked_ids.items()
            }
            if not fatigue_user_digests:
                return arms, {}
            return arms, fatigue.read_ignored_counts(connection, fatigue_user_digests, clock.now())
