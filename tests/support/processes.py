"""Runs mgat and its backing servers as subprocesses, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

MGAT = [sys.executable, "-m", "mgat"]
SERVICE_API_KEY = "service-api-key"


def build_torchrun_command(process_count, *program):
    """Return a command that runs `program` in `process_count` processes, on loopback only."""
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={process_count}"]
    address = ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    return ["env", "GLOO_SOCKET_IFNAME=lo", *launcher, *address, *map(str, program)]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {timeout_seconds} s")
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def build_environment(home, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MGAT_")}
    return {**inherited, "MGAT_HOME": str(home), **variables}


def run_mgat(home, *arguments, check=True, **variables):
    command = [*MGAT, *map(str, arguments)]
    result = subprocess.run(
        command, env=build_environment(home, **variables), capture_output=True, text=True
    )
    assert not check or result.returncode == 0, result.stderr
    return result


class Daemon:
    """A process that is killed, with its children, when the `with` block ends."""

    def __init__(self, command, port=None, **options):
        self.command, self.port, self.options = list(map(str, command)), port, options
        self.output = tempfile.TemporaryFile("a+")  # noqa: SIM115

    def start(self):
        self.process = psutil.Popen(
            self.command, stdout=self.output, stderr=self.output, **self.options
        )
        if self.port:
            try:
                wait_until(lambda: is_listening(self.port) or self.process.poll() is not None, 300)
            except TimeoutError:
                self.kill()
                raise
            assert self.process.poll() is None, self.log()
        return self

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                process.kill()
        self.process.wait()

    def log(self):
        self.output.seek(0)
        return self.output.read()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.output.close()


class ApiClientMixin:
    """`get` and `send` use the admin key and expect success. `http` sends the API key."""

    admin_key = None

    @property
    def admin_headers(self):
        return {"X-API-Key": self.admin_key or (self.home / "admin.key").read_text().strip()}

    @property
    def raw_key_header(self):
        """The API key's header line, for requests that are written to a socket."""
        return b"X-API-Key: %s\r\n" % self.http.headers["X-API-Key"].encode()

    def get(self, path, **parameters):
        return self.send("GET", path, params=parameters or None)

    def send(self, method, path, body=None, **options):
        response = self.http.request(
            method, path, json=body, **{"headers": self.admin_headers, **options}
        )
        assert response.is_success, response.text
        return response.json()

    def items(self, user, **parameters):
        return extract_item_ids(self.get(f"/recommend/{user}", **parameters))


class Service(Daemon, ApiClientMixin):
    """`mgat serve` with `SERVICE_API_KEY`. `MGAT_API_KEY=""` leaves the key unconfigured."""

    def __init__(self, home, *arguments, program=MGAT, **variables):
        port, variables = find_free_port(), {"MGAT_API_KEY": SERVICE_API_KEY} | variables
        super().__init__(
            [*program, "serve", "--port", port, *arguments],
            port,
            env=build_environment(home, **variables),
        )
        self.url = f"http://127.0.0.1:{port}"
        key = {"X-API-Key": variables["MGAT_API_KEY"]} if variables["MGAT_API_KEY"] else {}
        self.http = httpx.Client(base_url=self.url, headers=key, timeout=120, trust_env=False)
        self.home, self.admin_key = Path(home), variables.get("MGAT_ADMIN_KEY")


def extract_item_ids(response):
    return [entry["item"] for entry in response["items"]]


class Redis(Daemon):
    def __init__(self, *options):
        port = find_free_port()
        command = ["redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "", *options]
        super().__init__(command, port)
        self.url = f"redis://127.0.0.1:{port}"


class S3(Daemon):
    def __init__(self):
        port = find_free_port()
        super().__init__([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port)
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }

    def put(self, path, content=b""):
        url = f"{self.variables['AWS_ENDPOINT_URL']}/{path}"
        httpx.put(
            url, content=content, headers={"x-amz-acl": "public-read"}, trust_env=False
        ).raise_for_status()


def find_system_program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin")


def find_postgres_program(name):
    paths = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(paths[-1]) if paths else shutil.which(name)


class Postgres:
    def __init__(self, directory):
        self.data_directory, self.port, self.count = directory, find_free_port(), 0
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(directory, self.user)
        self.run("initdb", "-D", directory, "-U", "mgat", "-A", "trust", "-E", "UTF8", "--no-sync")

    def run(self, name, *arguments):
        command = [find_postgres_program(name), *map(str, arguments)]
        subprocess.run(
            command, user=self.user, cwd=self.data_directory, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self.run(
            "pg_ctl",
            "-D",
            self.data_directory,
            "-o",
            options,
            "-l",
            f"{self.data_directory}/log",
            "-w",
            "start",
        )

    def stop(self):
        self.run("pg_ctl", "-D", self.data_directory, "-m", "fast", "-w", "stop")

    def create_test_database(self):
        self.count += 1
        self.run("createdb", "-h", "127.0.0.1", "-p", self.port, "-U", "mgat", f"shop{self.count}")
        return f"postgresql://mgat@127.0.0.1:{self.port}/shop{self.count}"


@contextmanager
def start_postgres():
    with tempfile.TemporaryDirectory(prefix="mgat-postgres-") as directory:
        server = Postgres(directory)
        server.start()
        try:
            yield server
        finally:
            server.stop()


class PgBouncer(Daemon):
    """PgBouncer in transaction mode, which assigns each transaction to any free server session."""

    def __init__(self, postgres):
        port, directory = find_free_port(), Path(postgres.data_directory)
        (directory / "users").write_text('"mgat" ""')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {directory}/users\npool_mode = transaction\n"
        )
        command = [find_system_program("pgbouncer"), directory / "pgbouncer.ini"]
        super().__init__(command, port, user=postgres.user)
