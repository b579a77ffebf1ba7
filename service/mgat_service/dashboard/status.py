"""This worker's serving status. It is read from memory, so it needs no database."""

from pydantic import BaseModel, Field

from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.live import LiveState
from mgat.recommendation.query import MULTI_BEHAVIOR_MODELS
from mgat_service.lists.cache import STATUS_DOWN
from mgat_service.lists.recommendation_service import RecommendationService

_MAX_ATTRIBUTES = 500


class Serving(BaseModel):
    version: str
    created_at: int
    target: str
    model: str
    models_by_kind: dict[str, list[str]]
    models_for_any_behavior: list[str]
    behaviors: list[str] = Field(description="Those that a list can be asked for.")
    placements: dict[str, str] = Field(description="The kind of each.")
    experiments: dict[str, str] = Field(description="The running ones, by placement.")
    attributes: list[str] = Field(description="The fields and attributes that most items have.")


class Status(BaseModel):
    serving: Serving | None
    faults: list[str]


def build_status(service: RecommendationService, *, is_writable: bool) -> Status:
    synchronizer, faults = service.synchronizer, []
    live = synchronizer.live
    if synchronizer.degraded:
        faults.append(
            "Degraded: the database is down. Lists come from the last state read, and no event or"
            " change can be stored."
        )
    elif not is_writable:
        faults.append(
            "Degraded: the database accepts no writes. Check whether its disk is full. Lists are"
            " served, but no event or change can be stored."
        )
    if service.cache.status == STATUS_DOWN:
        faults.append("Degraded: the cache is down, so every list is computed anew.")
    if synchronizer.load_error:
        fallback = f"Version {live.manifest.id}" if live else "Nothing"
        faults.append(
            "The current version cannot be loaded."
            f" {synchronizer.load_error} {fallback} serves instead."
        )
    return Status(serving=_describe_served_version(live) if live else None, faults=faults)


def _describe_served_version(live: LiveState) -> Serving:
    manifest, attribute_counts = (
        live.manifest,
        live.catalogue.attributes.counts.most_common(_MAX_ATTRIBUTES),
    )
    return Serving(
        version=manifest.id,
        created_at=manifest.created_at,
        target=manifest.target,
        model=manifest.default_model,
        models_by_kind={
            name: kind.list_models(live.snapshot.version) for name, kind in LIST_KINDS.items()
        },
        models_for_any_behavior=[name for name in manifest.models if name in MULTI_BEHAVIOR_MODELS],
        behaviors=manifest.answered,
        placements={name: placement.kind for name, placement in live.placements.items()},
        experiments={name: experiment.name for name, experiment in live.experiments.items()},
        attributes=sorted(name for name, count in attribute_counts if count),
    )
