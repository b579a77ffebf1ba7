"""Routes that only the dashboard uses. They change with its screens."""

from dataclasses import replace
from functools import partial

from mgat.domain.fields import Text
from mgat.recommendation.serving.requests import validate_placement
from mgat.storage import activity, title_search
from mgat_service.dashboard import search, storefront
from mgat_service.dashboard.overview import Overview, read_overview
from mgat_service.dashboard.status import Status, build_status
from mgat_service.http.access import require_role
from mgat_service.http.errors import declare_errors
from mgat_service.http.routing import create_router
from mgat_service.routes.dependencies import ServiceDep, StoreExecutorDep, WriteHealthDep
from mgat_service.schemas.responses import Liveness

router = create_router("dashboard", prefix="/dashboard")


@router.get("/key")
@require_role("personal")
async def check_key() -> Liveness:
    """Answers only to one of the keys."""
    return Liveness()


@router.get("/status")
@require_role("shop")
async def get_status(service: ServiceDep, write_health: WriteHealthDep) -> Status:
    """The version that this worker really serves, and its faults. Needs no database."""
    return build_status(service, is_writable=write_health.is_writable)


@router.get("/overview")
@require_role("shop")
async def get_overview(store_executor: StoreExecutorDep) -> Overview:
    """Events arriving, the hold of a rollback, and what needs attention."""
    return await store_executor.call_database(read_overview)


@router.get("/users")
@require_role("personal")
async def get_recent_users(
    service: ServiceDep, store_executor: StoreExecutorDep
) -> list[search.RecentUser]:
    posted_user_ids: list[str] = []
    if not service.synchronizer.degraded:
        posted_user_ids = await store_executor.call_database(
            activity.read_recent_user_ids, search.RECENT_USER_COUNT
        )
    return await service.run_on_state(lambda live: search.find_recent_users(live, posted_user_ids))


@router.get("/items")
@require_role("shop")
async def search_items(
    title: Text, store_executor: StoreExecutorDep, after: Text | None = None
) -> title_search.Matches:
    """Searches the next 10,000 items of the catalogue for every word of `title`."""
    return await store_executor.call_database(title_search.search_titles, title, after or "")


@router.post("/storefront", responses=declare_errors(404))
@require_role("personal")
async def preview_storefront(
    body: storefront.StorefrontBody, service: ServiceDep
) -> storefront.Storefront:
    """A placement's list with the user's history. It does not count as served."""
    if body.rules:
        validate_placement(body.rules, service.get_live_state().snapshot.version)
        request = replace(body.request, rules=body.rules)
        return await service.run_on_state(lambda live: storefront.build_storefront(live, request))
    preview = await service.run_for_request(body.request, storefront.build_storefront)
    preview.arm = storefront.describe_arm(await service.get_assignment(body.request))
    return preview


@router.post("/explain", responses=declare_errors(404))
@require_role("personal")
async def explain_storefront(body: storefront.WhyBody, service: ServiceDep) -> storefront.Why:
    """As /explain, under the storefront's behaviour and model, and with titles."""
    return await service.run_for_request(
        body.request, partial(storefront.build_candidate_explanation, candidate=body.candidate)
    )
