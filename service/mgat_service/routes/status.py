"""Health, metrics and the dashboard."""

from typing import Literal

from fastapi import Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from mgat import clock
from mgat_service.dashboard import pages
from mgat_service.http import metrics
from mgat_service.http.access import require_role
from mgat_service.http.routing import create_router
from mgat_service.lists.cache import STATUS_DOWN
from mgat_service.lists.state import get_search_device
from mgat_service.routes.dependencies import ServiceDep, WriteHealthDep
from mgat_service.schemas.responses import Liveness, Readiness

router = create_router("status")


@router.get("/health/live")
@require_role("public")
async def liveness() -> Liveness:
    return Liveness()


@router.get("/health/ready", responses={503: {"model": Readiness}})
@require_role("public")
async def readiness(
    service: ServiceDep, write_health: WriteHealthDep, response: Response
) -> Readiness:
    """200 if lists can be served, and 503 if not. `degraded` says that something is missing.

    Workers share the database, so a 503 for its faults would remove them all from a load balancer.
    """
    synchronizer, cache = service.synchronizer, service.cache
    await cache.get([b"ready"])
    live, is_writable = (
        synchronizer.live,
        write_health.is_writable and not service.recorder.is_failing,
    )
    status: Literal["ready", "degraded", "no version"] = "ready"
    if live is None:
        status, response.status_code = "no version", 503
    elif (
        synchronizer.degraded
        or not is_writable
        or synchronizer.load_error
        or cache.status == STATUS_DOWN
    ):
        status = "degraded"
    return Readiness(
        status=status,
        version=live.manifest.id if live else None,
        current_version_loaded=live is not None and not synchronizer.load_error,
        database="down" if synchronizer.degraded else "up" if is_writable else "read-only",
        cache=cache.status,
        search=get_search_device(live) if live else None,
    )


@router.get("/metrics", response_class=PlainTextResponse)
@require_role("shop")
async def get_metrics(service: ServiceDep, write_health: WriteHealthDep) -> Response:
    synchronizer = service.synchronizer
    gauges = {
        "mgat_database_up": ("Whether the last read succeeded.", float(not synchronizer.degraded)),
        "mgat_database_writable": (
            "Whether writes succeed.",
            float(
                write_health.is_writable
                and not service.recorder.is_failing
                and not synchronizer.degraded
            ),
        ),
        "mgat_pending_lists": (
            "Served lists not yet logged.",
            service.recorder.count_unlogged().pending,
        ),
        "mgat_cache_up": (
            "Whether the last use succeeded.",
            float(service.cache.status != STATUS_DOWN),
        ),
    }
    if synchronizer.live:
        age_seconds = (clock.now() - synchronizer.live.manifest.created_at) / 1000
        gauges["mgat_model_age_seconds"] = (
            "Since the served version's events were read.",
            age_seconds,
        )
        gauges["mgat_live_events"] = ("Held since that version.", synchronizer.live.event_count)
        unknown_count = len(synchronizer.live.unknown_items)
        gauges["mgat_unknown_items"] = ("Item ids that only live events name.", unknown_count)
    return Response(metrics.render_metrics(gauges), media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
@require_role("public")
async def dashboard() -> HTMLResponse:
    """The page holds no data. Its script fetches that with the user's key."""
    return HTMLResponse(pages.render_dashboard_page(), headers={"x-frame-options": "DENY"})
