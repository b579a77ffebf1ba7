import json
import re
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pytest
from fastapi import APIRouter

from mgat.maintenance.backup import create_backup, restore_backup
from mgat.settings import Settings
from mgat_service.app import create_app
from mgat_service.http.keys import resolve_keys
from mgat_service.startup_message import format_startup_message
from tests.support.processes import Daemon, Service, find_free_port, find_system_program, run_mgat
from tests.support.serving import start_service
from tests.support.shops import open_test_store, skip_unless_installed

ADMIN_CALLS = [
    ("POST", "/train"),
    ("POST", "/eval"),
    ("DELETE", "/users/x"),
    ("GET", "/users/x/events"),
    ("POST", "/versions/x/promote"),
]
SHOP_CALLS = [
    ("GET", "/lists/buy-again?user=42"),
    ("GET", "/recommend/42"),
    ("GET", "/stats"),
    ("GET", "/metrics"),
    ("GET", "/dashboard/overview"),
    ("POST", "/events"),
    ("POST", "/users/42/merge"),
]
PUBLIC_PATHS = ("/", "/health/live", "/health/ready", "/docs", "/openapi.json")
NGINX_CONFIG_TEMPLATE = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off; client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server { listen 127.0.0.1:%d; location / { proxy_pass %s; %s } }
}
"""


@pytest.fixture
def home(shop_store):
    return shop_store.settings.home


def get_status_code(api, method, path, key=None):
    return api.http.request(method, path, headers={"X-API-Key": key or ""}).status_code


@contextmanager
def run_nginx(api, directory, directives=""):
    """Yield a client, without a key, of an nginx in front of `api`."""
    skip_unless_installed(nginx := find_system_program("nginx"), "nginx")
    port = find_free_port()
    (directory / "nginx.conf").write_text(NGINX_CONFIG_TEMPLATE % (port, api.url, directives))
    with (
        Daemon([nginx, "-e", "stderr", "-p", directory, "-c", "nginx.conf"], port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as proxy,
    ):
        yield proxy


def test_default_service_requires_generated_key_behind_nginx(home, tmp_path):
    with Service(home, "--workers", 2, MGAT_API_KEY="") as api, run_nginx(api, tmp_path) as proxy:
        for call in [*SHOP_CALLS, *ADMIN_CALLS]:
            assert proxy.request(*call).status_code == 401, call
        assert {proxy.get(path).status_code for path in PUBLIC_PATHS} == {200}
        assert "api.key" in proxy.get("/stats").json()["detail"]

        key = (home / "api.key").read_text().strip()
        assert stat.S_IMODE((home / "api.key").stat().st_mode) == 0o600
        headers = {"Authorization": f"Bearer {key}"}
        assert {proxy.get("/metrics", headers=headers).status_code for _ in range(20)} == {200}
        assert proxy.post("/train", headers=headers).status_code == 403

        [command] = re.findall(r"curl .*", api.log())
        output = subprocess.check_output(f"{command} -sf --noproxy '*'", shell=True)
        assert len(json.loads(output)["items"]) == 10
    with start_service(open_test_store(home)) as restarted:
        assert get_status_code(restarted, "GET", "/recommend/42", key) == 200


def test_concurrent_starts_generate_one_key(tmp_path):
    (tmp_path / "api.key").touch()
    with ThreadPoolExecutor(8) as pool:
        resolved = list(pool.map(resolve_keys, [Settings(home=tmp_path)] * 8))
    [(api_key, admin_key)] = {(settings.api_key, settings.admin_key) for settings in resolved}
    assert api_key != admin_key
    assert len(api_key) == len(admin_key) == 48
    assert stat.S_IMODE((tmp_path / "api.key").stat().st_mode) == 0o600


@pytest.mark.parametrize("names", [["api_key"], ["admin_key"], ["api_key", "admin_key"]])
def test_no_key_is_printed_if_either_is_configured(tmp_path, names):
    settings = Settings(home=tmp_path, **{name: f"secret-{name}" for name in names})
    message, resolved = format_startup_message(settings), resolve_keys(settings)
    assert 'curl -H "X-API-Key: $' in message
    assert resolved.api_key.get_secret_value() not in message
    assert resolved.admin_key.get_secret_value() not in message


def test_backup_omits_keys_and_restore_keeps_them(store, tmp_path):
    expected = resolve_keys(store.settings)
    create_backup(store, tmp_path / "backup")
    assert not list((tmp_path / "backup").rglob("*.key"))
    restore_backup(store, tmp_path / "backup", replace=True)
    assert resolve_keys(store.settings) == expected


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [(["--host", "0.0.0.0"], {}, "only on loopback"), ([], {"MGAT_API_KEY": "k"}, "both set")],
)
def test_no_auth_rejects_conflicting_settings(tmp_path, arguments, variables, expected):
    process = run_mgat(tmp_path, "serve", "--no-auth", *arguments, check=False, **variables)
    assert process.returncode == 1
    assert expected in process.stderr


def test_no_auth_accepts_only_local_programs_and_the_dashboard(home):
    with Service(home, "--no-auth", MGAT_API_KEY="") as api:
        sockets = [
            connection
            for connection in api.process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert [connection.laddr.ip for connection in sockets] == ["127.0.0.1"]
        assert not any("libtorch" in memory_map.path for memory_map in api.process.memory_maps())
        for headers in (
            {"Origin": "http://localhost:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": "rebound.example"},
            {"X-Forwarded-For": "127.0.0.1"},
            {"X-Forwarded-Proto": "https"},
            {"X-Real-IP": "127.0.0.1"},
            {"Via": "1.1 proxy"},
        ):
            for method, path in (("GET", "/recommend/1"), ("POST", "/events")):
                assert api.http.request(method, path, headers=headers).status_code == 403
        assert api.http.post("/events", json=[], headers={"Origin": api.url}).status_code == 200

        for call in [*ADMIN_CALLS, ("GET", "/users/42/history")]:
            assert get_status_code(api, *call) == 401
        assert not (home / "api.key").exists()

        [key] = re.findall(rf"{api.url}/#key=(\w{{32,}})", api.log())
        assert get_status_code(api, "POST", "/train", key) == 202
        assert stat.S_IMODE((home / "admin.key").stat().st_mode) == 0o600
    with start_service(open_test_store(home)) as restarted:
        assert get_status_code(restarted, "POST", "/train", key) == 202


@pytest.mark.parametrize(
    "directives",
    ["proxy_http_version 1.0;", "proxy_http_version 1.1; proxy_set_header X-Real-IP $remote_addr;"],
)
def test_no_auth_rejects_requests_through_nginx(home, tmp_path, directives):
    with (
        start_service(open_test_store(home, no_auth=True)) as api,
        run_nginx(api, tmp_path, directives) as proxy,
    ):
        assert get_status_code(api, "GET", "/recommend/42") == 200
        for call in [*SHOP_CALLS, *ADMIN_CALLS]:
            assert proxy.request(*call).status_code == 403, call


def test_api_key_and_admin_key_grant_their_roles(home):
    with start_service(open_test_store(home, api_key="shop-key", admin_key="admin-key")) as api:
        for path in ("/recommend/1", "/eval/report", "/metrics", "/versions", "/users/1/history"):
            keys = None, "wrong", "shop-key", "admin-key"
            assert [get_status_code(api, "GET", path, key) for key in keys] == [401, 401, 200, 200]
        for call in ADMIN_CALLS:
            assert [get_status_code(api, *call), get_status_code(api, *call, "shop-key")] == [
                401,
                403,
            ]
            assert get_status_code(api, *call, "admin-key") in (200, 202, 404)
        for path in PUBLIC_PATHS:
            assert get_status_code(api, "GET", path) == 200
    assert not list(home.glob("*.key"))


def test_without_an_admin_key_the_api_key_cannot_administer(home):
    with start_service(open_test_store(home, api_key="shop-key")) as api:
        assert {get_status_code(api, *call, "shop-key") for call in ADMIN_CALLS} == {403}
        assert api.send("POST", "/train")["status"] == "queued"


def test_a_route_that_declares_no_role_is_admin(store):
    app, router = create_app(store), APIRouter()
    app.get("/added")(lambda: 1)
    router.get("/included")(lambda: 1)
    app.include_router(router)
    with start_service(store, app) as api:
        for path in ("/added", "/included"):
            assert (get_status_code(api, "GET", path), api.get(path)) == (401, 1)
        assert api.http.get("/absent").status_code == 404
