"""The route class, which adds a role, a short operation id, declared errors and strict input
validation."""

import json
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from mgat_service.http.access import Role
from mgat_service.http.errors import declare_errors
from mgat_service.http.parameters import reject_unknown_parameters

MAX_KEYS = 1000
MAX_ARRAYS = 200_000


class Route(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        self.role: Role = getattr(endpoint, "role", "admin")
        options["operation_id"] = endpoint.__name__
        security: list[dict[str, list[str]]] = [] if self.role == "public" else [{"key": []}]
        access_metadata = {"x-role": self.role, "security": security}
        options["openapi_extra"] = access_metadata | (options.get("openapi_extra") or {})
        if self.role != "public":
            options["responses"] = declare_errors(401, 403, 422, 503) | options["responses"]
        if options["methods"] != ["GET"]:
            options["responses"] |= declare_errors(408, 413)
        if "{" in path:
            options["responses"] |= declare_errors(404)
        options["responses"][400] = {"description": "Not HTTP, or a URL of over 64 kB. Plain text."}
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        path_parameters = self.param_convertors
        allowed_names = [
            parameter.alias
            for parameter in get_flat_params(self.dependant)
            if parameter.name not in path_parameters
        ]

        async def handle_strictly(request: Request) -> Response:
            if self.role != "public":
                reject_unknown_parameters(request.query_params, allowed_names)
            return await handler(_BoundedRequest(request.scope, request.receive))

        return handle_strictly


def create_router(tag: str, **options: Any) -> APIRouter:
    return APIRouter(tags=[tag], route_class=Route, **options)


def find_route(routes: Iterable[BaseRoute], scope: Scope) -> BaseRoute | None:
    """Return the route that the router will match for `scope`, or None."""
    for route in routes:
        if isinstance(route, Route):  # The same test as `matches`, at a tenth of its cost.
            if route.path_regex.match(scope["path"]) and scope["method"] in (route.methods or ()):
                return route
        elif route.matches(scope)[0] is Match.FULL:
            return route
    return None


def get_role(route: BaseRoute | None) -> Role:
    """Return the role that `route` requires. An unknown route requires `shop`, so that callers with
    the API key get a 404."""
    return "shop" if route is None else getattr(route, "role", "admin")


class _BoundedRequest(Request):
    """Limits keys and arrays in a JSON body: Pydantic creates an error for each unknown key, and
    arrays are expensive to parse."""

    async def json(self) -> Any:
        body = await self.body()
        if body.count(b"[") > MAX_ARRAYS:
            raise HTTPException(413, f"The body has over {MAX_ARRAYS:,} arrays. Send less at once.")
        return json.loads(body, object_hook=_check_key_count)


def _check_key_count(fields: dict[str, Any]) -> dict[str, Any]:
    if len(fields) > MAX_KEYS:
        message = f"An object has {len(fields):,} keys. Allowed: up to {MAX_KEYS:,}."
        raise HTTPException(422, [{"loc": ["body"], "msg": message, "type": "too_long"}])
    return fields
