"""Reading request bodies within limits on size, memory and time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive, Scope

MAX_BODY_BYTES = 8 << 20
MAX_BUFFERED_BYTES = 4 * MAX_BODY_BYTES
UNCOUNTED_BYTES = 64 << 10
"""The part of each body that is exempt from `MAX_BUFFERED_BYTES`, so that large uploads never block
small ones. The server buffers this much per connection anyway."""
UPLOAD_TIMEOUT_SECONDS = 60
_TOO_LARGE_MESSAGE = f"The body is over {MAX_BODY_BYTES >> 20} MiB. Send it in smaller batches."


class UploadLimiter:
    def __init__(self) -> None:
        self._buffered_bytes = 0

    @asynccontextmanager
    async def buffer_body(self, scope: Scope, receive: Receive) -> AsyncIterator[Receive]:
        """Read the whole body, and yield a `receive` callable that replays it."""
        request, body, counted_bytes = Request(scope, receive), bytearray(), 0
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE_MESSAGE)
        try:
            try:
                async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
                    async for chunk in request.stream():
                        body += chunk
                        added_bytes = max(len(body) - UNCOUNTED_BYTES, 0) - counted_bytes
                        counted_bytes += added_bytes
                        self._buffered_bytes += added_bytes
                        if len(body) > MAX_BODY_BYTES:
                            raise HTTPException(413, _TOO_LARGE_MESSAGE)
                        if added_bytes and self._buffered_bytes > MAX_BUFFERED_BYTES:
                            raise HTTPException(503, "Too many large bodies at once. Try again.")
            except TimeoutError:
                raise HTTPException(
                    408, f"The body took over {UPLOAD_TIMEOUT_SECONDS} seconds."
                ) from None
            unread_messages: list[Message] = [{"type": "http.request", "body": bytes(body)}]
            body.clear()

            async def replay_body() -> Message:
                return unread_messages.pop() if unread_messages else await receive()

            yield replay_body
        finally:
            self._buffered_bytes -= counted_bytes
