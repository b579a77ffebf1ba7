"""Behavior common to all routes: OpenAPI schema, middleware, strict input and limits."""

import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from starlette.middleware.gzip import GZipMiddleware

from mgat_service.app import create_app
from mgat_service.middleware import uploads
from tests.support.processes import wait_until
from tests.support.serving import start_service
from tests.support.shops import copy_store

EVENT = {"user_id": "u", "item_id": "1", "behavior": "view"}


@pytest.fixture(scope="module")
def api(trained_store, tmp_path_factory):
    with start_service(
        copy_store(trained_store, tmp_path_factory.mktemp("protocol") / "home")
    ) as api:
        yield api


def test_operations_have_short_ids_typed_responses_and_declared_errors(api):
    operations = [
        operation
        for path in api.get("/openapi.json")["paths"].values()
        for operation in path.values()
    ]
    names = [operation["operationId"] for operation in operations]
    assert len(set(names)) == len(names)
    assert max(map(len, names)) <= 24
    for operation in operations:
        responses = operation["responses"]
        [content] = (responses.get("200") or responses["202"])["content"].values()
        assert content["schema"], operation
        if operation["x-role"] != "public":
            assert {"401", "403", "503"} <= set(responses)
            assert "InvalidRequest" in str(responses["422"])


def test_middleware_reaches_the_list_routes(shop_store):
    app = create_app(shop_store)
    app.add_middleware(GZipMiddleware, minimum_size=1)
    with start_service(shop_store, app) as api:
        for path in ("/recommend/1", "/popular", "/items/1/similar", "/versions"):
            assert api.http.get(path).headers["content-encoding"] == "gzip"


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "/recommend/1", "category"),
        ("GET", "/popular", "category"),
        ("GET", "/items/1/similar", "category"),
        ("GET", "/eval/report", "version"),
        ("POST", "/recommend", "none"),
    ],
)
def test_unknown_parameter_is_rejected(api, method, path, allowed):
    response = api.http.request(method, f"{path}?categroy=x")
    [problem] = response.json()["detail"]
    assert (response.status_code, problem["loc"]) == (422, ["query", "categroy"])
    assert allowed in problem["msg"]


def test_many_unknown_keys_produce_one_validation_error(api):
    def get_validation_errors(method, path, body):
        response = api.http.request(method, path, json=body)
        assert response.status_code == 422
        return response.json()["detail"]

    large_object = {f"{key:x}": 0 for key in range(600_000)}
    for call in (
        ("POST", "/recommend", large_object),
        ("POST", "/events", [large_object]),
        ("PUT", "/items", [large_object]),
    ):
        [problem] = get_validation_errors(*call)
        assert "600,000 keys" in problem["msg"]
    assert api.http.post("/events", json=[[]] * 200_000).status_code == 413
    assert len(get_validation_errors("POST", "/events", [EVENT | {"a": 0}] * 10_000)) == 1
    assert len(get_validation_errors("PUT", "/items", [{"item_id": "1", "a": 0}] * 10_000)) == 1


@pytest.mark.parametrize(
    "content", [b"[" * 100_000, b'["\xff"]', b"[{"], ids=["deep", "bytes", "cut"]
)
def test_an_unreadable_body_is_a_422(api, content):
    response = api.http.post(
        "/events", content=content, headers={"Content-Type": "application/json"}
    )
    assert (response.status_code, response.json()["detail"][0]["type"]) == (422, "json_invalid")


def open_stalled_upload(api, sent_bytes):
    client = socket.create_connection(("127.0.0.1", api.port), timeout=30)
    header_template = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n"
    client.sendall(
        header_template % (api.raw_key_header, uploads.MAX_BODY_BYTES) + b" " * sent_bytes
    )
    return client


def test_stalled_uploads_stop_neither_lists_nor_events(api):
    large_body = json.dumps([EVENT] * 10_000)

    def post_large():
        headers = {"Content-Type": "application/json"}
        return api.http.post("/events", content=large_body, headers=headers).status_code

    with ExitStack() as stack:
        for sent_bytes in [1] * 300 + [uploads.MAX_BODY_BYTES - 1] * 4:
            stack.enter_context(open_stalled_upload(api, sent_bytes))
        while post_large() != 503:  # The service may have rejected a stalled upload instead.
            stack.enter_context(open_stalled_upload(api, uploads.MAX_BODY_BYTES - 1))
        assert len(api.items("1")) == len(api.send("POST", "/recommend", {})["items"]) == 10
        assert api.send("POST", "/events", [EVENT])["accepted"] == 1
    wait_until(lambda: post_large() == 200)


def test_stalled_upload_times_out(api, monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_TIMEOUT_SECONDS", 0.1)
    with open_stalled_upload(api, 1) as client:
        assert client.recv(100).startswith(b"HTTP/1.1 408")


def test_schemathesis_finds_no_server_error_and_no_undeclared_response(shop_store, tmp_path):
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance"
    options = f"--seed 0 --checks {checks} --max-examples 25 --phases coverage,fuzzing"
    with start_service(shop_store) as api:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"]
        command += [*options.split(), "--suppress-health-check", "all", "--request-timeout", "120"]
        command += ["--header", f"X-API-Key: {api.admin_headers['X-API-Key']}"]
        process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 0, process.stdout[-5000:] + process.stderr
    assert int(re.search(r"(\d+) generated", process.stdout)[1]) > 300
