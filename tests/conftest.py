import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mgat.maintenance.backup import restore_backup
from tests.support import processes
from tests.support.homes import build_cached_store
from tests.support.shops import CPU_TRAINING, copy_store, open_test_store, skip_unless_installed

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Each of the many processes that tests start would compile every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
gc.set_threshold(50_000)  # The same threshold as the CLI.
DIRECTORY_ORDER = ["release", "ingestion", "model", "storage", "operations", "trainer", "service"]
SLOW_FIXTURES = {"trained_store", "postgres", "redis_server", "s3_server"}
SLOW_DIRECTORIES = {"dashboard", "operations", "release", "trainer"}


def pytest_xdist_auto_num_workers(config):
    """Run selected files in this process, and the whole suite on one more worker than cores.

    Many tests wait for servers. Each worker takes about 1.5 GB.
    """
    if config.args_source is not pytest.Config.ArgsSource.TESTPATHS:
        return 0
    # Spin-waiting threads would use the other workers' cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("GOMP_SPINCOUNT", "0")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return min(os.cpu_count() + 1, 4)


def pytest_itemcollected(item):
    """Mark tests that train, or start a server or a browser, as slow."""
    has_slow_fixture = SLOW_FIXTURES & set(item.fixturenames) or "postgresql" in item.name
    if has_slow_fixture or item.path.parent.name in SLOW_DIRECTORIES:
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


def fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI: {report.longrepr}"
    return report


def pytest_collection_modifyitems(items):
    """Sort tests so that other workers need no kernels while one compiles them. Long files
    follow."""

    def get_directory_rank(item):
        directory = Path(item.path).parent.name
        return (
            DIRECTORY_ORDER.index(directory)
            if directory in DIRECTORY_ORDER
            else len(DIRECTORY_ORDER)
        )

    items.sort(key=get_directory_rank)


def pytest_collection_finish():
    """Freeze the heap: the service's garbage collection on each version load would scan torch."""
    gc.freeze()


def pytest_unconfigure():
    """At exit, Triton's bindings print every frozen object as a leak."""
    gc.unfreeze()


@pytest.fixture(scope="session")
def trained_store(tmp_path_factory):
    """A read-only store with the trained synthetic shop. Tests that write use `shop_store`."""
    from tests.support.training import (
        train_synthetic_shop,  # Loads torch, which most tests do not need.
    )

    return build_cached_store(
        train_synthetic_shop,
        tmp_path_factory.mktemp("trained"),
        hide_purchased=True,
        train=CPU_TRAINING,
    )


@pytest.fixture
def shop_store(trained_store, tmp_path):
    return copy_store(trained_store, tmp_path / "shop")


@pytest.fixture
def store(tmp_path):
    return open_test_store(tmp_path / "home")


@pytest.fixture(scope="session")
def postgres():
    skip_unless_installed(processes.find_postgres_program("initdb"), "PostgreSQL")
    with processes.start_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def any_store(request, tmp_path):
    url = (
        request.getfixturevalue("postgres").create_test_database()
        if request.param == "postgresql"
        else None
    )
    store = open_test_store(tmp_path / "home", database_url=url)
    yield store
    store.engine.dispose()


@pytest.fixture
def any_shop(any_store, trained_store):
    """A copy of `trained_store`, on SQLite and on PostgreSQL."""
    restore_backup(any_store, trained_store.settings.home, replace=False)
    return any_store


@pytest.fixture
def redis_server():
    skip_unless_installed(shutil.which("redis-server"), "Redis")
    with processes.Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with processes.S3() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name, value in s3_server.variables.items():
        monkeypatch.setenv(name, value)
    return s3_server
