"""Caches of serialized lists. A key covers everything that its list depends on, so no invalidation
is needed, and a cache is not stale after an outage."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from cachetools import LRUCache
from redis import asyncio as redis
from redis.exceptions import ClusterCrossSlotError, MovedError, RedisClusterException

from mgat.errors import MgatError
from mgat.settings import Settings
from mgat.storage.urls import escape_password

logger = logging.getLogger(__name__)
TIMEOUT_SECONDS = 0.25
BACKOFF_SECONDS = 2.0
STATUS_DOWN = "redis down"
_KEY_PREFIX = b"mgat:"
_ENTRY_OVERHEAD_BYTES = 250
_MAX_PENDING_WRITES = 8

type Cache = LocalCache | RedisCache


class LocalCache:
    status = "in process"

    def __init__(self, megabytes: int) -> None:
        self._entries: LRUCache[bytes, bytes] = LRUCache(megabytes << 20, _get_entry_size)

    async def get(self, keys: list[bytes]) -> list[bytes | None]:
        return [self._entries.get(key) for key in keys]

    def put(self, entries: dict[bytes, bytes]) -> None:
        self._entries.update(
            pair for pair in entries.items() if _get_entry_size(pair[1]) <= self._entries.maxsize
        )

    async def close(self) -> None:
        self._entries.clear()


class RedisCache:
    """Uses one round trip per batch and node. After a failure, Redis is bypassed for
    `BACKOFF_SECONDS`."""

    def __init__(self, url: str, ttl_seconds: int) -> None:
        self._client = _create_client(escape_password(url))
        self._ttl_seconds, self._backoff_until = ttl_seconds, 0.0
        self._pending_writes: set[asyncio.Task[Any]] = set()
        self.status = "redis"

    async def get(self, keys: list[bytes]) -> list[bytes | None]:
        return await self._call_with_backoff(self._read_entries, keys) or [None] * len(keys)

    def put(self, entries: dict[bytes, bytes]) -> None:
        if entries and len(self._pending_writes) < _MAX_PENDING_WRITES:
            task = asyncio.create_task(self._call_with_backoff(self._write_entries, entries))
            self._pending_writes.add(task)
            task.add_done_callback(self._pending_writes.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._pending_writes)
        await self._client.aclose()

    async def _read_entries(self, keys: list[bytes]) -> Any:
        prefixed_keys = [_KEY_PREFIX + key for key in keys]
        if isinstance(self._client, redis.RedisCluster):
            return await self._client.mget_nonatomic(prefixed_keys)
        return await self._client.mget(prefixed_keys)

    async def _write_entries(self, entries: dict[bytes, bytes]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for key, value in entries.items():
            pipeline.execute_command("SET", _KEY_PREFIX + key, value, "EX", self._ttl_seconds)
        await pipeline.execute()

    async def _call_with_backoff(self, call: Callable[[Any], Awaitable[Any]], argument: Any) -> Any:
        if time.monotonic() < self._backoff_until:
            return None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                result = await call(argument)
        except (redis.RedisError, RedisClusterException, OSError) as error:
            if self.status != STATUS_DOWN:
                message = f"Answering without Redis: {type(error).__name__} {error}"
                if isinstance(error, MovedError | ClusterCrossSlotError):
                    message += ". The server is a cluster node: use redis+cluster:// in redis_url."
                logger.warning(message)
            self.status, self._backoff_until = STATUS_DOWN, time.monotonic() + BACKOFF_SECONDS
            return None
        self.status = "redis"
        return result


def _create_client(url: str) -> redis.Redis | redis.RedisCluster:
    scheme, separator, address = url.partition("://")
    try:
        if scheme.endswith("+cluster"):
            node_url = scheme.removesuffix("+cluster") + separator + address
            return redis.RedisCluster.from_url(node_url, require_full_coverage=False)
        return redis.from_url(url, retry=None)
    except ValueError, RedisClusterException:  # The message may quote the password.
        raise MgatError(
            "redis_url must look like redis://:password@host:6379/0 or"
            " redis+cluster://:password@host:6379"
        ) from None


def open_cache(settings: Settings) -> Cache:
    if settings.redis_url:
        return RedisCache(settings.redis_url.get_secret_value(), settings.cache_seconds)
    return LocalCache(settings.cache_megabytes)


def _get_entry_size(value: bytes) -> int:
    return len(value) + _ENTRY_OVERHEAD_BYTES
