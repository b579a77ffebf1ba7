"""Serving of list requests: synchronize with the log, query the cache, compute the misses.

Cache lookups and misses are batched separately, so a hit does not wait for a miss. A large request
that misses is computed alone, in slices.
"""

import asyncio
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import faiss
import orjson
from fastapi import Response

from mgat.errors import MgatError
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.live import LiveState
from mgat.recommendation.serving.cache_keys import CacheKeyBuilder, validate_cache_entry
from mgat.recommendation.serving.requests import ListRequest, Plan, build_plan
from mgat.recommendation.slices import Slices, run_next_slice
from mgat.storage.registry import NO_VERSION_MESSAGE
from mgat_service.batching import Batcher
from mgat_service.http import metrics
from mgat_service.http.errors import UnavailableError
from mgat_service.lists.cache import Cache
from mgat_service.lists.compute import (
    FALLBACK,
    PERSONAL,
    ComputedList,
    compute_lists,
    compute_lists_in_slices,
)
from mgat_service.lists.experiment_assigner import Assignment, ExperimentAssigner
from mgat_service.lists.experiment_validity import ExclusionCache
from mgat_service.lists.list_recorder import ListRecorder
from mgat_service.lists.pacing import current_pacer, pause_between_slices
from mgat_service.lists.pinned_versions import PinnedVersions
from mgat_service.lists.state_synchronizer import StateSynchronizer

MAX_BATCH_SIZE = 64


class _CacheMiss(NamedTuple):
    assignment: Assignment
    plan: Plan
    key: bytes
    live: LiveState
    change_count: int
    """The synchronizer's `change_count` when `key` was built."""
    degraded: bool


class RecommendationService:
    """Serves lists from the live state of one version."""

    def __init__(
        self,
        synchronizer: StateSynchronizer,
        cache: Cache,
        recorder: ListRecorder,
        ranking_executor: ThreadPoolExecutor | None = None,
    ) -> None:
        self.synchronizer, self.cache, self.recorder = synchronizer, cache, recorder
        self._lookup_batcher = Batcher(self._look_up_batch, MAX_BATCH_SIZE)
        self._miss_batcher = Batcher(
            self._compute_misses, MAX_BATCH_SIZE, upstream_batcher=self._lookup_batcher
        )
        # One thread, since a worker uses one core. Add workers to use more cores.
        self._ranking_executor = ranking_executor or ThreadPoolExecutor(
            1, initializer=faiss.omp_set_num_threads, initargs=(1,)
        )
        self._assigner, self._exclusion_cache = ExperimentAssigner(synchronizer), ExclusionCache()
        self.pinned_versions = PinnedVersions(
            synchronizer,
            lambda pinned_synchronizer: RecommendationService(
                pinned_synchronizer, cache, recorder, self._ranking_executor
            ),
        )

    async def serve_list(self, request: ListRequest | Assignment) -> Response:
        await pause_between_slices()
        result = await self._lookup_batcher.submit(request)
        if isinstance(result, Assignment):
            for version_id in _list_other_versions(result, self.get_live_state()):
                await self.pinned_versions.load_server(version_id)
            self._set_exclusion(result, self.get_live_state())
            return await (await self._get_assigned_service(result)).serve_list(result)
        if isinstance(result, Response):
            return result
        if current_pacer.get() is None:
            return await self._miss_batcher.submit(result)
        await pause_between_slices()
        return await self._compute_large_miss(result)

    def get_live_state(self) -> LiveState:
        if self.synchronizer.live is None:
            raise UnavailableError(self.synchronizer.load_error or NO_VERSION_MESSAGE)
        return self.synchronizer.live

    async def run_on_state[Result](self, function: Callable[[LiveState], Result]) -> Result:
        """Synchronize the live state and call `function` on it in the ranking thread, between two
        batches of lists. List requests wait meanwhile."""
        async with self.synchronizer.lock:
            await self.synchronizer.synchronize_state()
            async with self.synchronizer.ranking_lock:
                return await self._run_on_ranking_thread(function, self.get_live_state())

    async def get_assignment(self, request: ListRequest) -> Assignment:
        """Return the assignment of `request`, without recording an exposure."""
        async with self.synchronizer.lock:
            await self.synchronizer.synchronize_state()
            return (await self._assigner.assign_requests(self.get_live_state(), [request]))[0]

    async def run_for_request[Result](
        self, request: ListRequest, function: Callable[[LiveState, ListRequest], Result]
    ) -> Result:
        """Call `function` with the version, rules and fatigue counts assigned to `request`."""
        assignment = await self.get_assignment(request)
        return await (await self._get_assigned_service(assignment)).run_on_state(
            lambda live: function(live, assignment.request)
        )

    async def run_in_slices[Result](
        self, request: ListRequest, function: Callable[[LiveState, ListRequest], Slices[Result]]
    ) -> Result:
        """Like `run_for_request`, but release the locks between slices."""
        assignment = await self.get_assignment(request)
        service = await self._get_assigned_service(assignment)
        async with service.synchronizer.lock:
            await service.synchronizer.synchronize_state()
        return await service._run_slices(function(service.get_live_state(), assignment.request))

    async def _run_slices[Result](self, slices: Slices[Result]) -> Result:
        async def run_slice() -> tuple[Result] | None:
            async with self.synchronizer.ranking_lock:
                return await asyncio.wrap_future(
                    self._ranking_executor.submit(run_next_slice, slices)
                )

        # Shielded, since a timeout must not release the lock while the thread reads the state.
        while (outcome := await asyncio.shield(run_slice())) is None:
            await pause_between_slices()
        return outcome[0]

    async def _get_assigned_service(self, assignment: Assignment) -> RecommendationService:
        if assignment.version in (None, self.get_live_state().manifest.id):
            return self
        return await self.pinned_versions.load_server(str(assignment.version)) or self

    def _set_exclusion(self, assignment: Assignment, live: LiveState) -> None:
        if assignment.experiment:
            pinned = {
                version_id: self.pinned_versions.get_version(version_id)
                for version_id in _list_other_versions(assignment, live)
            }
            assignment.exclusion = self._exclusion_cache.get_exclusion(
                assignment, live.snapshot.version, pinned
            )

    async def _run_on_ranking_thread[Result](
        self, function: Callable[[LiveState], Result], live: LiveState
    ) -> Result:
        return await asyncio.get_running_loop().run_in_executor(
            self._ranking_executor, function, live
        )

    async def _look_up_batch(
        self, jobs: list[ListRequest | Assignment]
    ) -> list[Response | _CacheMiss | Assignment | Exception]:
        """Return a response, cache miss or error for each of `jobs`.

        Return the assignment instead if its arm pins another version, or if a version of its
        experiment is still loading: if that load fails, the requests of all arms are excluded.
        """
        results: dict[int, Response | _CacheMiss | Assignment | Exception] = {}
        async with self.synchronizer.lock:
            await self.synchronizer.synchronize_state()
            live, degraded, lookups, bodies = (
                self.get_live_state(),
                self.synchronizer.degraded,
                {},
                [],
            )
            assignments, key_builder = (
                await self._assigner.assign_requests(live, jobs),
                CacheKeyBuilder(live),
            )
            for index, (assignment, job) in enumerate(zip(assignments, jobs, strict=True)):
                if assignment is not job and assignment.experiment:
                    versions = _list_other_versions(assignment, live)
                    if assignment.version in versions or any(
                        map(self.pinned_versions.is_pending, versions)
                    ):
                        results[index] = assignment
                        continue
                    self._set_exclusion(assignment, live)
                try:
                    plan = build_plan(live, assignment.request)
                except MgatError as error:
                    results[index] = error
                    continue
                if assignment.is_holdout:
                    bodies.append(_serialize_holdout(live))
                    results[index] = self._build_response(
                        assignment, live.seq, bodies[-1], degraded, is_hit=False
                    )
                else:
                    lookups[index] = plan, key_builder.build_key(plan)
            holdout_count, change_count = len(bodies), self.synchronizer.change_count
            cache_entries = (
                await self.cache.get([key for _, key in lookups.values()]) if lookups else []
            )
            for (index, (plan, key)), entry in zip(lookups.items(), cache_entries, strict=True):
                if entry and (body := validate_cache_entry(live.catalogue, entry)):
                    bodies.append(body)
                    results[index] = self._build_response(
                        assignments[index], live.seq, body, degraded, is_hit=True
                    )
                else:
                    results[index] = _CacheMiss(
                        assignments[index], plan, key, live, change_count, degraded
                    )
        self._record_metrics(bodies, len(bodies) - holdout_count)
        return [results[index] for index in range(len(jobs))]

    async def _compute_misses(self, misses: list[_CacheMiss]) -> list[Response | Exception]:
        """Compute each of `misses` on the live state in which it was looked up."""
        responses: list[Response | Exception] = []
        async with self.synchronizer.ranking_lock:
            for live, group in itertools.groupby(misses, lambda miss: miss.live):
                responses += await self._compute_misses_on_state(live, list(group))
        return responses

    async def _compute_misses_on_state(
        self, live: LiveState, misses: list[_CacheMiss]
    ) -> list[Response | Exception]:
        # The state may have changed since a key was built. Trend updates are not counted.
        build_key, change_count = CacheKeyBuilder(live).build_key, self.synchronizer.change_count
        keys = [
            miss.key
            if miss.change_count == change_count
            and not LIST_KINDS[miss.plan.query.kind].uses_trends
            else build_key(miss.plan)
            for miss in misses
        ]
        plans = {key: miss.plan for key, miss in zip(keys, misses, strict=True)}
        trends_fingerprint = live.trends.fingerprint
        results = await self._run_on_ranking_thread(
            lambda _: compute_lists(live, list(plans.values())), live
        )
        result_by_key = dict(zip(plans, results, strict=True))
        if live.trends.fingerprint == trends_fingerprint:
            self.cache.put(
                {
                    key: result.validator + result.body
                    for key, result in result_by_key.items()
                    if isinstance(result, ComputedList) and not plans[key].session_events
                }
            )
        miss_results = [result_by_key[key] for key in keys]
        self._record_metrics(
            [result.body for result in miss_results if isinstance(result, ComputedList)], 0
        )
        return [
            self._build_response(
                miss.assignment, live.seq, result.body, miss.degraded, is_hit=False
            )
            if isinstance(result, ComputedList)
            else result
            for miss, result in zip(misses, miss_results, strict=True)
        ]

    async def _compute_large_miss(self, miss: _CacheMiss) -> Response:
        """Compute `miss` in slices. Cache the list only if the state did not change between
        them."""
        live, plan = miss.live, miss.plan
        seq, is_importing, trends_fingerprint = (
            live.seq,
            bool(live.imports),
            live.trends.fingerprint,
        )
        [result] = await self._run_slices(compute_lists_in_slices(live, [plan]))
        if isinstance(result, MgatError):
            raise result
        is_unchanged = (live.seq, live.trends.fingerprint) == (
            seq,
            trends_fingerprint,
        ) and not is_importing
        if (
            is_unchanged
            and not plan.session_events
            and CacheKeyBuilder(live).build_key(plan) == miss.key
        ):
            self.cache.put({miss.key: result.validator + result.body})
        self._record_metrics([result.body], 0)
        return self._build_response(miss.assignment, seq, result.body, miss.degraded, is_hit=False)

    def _record_metrics(self, bodies: list[bytes], hit_count: int) -> None:
        metrics.count_responses(
            len(bodies), hit_count, sum(body.startswith(FALLBACK) for body in bodies)
        )

    def _build_response(
        self, assignment: Assignment, seq: int, body: bytes, degraded: bool, *, is_hit: bool
    ) -> Response:
        """Add the per-request fields and headers, which are not cached, to `body`."""
        request = assignment.request
        metadata: dict[str, object] = {"user": request.user}
        if request.placement is not None:
            metadata |= {
                "placement": request.placement,
                "list_id": self.recorder.record_list(assignment, seq, body),
            }
            if assignment.exclusion:
                metadata["excluded"] = assignment.exclusion
            elif assignment.experiment:
                metadata["arm"] = list(assignment.experiment.arms)[assignment.arm]
        elif request.items:
            metadata = {"item": request.items[0]}
        if degraded:
            metadata["degraded"] = True
        response = Response(
            orjson.dumps(metadata)[:-1] + b"," + body[1:], media_type="application/json"
        )
        response.raw_headers.append((b"x-cache", b"hit" if is_hit else b"miss"))
        if degraded:
            response.raw_headers.append((b"x-degraded", b"database"))
        return response


def _list_other_versions(assignment: Assignment, live: LiveState) -> set[str]:
    """Return the ids that the assignment's experiment pins, except the version of `live`."""
    return (
        assignment.experiment.pinned_versions - {live.manifest.id}
        if assignment.experiment
        else set()
    )


def _serialize_holdout(live: LiveState) -> bytes:
    manifest = live.manifest
    payload = {"behavior": manifest.target, "model": "holdout", "version": manifest.id, "items": []}
    return PERSONAL + orjson.dumps(payload)[1:]
