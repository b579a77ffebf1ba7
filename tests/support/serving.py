"""Runs the service in the test process, which starts much faster than a subprocess."""

import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from mgat_service.app import create_app
from mgat_service.http.keys import resolve_keys
from tests.support.processes import ApiClientMixin, wait_until


class InProcessService(ApiClientMixin):
    def __init__(self, store, port):
        self.store, self.home, self.port = store, store.settings.home, port
        self.url = f"http://127.0.0.1:{port}"
        api_key = resolve_keys(store.settings).api_key
        headers = {"X-API-Key": api_key.get_secret_value()} if api_key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        if key := store.settings.admin_key:
            self.admin_key = key.get_secret_value()


@contextmanager
def start_service(store, app=None):
    """Serve `store` over HTTP on loopback, from a thread."""
    config = uvicorn.Config(
        app or create_app(store), log_config=None, proxy_headers=False, timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        api = InProcessService(store, listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive(), 180)
            assert server.started
            with api.http:
                yield api
        finally:
            server.should_exit = True
            thread.join()
