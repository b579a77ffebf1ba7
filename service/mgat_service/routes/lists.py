"""The routes that return a list. Each GET route takes only the request: see `fast_path`."""

from fastapi import Request, Response

from mgat.domain.fields import Text
from mgat.recommendation.serving.requests import ListRequest
from mgat_service.http.access import require_role
from mgat_service.http.parameters import (
    build_openapi_parameters,
    parse_path_id,
    parse_placement_request,
    parse_query,
)
from mgat_service.http.routing import create_router
from mgat_service.middleware.admission import defer_to_large_queue, is_large
from mgat_service.routes.dependencies import get_service
from mgat_service.schemas.lists import (
    ListAnswer,
    ListOptions,
    PlacementBody,
    PlacementOptions,
    PopularOptions,
    RecommendBody,
    SimilarOptions,
    TogetherOptions,
)

router = create_router("lists", responses={200: {"model": ListAnswer}})


@router.get("/recommend/{user:path}", openapi_extra=build_openapi_parameters(ListOptions, "user"))
@require_role("shop")
async def recommend(request: Request) -> Response:
    """A user's list. An unknown user gets the best sellers."""
    list_request = ListRequest(parse_query(request, ListOptions), parse_path_id(request, "user"))
    return await _serve_list(request, list_request)


@router.get(
    "/lists/{placement}", openapi_extra=build_openapi_parameters(PlacementOptions, "placement")
)
@require_role("shop")
async def get_list(request: Request) -> Response:
    """A placement's list, under its rules."""
    return await _serve_list(
        request, parse_placement_request(request, parse_path_id(request, "placement"))
    )


@router.post("/recommend")
@require_role("shop")
async def recommend_for_visit(body: RecommendBody, request: Request) -> Response:
    """A list for a user, a session or both; with `candidates`, those items in order."""
    return await _serve_list(
        request, ListRequest(body.to_query(), body.user, session_events=body.session)
    )


@router.post("/lists/{placement}")
@require_role("shop")
async def list_for_visit(placement: Text, body: PlacementBody, request: Request) -> Response:
    """A placement's list, with a session's events or a further filter."""
    list_request = ListRequest(body.to_query(), body.user, body.item, body.session, placement)
    return await _serve_list(request, list_request)


@router.get("/popular", openapi_extra=build_openapi_parameters(PopularOptions))
@require_role("shop")
async def popular(request: Request) -> Response:
    """The items on which most users had the behaviour."""
    return await _serve_list(request, ListRequest(parse_query(request, PopularOptions)))


@router.get(
    "/items/{item:path}/similar", openapi_extra=build_openapi_parameters(SimilarOptions, "item")
)
@require_role("shop")
async def similar(request: Request) -> Response:
    """The items most like this one."""
    list_request = ListRequest(
        parse_query(request, SimilarOptions), items=(parse_path_id(request, "item"),)
    )
    return await _serve_list(request, list_request)


@router.get(
    "/items/{item:path}/bought-together",
    openapi_extra=build_openapi_parameters(TogetherOptions, "item"),
)
@require_role("shop")
async def bought_together(request: Request) -> Response:
    """What is bought with this item."""
    list_request = ListRequest(
        parse_query(request, TogetherOptions), items=(parse_path_id(request, "item"),)
    )
    return await _serve_list(request, list_request)


async def _serve_list(request: Request, list_request: ListRequest) -> Response:
    service = get_service(request)
    live = service.synchronizer.live
    if is_large(list_request, live.placements.get(list_request.placement or "") if live else None):
        defer_to_large_queue(request)
    return await service.serve_list(list_request)
