"""The commands of docker-compose.yml as plain processes, on PostgreSQL, Redis and S3; the demo."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import polars as pl
import pytest

from tests.support.processes import (
    MGAT,
    Daemon,
    Service,
    build_environment,
    find_free_port,
    run_mgat,
    wait_until,
)
from tests.support.shops import SHOP, skip_unless_installed

ROOT = Path(__file__).parents[2]
SECRETS = {
    "POSTGRES_PASSWORD": "a",
    "REDIS_PASSWORD": "b",
    "MGAT_API_KEY": "c",
    "MGAT_ADMIN_KEY": "d",
}


def run_compose_config(*files, secrets=SECRETS):
    plugin = (
        shutil.which("docker")
        and not subprocess.run(["docker", "compose"], capture_output=True).returncode
    )
    skip_unless_installed(plugin or shutil.which("docker-compose"), "Docker Compose")
    command = [*(["docker", "compose"] if plugin else ["docker-compose"]), "--env-file", os.devnull]
    command += [*(f"--file={ROOT / name}" for name in files), "config", "--format=json"]
    return subprocess.run(
        command,
        env={"PATH": os.environ["PATH"], "HOME": str(Path.home()), **secrets},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing):
    result = run_compose_config(
        "docker-compose.yml", secrets={k: v for k, v in SECRETS.items() if k != missing}
    )
    assert result.returncode != 0
    assert missing in result.stderr


def test_compose_files_are_valid_and_have_health_checks():
    services = json.loads(
        run_compose_config("docker-compose.yml", "docker-compose.gpu.yml").stdout
    )["services"]
    assert {name for name, service in services.items() if "healthcheck" in service} == set(
        services
    ) - {"migrate"}
    assert [name for name, service in services.items() if "ports" in service] == ["service"]
    assert all(service["user"] not in ("0", "root") for service in services.values())
    assert services["service"]["build"]["target"] == "service-gpu"
    stages = re.findall(r"^FROM .* AS (\S+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert {
        service["build"]["target"] for service in services.values() if "build" in service
    } <= set(stages)


def test_two_replicas_and_a_trainer(tmp_path, postgres, redis_server, s3):
    services = json.loads(run_compose_config("docker-compose.yml").stdout)["services"]
    s3.put("production")
    variables = {
        **services["service"]["environment"],
        "MGAT_DATABASE_URL": postgres.create_test_database(),
        "MGAT_REDIS_URL": redis_server.url,
        "MGAT_ARTIFACTS_URL": "s3://production/mgat",
        "MGAT_TRAIN": '{"search": false, "epochs": 24, "model": "mgat"}',
        "MGAT_HIDE_PURCHASED": "true",
        "MGAT_KEEP_VERSIONS": "1",
        **s3.variables,
    }
    admin = {"headers": {"X-API-Key": SECRETS["MGAT_ADMIN_KEY"]}}

    def run_job(path):
        job = replica_a.send("POST", path, **admin)
        wait_until(lambda: replica_b.get(f"/jobs/{job['id']}")["finished_at"], 180)
        job = replica_b.get(f"/jobs/{job['id']}")
        assert job["status"] == "done", job
        return job["result"]

    run_mgat(tmp_path / "migrate", *services["migrate"]["command"], **variables)
    SHOP.events.head(30_000).write_csv(tmp_path / "events.csv")
    run_mgat(tmp_path / "laptop", "import", tmp_path / "events.csv", **variables)
    serve = services["service"]["command"]
    assert serve[0] == "serve"
    with ExitStack() as stack:
        # Separate homes, as on separate hosts. The later --host keeps the replicas on loopback.
        replica_a, replica_b = (
            stack.enter_context(
                Service(tmp_path / name, *serve[1:], "--host", "127.0.0.1", **variables)
            )
            for name in "ab"
        )
        assert (
            replica_a.http.get("/health/ready").status_code
            == replica_a.http.get("/recommend/1").status_code
            == 503
        )
        stack.enter_context(
            Daemon(
                [*MGAT, *services["trainer"]["command"]],
                env=build_environment(tmp_path / "t", **variables),
            )
        )
        first = run_job("/train")["version"]
        wait_until(
            lambda: all(
                replica.http.get("/health/ready").json()["version"] == first
                for replica in (replica_a, replica_b)
            )
        )

        top = replica_a.items("1")[0]
        wait_until(lambda: replica_b.http.get("/recommend/1").headers["x-cache"] == "hit")
        replica_a.send("POST", "/events", [{"user_id": "1", "item_id": top, "behavior": "buy"}])
        assert top not in replica_b.items("1")
        replica_a.send("POST", "/events", SHOP.events.slice(30_000, 4000).to_dicts())
        assert run_job("/eval")["slices"]["live"]["requests"] > 100

        replica_b.send("DELETE", "/users/2", **admin)
        assert replica_a.items("2") == replica_a.items("nobody")
        second = run_job("/train")["version"]
        wait_until(lambda: replica_b.get("/recommend/1")["version"] == second)
        replica_a.send("POST", f"/versions/{first}/promote", **admin)
        wait_until(lambda: replica_b.get("/recommend/1")["version"] == first)
        assert replica_b.items("2") == replica_b.items("nobody")
    run_mgat(tmp_path / "fresh", "export", tmp_path / "lists.parquet", **variables)
    assert {"1", "2"} & set(pl.read_parquet(tmp_path / "lists.parquet")["user_id"]) == {"1"}


def test_demo_uses_a_temporary_home(tmp_path):
    port = find_free_port()
    user_settings = {
        "MGAT_DATABASE_URL": f"sqlite:///{tmp_path}/theirs.db",
        "MGAT_ARTIFACTS_URL": str(tmp_path / "theirs"),
    }
    with Daemon(
        [*MGAT, "demo", "--port", port],
        port,
        env=build_environment(tmp_path / "home", **user_settings),
        cwd=tmp_path,
    ) as demo:
        response = httpx.get(
            f"http://127.0.0.1:{port}/recommend/42?behavior=buy", trust_env=False
        ).json()
        home = Path(demo.log().split("synthetic events into ")[1].split(".\n")[0])
        demo.process.terminate()
        demo.process.wait(60)
    assert (response["model"], len(response["items"])) == ("ranker", 10)
    assert not home.exists()
    assert not list(tmp_path.iterdir())
