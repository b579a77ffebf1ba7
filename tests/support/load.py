"""Background clients that call a local service during a test."""

import threading
import time
from contextlib import contextmanager

import httpx

from tests.support.processes import wait_until

MAX_CALLS, MAX_SECONDS = 100_000, 300


class LoadResults:
    def __init__(self):
        self.results = []
        """What each call returned, or the transport error that it raised."""

    def wait_for_results(self, count=30):
        target_count = len(self.results) + count
        wait_until(lambda: len(self.results) >= target_count)


@contextmanager
def generate_load(service, call, client_count=3, pause_seconds=0.01):
    """Call `call(client, number)` from `client_count` threads, each time with a unique `number`."""
    state, stop, deadline = LoadResults(), threading.Event(), time.monotonic() + MAX_SECONDS

    def run_client(first_number):
        with httpx.Client(
            base_url=service.url, headers=service.http.headers, timeout=60, trust_env=False
        ) as client:
            for number in range(first_number, MAX_CALLS, client_count):
                if stop.wait(pause_seconds) or time.monotonic() > deadline:
                    return
                try:
                    state.results.append(call(client, number))
                except httpx.TransportError as error:
                    state.results.append(error)

    threads = [
        threading.Thread(target=run_client, args=(first_number,))
        for first_number in range(client_count)
    ]
    for thread in threads:
        thread.start()
    try:
        state.wait_for_results()
        yield state
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def request_recommendations(client, number):
    return client.get(f"/recommend/{number % 100}")


def all_succeeded(state):
    return {getattr(response, "status_code", response) for response in state.results} == {200}
