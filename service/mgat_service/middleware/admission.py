"""Bounds on the requests in progress, and the queue of large list requests."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastapi import Request
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mgat.domain.rules import Placement
from mgat.recommendation.serving.requests import ListRequest
from mgat_service.http.errors import build_error_response
from mgat_service.lists.pacing import Pacer, current_pacer

MAX_BYTES, MAX_ENTRIES = 8192, 500
"""Within both, a request costs at most about twice as much as the smallest."""
LARGE_TIMEOUT_SECONDS = 20.0
"""For waiting in the queue and computing, together."""
REJECTION_DELAY_SECONDS = 1.0
"""Before the 503 of a full large queue. Clients that retry at once would occupy the event loop."""
_FIELDS_PER_ENTRY = 4
_LARGE_RESOURCE = "large list"


class _LargeRequestError(Exception):
    pass


class _OverloadError(Exception):
    pass


def defer_to_large_queue(request: Request) -> None:
    """Move the request to the large queue, from which its route is called again. Return only if it
    already comes from there."""
    if current_pacer.get() is None:
        raise _LargeRequestError


def is_large(request: ListRequest, placement: Placement | None) -> bool:
    query = request.query
    k = query.k or (placement.k if placement else 0)
    field_count = len(query.fields) + (len(placement.fields) if placement else 0)
    entry_count = query.offset + k + k * field_count // _FIELDS_PER_ENTRY
    return entry_count + len(query.candidates or ()) > MAX_ENTRIES


class AdmissionMiddleware:
    """Runs inside the gateway, which has checked access and holds the whole body.

    Each resource has its own `max_pending`, and so do large list requests. Stalled uploads, stalled
    writes and large requests therefore cause no 503 for an ordinary list.
    """

    def __init__(self, app: ASGIApp, max_pending: int, list_routes: Sequence[BaseRoute]) -> None:
        self._app, self._max_pending = app, max_pending
        self._list_route_ids = {id(route) for route in list_routes}
        self._pending_counts: Counter[str] = Counter()
        self._large_lock, self._pacer = asyncio.Lock(), Pacer()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope.get("route")
        try:
            if id(route) in self._list_route_ids:
                await self._serve_list_request(scope, receive, send)
            else:
                tags = getattr(route, "tags", None)
                with self._reserve_slot(tags[0] if tags else "other"):
                    await self._app(scope, receive, send)
        except _OverloadError as error:
            await build_error_response(503, str(error))(scope, receive, send)

    async def _serve_list_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await Request(scope, receive).body() if scope["method"] == "POST" else b""

        async def replay_body() -> Message:
            return {"type": "http.request", "body": body}

        try:
            if len(body) + len(scope["query_string"]) > MAX_BYTES:
                raise _LargeRequestError
            with self._reserve_slot("list"):
                await self._app(scope, replay_body, send)
        except _LargeRequestError:
            pass
        else:
            self._pacer.record_ordinary_request()
            return
        if self._pending_counts[_LARGE_RESOURCE] >= self._max_pending:
            await asyncio.sleep(REJECTION_DELAY_SECONDS)
        with self._reserve_slot(_LARGE_RESOURCE):
            messages = await self._compute_large_response(scope, replay_body)
        # Sent after the lock is released, so that a client that reads slowly blocks no other.
        for message in messages:
            await send(message)

    async def _compute_large_response(self, scope: Scope, receive: Receive) -> list[Message]:
        messages: list[Message] = []

        async def buffer_message(message: Message) -> None:
            messages.append(message)

        try:
            async with asyncio.timeout(LARGE_TIMEOUT_SECONDS), self._large_lock:
                await self._pacer.wait_for_slice()
                with self._pacer.pace_request():
                    await self._app(scope, receive, buffer_message)
        except TimeoutError:
            raise _OverloadError(
                f"This large request was not answered within {LARGE_TIMEOUT_SECONDS:g} seconds."
                " Try again, send fewer at once, or ask for fewer items."
            ) from None
        return messages

    @contextmanager
    def _reserve_slot(self, resource: str) -> Iterator[None]:
        if self._pending_counts[resource] >= self._max_pending:
            raise _OverloadError(
                f"This worker has max_pending={self._max_pending} {resource} requests in progress."
                " Try again."
            )
        self._pending_counts[resource] += 1
        try:
            yield
        finally:
            self._pending_counts[resource] -= 1
