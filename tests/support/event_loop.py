"""Running coroutine tests, and stepping the event loop."""

import asyncio
from functools import wraps


def run_in_event_loop(test):
    @wraps(test)
    def run_test(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 120))

    return run_test


async def run_ready_callbacks():
    for _ in range(20):
        await asyncio.sleep(0)
