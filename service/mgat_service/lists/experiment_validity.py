"""Decide whether a list request counts in the experiment that runs on its placement."""

from cachetools import LRUCache

from mgat.attribution.exclusions import Reason
from mgat.domain.options import Query
from mgat.recommendation.serving.arms import Treatment, find_exclusion
from mgat.storage.version import Version
from mgat_service.lists.experiment_assigner import Assignment

_CACHE_SIZE = 1024


class ExclusionCache:
    """Memoizes `find_exclusion`, which resolves the rules of every arm."""

    def __init__(self) -> None:
        self._entries: LRUCache[object, tuple[object, Reason | None]] = LRUCache(_CACHE_SIZE)

    def get_exclusion(
        self,
        assignment: Assignment,
        current_version: Version,
        pinned_versions: dict[str, Version | None],
    ) -> Reason | None:
        """Return why `assignment` does not count in its experiment, or None. `pinned_versions` has
        each version that the arms pin, or None if it failed to load."""
        assert assignment.experiment is not None
        if any(version is None for version in pinned_versions.values()):
            return "version_unavailable"
        requested = assignment.request.query
        options = (
            requested.behavior,
            requested.model,
            requested.k,
            requested.exclude,
            requested.fields,
        )
        key = id(assignment.arm_rules), current_version.manifest.id, options
        if key not in self._entries:
            arms = zip(assignment.experiment.arms.items(), assignment.arm_rules, strict=True)
            treatments = {
                name: None
                if arm is None
                else Treatment(rules, pinned_versions.get(arm.get("version", ""), current_version))
                for (name, arm), rules in arms
            }
            query = Query(
                behavior=requested.behavior,
                model=requested.model,
                k=requested.k,
                exclude=requested.exclude,
                fields=requested.fields,
            )
            # The entry references `arm_rules`, so that no other object can reuse its id.
            self._entries[key] = assignment.arm_rules, find_exclusion(treatments, query)
        return self._entries[key][1]
