"""The application factory."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from mgat.storage.store import Store
from mgat_service.background import maintenance
from mgat_service.background.attribution_worker import AttributionWorker
from mgat_service.http.errors import register_error_handlers
from mgat_service.lists.cache import open_cache
from mgat_service.lists.list_recorder import ListRecorder
from mgat_service.lists.recommendation_service import RecommendationService
from mgat_service.lists.state_synchronizer import StateSynchronizer
from mgat_service.middleware.admission import AdmissionMiddleware
from mgat_service.middleware.fast_path import FastPathMiddleware
from mgat_service.middleware.gateway import GatewayMiddleware
from mgat_service.routes import (
    dashboard,
    events,
    experiments,
    items,
    lists,
    placements,
    status,
    users,
    versions,
)
from mgat_service.store_executor import StoreExecutor
from mgat_service.write_health import WriteHealth

RESOURCES = (lists, events, items, placements, experiments, users, versions, status, dashboard)
_LIST_ROUTES = [
    *lists.router.routes,
    *(
        route
        for route in placements.router.routes
        if vars(route)["endpoint"] is placements.explain_item
    ),
]
_LOG_FLUSH_INTERVAL_SECONDS = 0.2
# Its spans would hold users' ids, and looking for a collector slows every request.
_NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False}


def create_app(store: Store) -> FastAPI:
    """Build the FastAPI application for `store`, with its middleware and background tasks."""
    cache = open_cache(store.settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        synchronizer, recorder, write_health = (
            StateSynchronizer(store),
            ListRecorder(store),
            WriteHealth(store),
        )
        service = RecommendationService(synchronizer, cache, recorder)
        store_executor, attribution_worker = (
            StoreExecutor(store),
            AttributionWorker(store, recorder),
        )
        await synchronizer.refresh_version()
        coroutines = (
            synchronizer.refresh_periodically(),
            service.pinned_versions.refresh_periodically(),
            recorder.flush_periodically(),
            attribution_worker.run_forever(),
            write_health.probe_periodically(),
            maintenance.send_version_heartbeats(synchronizer, store_executor),
            maintenance.finish_deletions(synchronizer, store_executor),
            _flush_access_log(),
        )
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        yield {
            "service": service,
            "store_executor": store_executor,
            "attribution_worker": attribution_worker,
            "write_health": write_health,
        }
        for task in tasks:
            task.cancel()
        await recorder.close()
        await cache.close()

    app = FastAPIOffline(
        title="mgat",
        version=version("mgat"),
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry=_NO_TELEMETRY,
    )
    for docs_route in app.routes:
        vars(docs_route)["role"] = "public"
    # One flat list with the busiest routes first, which the gateway searches for each request.
    app.routes[:0] = [route for resource in RESOURCES for route in resource.router.routes]
    register_error_handlers(app)
    app.add_middleware(FastPathMiddleware, router=lists.router)
    app.add_middleware(
        AdmissionMiddleware, max_pending=store.settings.max_pending, list_routes=_LIST_ROUTES
    )
    app.add_middleware(GatewayMiddleware, settings=store.settings, routes=app.routes)
    app.openapi()["components"]["securitySchemes"] = {
        "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"}
    }
    return app


async def _flush_access_log() -> None:
    while True:
        await asyncio.sleep(_LOG_FLUSH_INTERVAL_SECONDS)
        with suppress(OSError):  # The log's disk is full.
            sys.stderr.buffer.flush()
