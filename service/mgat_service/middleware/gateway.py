"""The outermost middleware: request id, access control, body limits, metrics and access log."""

import itertools
import logging
import re
import secrets
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import orjson
from fastapi import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mgat.settings import Settings
from mgat_service.http import metrics
from mgat_service.http.access import AccessPolicy
from mgat_service.http.errors import build_error_response
from mgat_service.http.routing import find_route, get_role
from mgat_service.middleware.uploads import UploadLimiter

logger = logging.getLogger(__name__)
_REQUEST_ID_PATTERN = re.compile(rb"[\w.:-]{1,64}")
_DEFAULT_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_STATUS_CLIENT_CLOSED_REQUEST = 499


class GatewayMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, routes: Sequence[BaseRoute]) -> None:
        self._app, self._settings, self._routes = app, settings, routes
        self._access_policy, self._upload_limiter = AccessPolicy(settings), UploadLimiter()
        self._id_pattern = f"{secrets.token_hex(4)}-%x".encode()
        self._id_counter = itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started_at, status = time.perf_counter(), 0
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = self._id_pattern % next(self._id_counter)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", request_id),
                    *_DEFAULT_HEADERS,
                ]
            await send(message)

        route = scope["route"] = find_route(self._routes, scope)
        try:
            if denial := self._access_policy.check_access(get_role(route), scope, headers):
                raise HTTPException(*denial)
            if b"content-length" in headers or b"transfer-encoding" in headers:
                async with self._upload_limiter.buffer_body(scope, receive) as replay:
                    await self._app(scope, replay, send_with_headers)
            else:
                await self._app(scope, receive, send_with_headers)
        except HTTPException as error:
            await build_error_response(error.status_code, error.detail)(
                scope, receive, send_with_headers
            )
        except ClientDisconnect:
            status = _STATUS_CLIENT_CLOSED_REQUEST
        except Exception:
            fields = {"request_id": request_id.decode()}
            logger.exception("Request failed", extra={"fields": fields})
            if not status:
                response = build_error_response(500, "An error in mgat. Its log has more.")
                await response(scope, receive, send_with_headers)
        finally:
            self._record_request(scope, route, request_id, status, time.perf_counter() - started_at)

    def _record_request(
        self, scope: Scope, route: BaseRoute | None, request_id: bytes, status: int, seconds: float
    ) -> None:
        # The route's pattern, not the path: neither logs nor metrics hold a user's id.
        pattern = getattr(route, "path_format", "other")
        metrics.observe_request(pattern, status, seconds)
        if self._settings.access_log:
            entry = {
                "time": time.time(),
                "level": "info",
                "message": "request",
                "request_id": request_id.decode(),
                "method": scope["method"],
                "route": pattern,
                "status": status,
                "ms": int(seconds * 100_000) / 100,
            }
            with suppress(OSError):  # The log's disk is full.
                sys.stderr.buffer.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
