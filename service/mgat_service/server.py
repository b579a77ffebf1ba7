"""Running the application under uvicorn."""

import gc
import os
import signal
import sys
import tempfile
from typing import Any

import uvicorn

from mgat.errors import MgatError
from mgat.log_format import configure_json_logging
from mgat.settings import Settings
from mgat.storage.store import Store, open_store
from mgat_service.http.access import is_loopback
from mgat_service.http.keys import resolve_keys
from mgat_service.startup_message import format_startup_message

SHUTDOWN_TIMEOUT_SECONDS = 20
_GC_THRESHOLD = 20_000
_MALLOC_THRESHOLD_BYTES = 31 << 20
_SETTINGS_VARIABLE = "_MGAT_WORKER_SETTINGS"


def run_server(store: Store) -> None:
    settings = store.settings
    if settings.no_auth and not is_loopback(settings.host):
        raise MgatError(
            f"--no-auth works only on loopback, and host is {settings.host}: a list reveals a"
            " person's history. Remove --no-auth, and send the API key that mgat serve prints."
        )
    print(format_startup_message(settings), flush=True)
    # Resolved here, so that a restarted worker has the same keys even if their files changed.
    settings = resolve_keys(settings)
    configure_json_logging()
    store.engine.dispose()
    # uvicorn repeats the signal once it has drained; exiting lets the callers clean up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(
        prefix="mgat-metrics-", ignore_cleanup_errors=True
    ) as directory:
        os.environ[_SETTINGS_VARIABLE] = settings.model_dump_json(by_alias=True)
        if settings.workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        uvicorn.run(
            f"{__name__}:create_worker_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            lifespan="on",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            timeout_worker_healthcheck=60,
        )


def create_worker_app() -> Any:
    """Build the application in a worker process. Workers are spawned, since FAISS is not
    fork-safe."""
    from mgat_service.app import create_app

    configure_json_logging()
    app = create_app(open_store(Settings.model_validate_json(os.environ[_SETTINGS_VARIABLE])))
    # Exclude the libraries' objects from garbage collection, and collect rarely enough that most
    # per-request objects are already freed.
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    # glibc retains free memory up to twice the largest freed block (see mallopt(3)). With less,
    # each batch would return its scratch memory to the kernel and page-fault it in again.
    bytes(_MALLOC_THRESHOLD_BYTES)
    return app
