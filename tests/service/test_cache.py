"""The cache on real Redis servers."""

import asyncio
import shutil
from contextlib import ExitStack

import pytest
import redis

from mgat.errors import MgatError
from mgat_service.lists.cache import STATUS_DOWN, RedisCache
from tests.support.processes import Redis, find_free_port, wait_until
from tests.support.shops import skip_unless_installed

ENTRIES = {b"key%d" % number: b"list%d" % number for number in range(50)}


@pytest.fixture(autouse=True)
def extend_redis_timeout(monkeypatch):
    skip_unless_installed(shutil.which("redis-server"), "Redis")
    monkeypatch.setattr("mgat_service.lists.cache.TIMEOUT_SECONDS", 10)


def write_and_read_entries(url):
    async def run_round_trip():
        writer, reader = RedisCache(url, 60), RedisCache(url, 60)
        await writer.get([b"absent"])
        writer.put(ENTRIES)
        await writer.close()
        values = await reader.get([*ENTRIES, b"absent"])
        await reader.close()
        return reader.status, values

    return asyncio.run(run_round_trip())


def test_a_cluster_is_used_through_any_of_its_nodes(tmp_path, caplog):
    with ExitStack() as stack:
        nodes, bus_ports = [], [find_free_port(), find_free_port()]
        for port in bus_ports:
            options = ["--cluster-enabled", "yes", "--cluster-port", port]
            options += ["--cluster-config-file", tmp_path / f"{port}.conf", "--dir", tmp_path]
            nodes.append(stack.enter_context(Redis(*options)))
        clients = [redis.from_url(node.url) for node in nodes]
        for index, client in enumerate(clients):
            client.execute_command("CLUSTER ADDSLOTSRANGE", index * 8192, index * 8192 + 8191)
        clients[0].execute_command("CLUSTER MEET", "127.0.0.1", nodes[1].port, bus_ports[1])
        wait_until(
            lambda: all(client.cluster("info")["cluster_state"] == "ok" for client in clients)
        )
        assert write_and_read_entries(nodes[0].url)[0] == STATUS_DOWN
        assert "use redis+cluster://" in caplog.text
        cluster_url = nodes[0].url.replace("redis://", "redis+cluster://")
        assert write_and_read_entries(cluster_url) == ("redis", [*ENTRIES.values(), None])
        assert all(client.dbsize() for client in clients)


@pytest.mark.parametrize("password", ["sec/ret", "123/secret", "sec#r?et", "sec@ret:[x"])
def test_a_password_works_as_typed_and_is_never_printed(password, caplog):
    with Redis("--requirepass", password) as server:
        assert (
            write_and_read_entries(f"redis://:{password}@127.0.0.1:{server.port}/0")[1][0]
            == b"list0"
        )
        assert (
            write_and_read_entries(f"redis://:{password}2@127.0.0.1:{server.port}")[0]
            == STATUS_DOWN
        )
    with pytest.raises(MgatError) as error_info:
        RedisCache("redis://:sec/ret", 60)
    assert "Answering without Redis" in caplog.text
    assert not any(fragment in caplog.text + str(error_info.value) for fragment in ("sec", "123/"))
