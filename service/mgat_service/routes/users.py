"""Users: their history, stored events, merging and deletion."""

from typing import Annotated

from fastapi import Query

from mgat.domain.fields import RequiredId
from mgat.domain.options import MAX_K
from mgat.storage import log_writer, unmerging
from mgat.storage.store import Store
from mgat_service.http.access import require_role
from mgat_service.http.errors import declare_errors
from mgat_service.http.routing import create_router
from mgat_service.lists.state import get_latest_events
from mgat_service.routes.dependencies import ServiceDep, StoreExecutorDep
from mgat_service.schemas.requests import MAX_BATCH_SIZE, MergeBody
from mgat_service.schemas.responses import Deleted, History, Merged, StoredEvents

router = create_router("users")


@router.get("/users/{user:path}/history")
@require_role("personal")
async def get_history(
    user: RequiredId, service: ServiceDep, k: Annotated[int, Query(ge=1, le=MAX_K)] = 50
) -> History:
    """The latest events that this user's lists are made from, newest first."""
    async with service.synchronizer.lock:
        await service.synchronizer.synchronize_state()
        event_count, events = get_latest_events(service.get_live_state(), user, k)
    return History.model_validate({"user": user, "total": event_count, "events": events})


@router.get("/users/{user:path}/events")
@require_role("admin")
async def get_user_events(
    user: RequiredId,
    store_executor: StoreExecutorDep,
    limit: Annotated[int, Query(ge=1, le=MAX_BATCH_SIZE)] = 1000,
    after: Annotated[
        str, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,9}$", description="A `next`.")
    ] = "0-0",
) -> StoredEvents:
    """Every stored event of the user and their merged visitors, in the order of storing."""
    return await store_executor.call_with_artifacts(_read_events, user, after, limit)


@router.post("/users/{user:path}/merge", responses=declare_errors(409))
@require_role("shop")
async def merge_visitor(
    user: RequiredId, body: MergeBody, service: ServiceDep, store_executor: StoreExecutorDep
) -> Merged:
    """Make a visitor's id another name of the user, for past and future events."""
    if (live := service.synchronizer.live) and live.experiments:
        await service.recorder.flush()  # The earlier exposure of the two ids decides the arm.
    await store_executor.call_database(log_writer.merge_visitor, user, body.visitor)
    return Merged(user=user, visitor=body.visitor)


@router.post("/users/{user:path}/unmerge")
@require_role("shop")
async def unmerge_visitor(
    user: RequiredId, body: MergeBody, store_executor: StoreExecutorDep
) -> Merged:
    """Undo a merge. Each event belongs again to the id under which it was stored."""
    await store_executor.call_database(unmerging.unmerge_visitor, user, body.visitor)
    return Merged(user=user, visitor=body.visitor)


@router.delete("/users/{user:path}")
@require_role("admin")
async def delete_user(
    user: RequiredId, service: ServiceDep, store_executor: StoreExecutorDep, wait: bool = True
) -> Deleted:
    """Forget a user. Answers change at once. The call returns when imported files are clean too;
    with `wait=false`, they are cleaned in the background."""
    user_ids = await store_executor.call_database(log_writer.delete_user, user)
    service.synchronizer.has_pending_deletion = True
    if wait:
        await store_executor.call_with_artifacts(_finish_deletion, user_ids)
    else:
        store_executor.submit_with_artifacts(_finish_deletion, user_ids)
    return Deleted(deleted=user)


# These two load Polars, which a worker seldom needs.
def _finish_deletion(store: Store, user_ids: list[str]) -> None:
    from mgat.maintenance.erasure import finish_deletion

    finish_deletion(store, user_ids)


def _read_events(store: Store, user: str, after: str, limit: int) -> StoredEvents:
    from mgat.maintenance.user_events import read_page

    seq, row = map(int, after.split("-"))
    page = read_page(store, user, (seq, row), limit)
    return StoredEvents.model_validate(
        {
            "user": page.linked_ids[0],
            "visitors": page.linked_ids[1:],
            "events": page.events,
            "next": "-".join(map(str, page.next_cursor)) if page.next_cursor else None,
        }
    )
