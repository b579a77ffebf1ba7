"""Live events."""

from mgat_service.http.access import require_role
from mgat_service.http.routing import create_router
from mgat_service.routes.dependencies import StoreExecutorDep
from mgat_service.schemas.requests import (
    EventBatch,
    resolve_event_timestamps,
    skip_placeholder_entries,
)
from mgat_service.schemas.responses import EventReceipt

router = create_router("events")


@router.post("/events")
@require_role("shop")
async def post_events(events: EventBatch, store_executor: StoreExecutorDep) -> EventReceipt:
    """Store all of the events or none, except those with a placeholder such as `undefined` for
    `user_id` or `item_id`. They count from each user's very next list."""
    events, skipped = skip_placeholder_entries(events, "user_id", "item_id")
    rows = [
        event.to_event(time)
        for event, time in zip(events, resolve_event_timestamps(events), strict=True)
    ]
    accepted_count = await store_executor.append_events(rows) if rows else 0
    settings = store_executor.store.settings
    undeclared_behaviors = {row.behavior for row in rows}.difference(
        settings.positive_behaviors, settings.negative
    )
    return EventReceipt(
        accepted=accepted_count,
        duplicates=len(rows) - accepted_count,
        undeclared_behaviors=sorted(undeclared_behaviors),
        skipped=skipped,
    )
