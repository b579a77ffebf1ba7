"""Faults around a service that is under load."""

import asyncio
import json
import signal
import socket
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import sqlalchemy as sa

from mgat.domain.events import Event
from mgat.storage import registry, schema
from mgat.storage.log_writer import append_events
from tests.support.load import all_succeeded, generate_load, request_recommendations
from tests.support.processes import Service, extract_item_ids, start_postgres, wait_until
from tests.support.shops import (
    MGAT_TRAINING,
    SHOP,
    get_recommended_ids,
    import_frames,
    load_live_state,
    open_test_store,
    republish_version,
)
from tests.support.training import train_store

USERS = list(map(str, range(100)))


def build_purchase_body(user, item):
    return [{"user_id": user, "item_id": item, "behavior": "buy"}]


def test_fifty_version_swaps(shop_store):
    version, expected, memory = registry.load_last_good(shop_store), {}, []
    # A large array, so that a leaked version shows in the resident memory.
    padding = {"ballast": np.ones(1 << 20)}
    with (
        Service(shop_store.settings.home) as api,
        generate_load(api, request_recommendations, pause_seconds=0.03) as state,
    ):
        expected[version.manifest.id] = get_recommended_ids(load_live_state(shop_store), USERS)
        for swap in range(50):
            items = np.roll(version.arrays["mgat.items"], swap + 1, axis=0)
            version_id = republish_version(shop_store, version, **{"mgat.items": items}, **padding)
            expected[version_id] = get_recommended_ids(load_live_state(shop_store), USERS)
            wait_until(lambda: api.get("/recommend/0")["version"] == version_id)  # noqa: B023
            registry.prune_versions(shop_store)
            memory.append(api.process.memory_info().rss)
        mapped = {
            mapping.path.split("/")[-2]
            for mapping in api.process.memory_maps()
            if mapping.path.count(".npy")
        }
    assert all_succeeded(state)
    bodies = [response.json() for response in state.results]
    assert all(
        extract_item_ids(body) == expected[body["version"]][int(body["user"])] for body in bodies
    )
    assert len({body["version"] for body in bodies}) > 40
    assert len(mapped) <= 2
    assert memory[-1] - memory[10] < 20 << 20


def test_killing_the_service_loses_no_acknowledged_event(any_store):
    def post_batch(client, number):
        batch = [
            {**build_purchase_body("u", str(n))[0], "event_id": f"{number}-{n}"} for n in range(20)
        ]
        return batch, client.post("/events", json=batch).status_code

    url = any_store.engine.url.render_as_string(hide_password=False)
    with Service(any_store.settings.home, MGAT_DATABASE_URL=url) as api:
        with generate_load(api, post_batch, client_count=6, pause_seconds=0.002) as state:
            for _ in range(2):
                state.wait_for_results(100)
                api.kill()
                api.start()
        acknowledged = [
            result[0] for result in state.results if isinstance(result, tuple) and result[1] == 200
        ]
        assert len(state.results) > len(acknowledged) > 200
        assert api.send("POST", "/events", acknowledged[0])["accepted"] == 0
    with any_store.engine.connect() as connection:
        stored = list(connection.scalars(sa.select(schema.events.c.event_id)))
    assert len(stored) == len(set(stored))
    assert len(stored) % 20 == 0
    assert set(stored) >= {event["event_id"] for batch in acknowledged for event in batch}


def test_a_corrupt_version_leaves_the_last_good_one_serving_also_after_a_restart(shop_store):
    good = registry.load_last_good(shop_store)
    with Service(shop_store.settings.home) as api:
        with generate_load(api, request_recommendations) as state:
            bad = republish_version(shop_store, good, "never")
            (
                shop_store.artifacts.fetch_directory(f"versions/{bad}") / "mgat.users.npy"
            ).write_bytes(b"half")
            with shop_store.engine.begin() as connection:
                registry._make_current(connection, bad, held=False)
            wait_until(lambda: api.get("/health/ready")["status"] == "degraded")
            state.wait_for_results()
        assert {response.json()["version"] for response in state.results} == {good.manifest.id}
        api.kill()
        api.start()
        assert api.get("/recommend/1")["version"] == good.manifest.id
        assert not api.get("/health/ready")["current_version_loaded"]


def test_service_survives_redis_suspension_and_restart(shop_store, redis_server):
    def is_cached():
        return api.http.get("/recommend/500").headers["x-cache"] == "hit"

    expected = get_recommended_ids(load_live_state(shop_store), USERS)
    faults = [
        (redis_server.process.suspend, redis_server.process.resume),
        (redis_server.kill, redis_server.start),
    ]
    with (
        Service(shop_store.settings.home, MGAT_REDIS_URL=redis_server.url) as api,
        generate_load(api, request_recommendations) as state,
    ):
        for fail, recover in faults:
            wait_until(is_cached)
            first = api.items("500")[0]
            fail()
            api.send("POST", "/events", build_purchase_body("500", first))
            state.wait_for_results(100)
            assert first not in api.items("500")
            assert api.get("/health/ready")["cache"] == "redis down"
            recover()
            wait_until(is_cached)
            assert first not in api.items("500")
    assert all_succeeded(state)
    assert all(
        extract_item_ids(response.json()) == expected[int(response.json()["user"])]
        for response in state.results
    )


def test_service_survives_database_restart_and_suspension(tmp_path, postgres):
    with start_postgres() as server:
        url = server.create_test_database()
        store = open_test_store(
            tmp_path, database_url=url, hide_purchased=True, train=MGAT_TRAINING
        )
        import_frames(store, SHOP.events.head(5000))
        train_store(store)
        append_events(store, [[Event("500", "live-item", "cart", 1)]])
        with (
            Service(tmp_path, MGAT_DATABASE_URL=url) as api,
            generate_load(api, request_recommendations) as state,
        ):
            server.stop()
            response = api.http.get("/recommend/500?model=history")
            assert (response.json()["degraded"], response.headers["x-degraded"]) == (
                True,
                "database",
            )
            assert "live-item" in extract_item_ids(response.json())
            assert (
                api.http.post("/events", json=build_purchase_body("500", "live-item")).status_code
                == 503
            )
            assert api.http.put("/items", json=[{"item_id": "1"}]).status_code == 503
            assert api.get("/health/ready")["database"] == "down"
            state.wait_for_results()
            server.start()
            wait_until(lambda: "degraded" not in api.get("/recommend/500"))

            master = psutil.Process(
                int(Path(server.data_directory, "postmaster.pid").read_text().split()[0])
            )
            processes = [master, *master.children()]
            try:
                for process in processes:
                    process.suspend()
                assert api.get("/recommend/500")["degraded"]
                state.wait_for_results()
            finally:
                for process in processes:
                    process.resume()
            wait_until(lambda: "degraded" not in api.get("/recommend/500"))
            api.send("POST", "/events", build_purchase_body("500", "live-item"))
            assert "live-item" not in api.items("500", model="history")
    assert all_succeeded(state)


def test_service_sheds_load_and_recovers(shop_store):
    async def send_burst():
        async def send_request(number):
            reader, writer = await asyncio.open_connection("127.0.0.1", api.port)
            request = b"GET /recommend/%d?k=400 HTTP/1.0\r\nHost: localhost\r\n%s\r\n"
            writer.write(request % (number, api.raw_key_header))
            response = await reader.read()
            writer.close()
            return int(response[9:12]), b"retry-after" in response

        return await asyncio.gather(*map(send_request, range(600)))

    with Service(shop_store.settings.home, MGAT_MAX_PENDING="16", MGAT_CACHE_MEGABYTES="1") as api:
        asyncio.run(send_burst())
        before = api.process.memory_info().rss
        for _ in range(5):
            assert set(asyncio.run(send_burst())) == {(200, False), (503, True)}
        assert api.process.memory_info().rss - before < 30 << 20
        assert len(api.items("1")) == 10


def test_sigterm_finishes_the_request_in_progress(shop_store):
    body = json.dumps(build_purchase_body("u", "1")).encode()
    with (
        Service(shop_store.settings.home) as api,
        socket.create_connection(("127.0.0.1", api.port)) as client,
    ):
        client.sendall(
            b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        )
        client.sendall(api.raw_key_header)
        client.sendall(b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        api.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Shutting down" in api.log())
        client.sendall(body)
        assert client.recv(100).startswith(b"HTTP/1.1 200")
        assert api.process.wait(60) == 0
        with pytest.raises(httpx.ConnectError):
            api.http.get("/health/live")
