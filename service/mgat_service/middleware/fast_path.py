"""Direct dispatch of the list routes. FastAPI's parsing takes as long as a cached response."""

from fastapi import APIRouter, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from mgat_service.http.errors import EXPECTED_ERRORS, handle_error


class FastPathMiddleware:
    """The innermost middleware, so that all others see these routes too. The router's GET routes
    must take the request and return a response."""

    def __init__(self, app: ASGIApp, router: APIRouter) -> None:
        self._app = app
        self._route_ids = {id(route) for route in router.routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if id(scope.get("route")) not in self._route_ids or scope["method"] != "GET":
            await self._app(scope, receive, send)
            return
        route = scope["route"]
        scope["path_params"] = route.path_regex.match(scope["path"]).groupdict()
        request = Request(scope)
        try:
            response = await route.endpoint(request)
        except EXPECTED_ERRORS as error:
            response = await handle_error(request, error)
        await response(scope, receive, send)
