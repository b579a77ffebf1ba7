"""Routes for placements: their rules, previews of changes, and explanations of items."""

from functools import partial
from typing import Annotated, Any

from fastapi import Query as InQuery
from fastapi import Request

from mgat.domain.fields import Text
from mgat.domain.options import MAX_ITEMS, MAX_K, Query
from mgat.domain.rules import Name, Placement
from mgat.recommendation.serving.explain import Explanation, explain_in_slices
from mgat.recommendation.serving.preview import Cost, Preview
from mgat.recommendation.serving.requests import ListRequest, validate_placement
from mgat.storage import placements
from mgat_service.http.access import require_role
from mgat_service.http.errors import declare_errors
from mgat_service.http.routing import create_router
from mgat_service.middleware.admission import defer_to_large_queue
from mgat_service.routes.dependencies import ServiceDep, StoreExecutorDep
from mgat_service.schemas.responses import Deleted

router = create_router("placements")


@router.get("/placements", responses={200: {"model": dict[str, Placement]}})
async def list_placements(store_executor: StoreExecutorDep) -> dict[str, Any]:
    """By name, the built-in ones too."""
    return {
        name: placement.to_json_dict()
        for name, placement in (
            await store_executor.call_database(placements.read_placements)
        ).items()
    }


@router.get("/placements/{name}", responses={200: {"model": Placement}})
async def get_placement(name: Name, store_executor: StoreExecutorDep) -> dict[str, Any]:
    return placements.get_placement(
        await store_executor.call_database(placements.read_placements), name
    ).to_json_dict()


@router.put("/placements/{name}", responses={200: {"model": Placement}} | declare_errors(409))
async def put_placement(
    name: Name, placement: Placement, service: ServiceDep, store_executor: StoreExecutorDep
) -> dict[str, Any]:
    """Store a placement whole. The next list on every worker follows it."""
    live = service.synchronizer.live
    validate_placement(placement, live.snapshot.version if live else None)
    await store_executor.call_database(placements.write_changes, {name: placement})
    return placement.to_json_dict()


@router.delete("/placements/{name}")
async def delete_placement(name: Name, store_executor: StoreExecutorDep) -> Deleted:
    """A built-in placement goes back to having no rules."""
    placements.get_placement(await store_executor.call_database(placements.read_placements), name)
    await store_executor.call_database(placements.write_changes, {name: None})
    return Deleted(deleted=name)


@router.post("/placements/{name}/preview")
async def preview_placement(name: Name, placement: Placement, service: ServiceDep) -> Cost:
    """What would change if this were put, and what it would cost in hits. Stores nothing."""
    preview = await service.run_on_state(lambda live: Preview(live, name, placement))
    while await service.run_on_state(lambda _: preview.run_step()):
        pass
    return await service.run_on_state(lambda _: preview.compute_cost())


@router.get("/explain", responses=declare_errors(404))
@require_role("shop")
async def explain_item(
    http_request: Request,
    candidate: Text,
    service: ServiceDep,
    placement: Text = "for-you",
    user: Annotated[str, InQuery(max_length=256)] = "",
    item: Annotated[list[Text] | None, InQuery(max_length=MAX_ITEMS)] = None,
    k: Annotated[int | None, InQuery(ge=1, le=MAX_K)] = None,
) -> Explanation:
    """Why `candidate` is or is not in a placement's list."""
    defer_to_large_queue(http_request)
    request = ListRequest(Query(k=k or 0), user or None, tuple(item or ()), placement=placement)
    return await service.run_in_slices(request, partial(explain_in_slices, candidate=candidate))
