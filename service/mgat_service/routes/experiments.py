"""Routes for attribution statistics and experiments."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from mgat.attribution import personal_data, totals
from mgat.domain.fields import RequiredId
from mgat.domain.rules import Name, Placement
from mgat.experiments import definitions, results
from mgat.experiments.results import Result
from mgat.recommendation.serving.arms import Treatment, validate_treatments
from mgat.storage import placements, registry
from mgat.storage.experiments import Design
from mgat.storage.log_writer import read_linked_ids
from mgat.storage.store import Store
from mgat.storage.version import Version
from mgat_service.http.access import require_role
from mgat_service.http.errors import UnavailableError, declare_errors
from mgat_service.http.routing import create_router
from mgat_service.routes.dependencies import (
    AttributionWorkerDep,
    ServiceDep,
    StoreExecutorDep,
    WriteHealthDep,
)
from mgat_service.schemas.requests import MAX_BATCH_SIZE, StrictModel
from mgat_service.schemas.responses import Deleted

router = create_router("experiments")
MAX_DAYS = 36_500
_STOP_TIMEOUT_SECONDS = 60.0


class StopBody(StrictModel):
    winner: Name | None = Field(None, description="The arm to make the placement.")


class ServedList(BaseModel):
    list_id: str
    placement: str
    timestamp: str
    items: list[str]


class ServedLists(BaseModel):
    user: str
    arms: dict[str, str] = Field(description="By experiment.")
    lists: list[ServedList]
    next: str | None = Field(description="The `after` of the next page, if there is one.")


@router.get("/stats", responses=declare_errors(404))
@require_role("shop")
async def get_stats(
    service: ServiceDep,
    write_health: WriteHealthDep,
    attribution_worker: AttributionWorkerDep,
    store_executor: StoreExecutorDep,
    placement: Annotated[str, Query(pattern=r"^[A-Za-z0-9_.-]{0,64}$")] = "",
    days: Annotated[int | None, Query(ge=1, le=MAX_DAYS)] = None,
) -> totals.Stats:
    """Lists, and the clicks, orders and revenue credited to them. By default, of every placement
    and every day."""
    is_caught_up = await attribution_worker.process_backlog()
    stats = await store_executor.call_database(totals.read_stats, placement, days)
    if placement and not stats.days:
        placements.get_placement(
            await store_executor.call_database(placements.read_placements), placement
        )
    unlogged = service.recorder.count_unlogged(placement, days)
    return stats.model_copy(
        update={
            # While writes fail, other workers may hold lists even if this one holds none.
            "caught_up": is_caught_up and write_health.is_writable,
            "pending_lists": unlogged.pending,
            "dropped_lists": stats.dropped_lists + unlogged.dropped,
        }
    )


@router.get("/experiments")
@require_role("shop")
async def list_experiments(
    attribution_worker: AttributionWorkerDep, store_executor: StoreExecutorDep
) -> list[Result]:
    """The newest first."""
    await attribution_worker.refresh_results(None)
    return await store_executor.call_database(results.read_results)


@router.get("/experiments/{name}")
@require_role("shop")
async def get_experiment(
    name: Name, attribution_worker: AttributionWorkerDep, store_executor: StoreExecutorDep
) -> Result:
    """Each arm's users and orders, its lift over the first arm, and what can be concluded."""
    await attribution_worker.refresh_results(name)
    return (await store_executor.call_database(results.read_results, name))[0]


@router.put("/experiments/{name}", responses=declare_errors(409))
async def start_experiment(
    name: Name, design: Design, service: ServiceDep, store_executor: StoreExecutorDep
) -> Result:
    """An arm is a set of changes to the placement, or null for a holdout."""
    live = service.synchronizer.live
    await store_executor.call_with_artifacts(
        _validate_and_start_experiment, name, design, live.snapshot.version if live else None
    )
    return (await store_executor.call_database(results.read_results, name))[0]


@router.post("/experiments/{name}/stop", responses=declare_errors(409))
async def stop_experiment(
    name: Name,
    attribution_worker: AttributionWorkerDep,
    store_executor: StoreExecutorDep,
    body: StopBody | None = None,
) -> Result:
    """Keep the result as it is now, and perhaps make one arm the placement."""
    if not await attribution_worker.process_backlog(_STOP_TIMEOUT_SECONDS):
        raise UnavailableError("Stored orders are still to be counted. Try again.")
    await store_executor.call_with_artifacts(
        results.stop_experiment, name, body.winner if body else None
    )
    return (await store_executor.call_database(results.read_results, name))[0]


@router.delete("/experiments/{name}")
async def delete_experiment(name: Name, store_executor: StoreExecutorDep) -> Deleted:
    """With its result. A running one ends."""
    await store_executor.call_database(definitions.delete_experiment, name)
    return Deleted(deleted=name)


@router.get("/users/{user:path}/lists", tags=["users"])
async def get_user_lists(
    user: RequiredId,
    service: ServiceDep,
    store_executor: StoreExecutorDep,
    limit: Annotated[int, Query(ge=1, le=MAX_BATCH_SIZE)] = 1000,
    after: Annotated[str, Query(pattern=r"^[0-9a-f-]{0,64}$", description="A `next`.")] = "",
) -> ServedLists:
    """What the user and their merged visitors were served, oldest first, and their arms."""
    await service.recorder.flush()
    return await store_executor.call_database(_read_lists, user, after, limit)


def _validate_and_start_experiment(
    store: Store, name: str, design: Design, current_version: Version | None
) -> None:
    def validate_arms(placement: Placement) -> None:
        treatments: dict[str, Treatment | None] = dict.fromkeys(design.arms)
        for arm, rules, version_id in definitions.iter_validated_arms(design, placement):
            version = (
                current_version
                if version_id is None
                else registry.load_usable_version(store, version_id)
            )
            treatments[arm] = Treatment(rules, version)
        validate_treatments(treatments)

    definitions.start_experiment(store, name, design, validate_arms)


def _read_lists(store: Store, user: str, after: str, limit: int) -> ServedLists:
    with store.engine.connect() as connection:
        user_ids = read_linked_ids(connection, user)
        lists = personal_data.read_lists(connection, user_ids, after, limit + 1)
        arms = personal_data.read_arms(connection, user_ids)
    next_cursor = lists[limit - 1]["list_id"] if len(lists) > limit else None
    return ServedLists(user=user_ids[0], arms=arms, lists=lists[:limit], next=next_cursor)
