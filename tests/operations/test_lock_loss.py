"""PostgreSQL locks survive timeouts, and a holder that loses one commits nothing further."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from mgat.errors import ConflictError, LockLostError
from mgat.maintenance.backup import restore_backup
from mgat.storage import advisory_locks, artifact_tracking, job_queue, registry, schema
from mgat.storage.database import hold_lock
from mgat_trainer import scheduler
from tests.support.processes import PgBouncer, find_system_program, wait_until
from tests.support.shops import open_test_store, republish_version, skip_unless_installed

ADVISORY_LOCKS = (
    "FROM pg_locks WHERE locktype = 'advisory'"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


@pytest.fixture
def database_url(postgres):
    return postgres.create_test_database()


@pytest.fixture
def store(database_url, tmp_path):
    store = open_test_store(tmp_path / "home", database_url=database_url)
    yield store
    store.engine.dispose()


def terminate_lock_backend(store):
    statement = sa.text(f"SELECT pg_terminate_backend(pid, 10000) {ADVISORY_LOCKS}")
    with store.engine.connect() as connection:
        assert connection.scalars(statement).all() == [True]


def assert_lock_is_held(store, name):
    with pytest.raises(ConflictError), hold_lock(store.engine, name, wait=False):
        pass


def set_session_timeouts(store, milliseconds):
    """Set each timeout that the server has, on every new connection of `store`."""

    @sa.event.listens_for(store.engine, "connect")
    def configure_session(connection, record):
        connection.execute(
            f"SELECT set_config(name, '{milliseconds}', false) FROM pg_settings WHERE name IN"
            " ('transaction_timeout', 'idle_in_transaction_session_timeout',"
            " 'statement_timeout', 'lock_timeout')"
        )
        connection.commit()

    store.engine.dispose()


def test_holder_and_waiter_outlast_server_timeouts(store, monkeypatch):
    monkeypatch.setattr(advisory_locks, "HEARTBEAT_SECONDS", 60)
    set_session_timeouts(store, 500)

    def acquire_lock():
        with hold_lock(store.engine, "erasure", wait=True):
            return True

    with ThreadPoolExecutor(1) as pool:
        with hold_lock(store.engine, "erasure", wait=True):
            waiter = pool.submit(acquire_lock)
            time.sleep(1)
            assert not waiter.done()
        assert waiter.result()


def test_lock_outlasts_pgbouncer_idle_transaction_timeout(
    postgres, database_url, tmp_path, monkeypatch
):
    skip_unless_installed(find_system_program("pgbouncer"), "PgBouncer")
    monkeypatch.setattr(advisory_locks, "HEARTBEAT_SECONDS", 0.05)
    pooler = PgBouncer(postgres)
    with open(pooler.command[-1], "a") as configuration:
        configuration.write("idle_transaction_timeout = 1\n")
    with pooler:
        url = database_url.replace(f":{postgres.port}/", f":{pooler.port}/")
        store = open_test_store(tmp_path, database_url=url)
        with hold_lock(store.engine, "training", wait=False), store.engine.connect() as idle:
            idle.exec_driver_sql("SELECT 1")
            wait_until(lambda: "idle transaction timeout" in pooler.log())
            time.sleep(0.5)
            idle.invalidate()
            assert_lock_is_held(store, "training")


def test_run_that_lost_its_lock_publishes_nothing(store, trained_store):
    restore_backup(store, trained_store.settings.home, replace=False)
    version, expected_entries = registry.load_last_good(store), registry.list_versions(store)

    def publish_without_lock():
        with hold_lock(store.engine, "training", wait=False):
            terminate_lock_backend(store)
            republish_version(store, version)

    with pytest.raises(LockLostError, match="training lock was lost"):
        publish_without_lock()
    assert registry.list_versions(store) == expected_entries
    assert set(store.artifacts.list_names("versions")) == {entry.id for entry in expected_entries}


def test_lock_loss_rolls_back_open_transaction_of_its_thread_only(store):
    def commit_without_lock():
        with hold_lock(store.engine, "attribution", wait=True), store.engine.connect() as writer:
            artifact_tracking.mark_for_collection(writer, ["versions/uncommitted"])
            terminate_lock_backend(store)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(job_queue.enqueue_job, store, "train", {}).result()
            writer.commit()

    with pytest.raises(LockLostError):
        commit_without_lock()
    assert len(job_queue.list_unfinished_jobs(store)) == 1
    for _ in range(store.engine.pool.size()):  # No pooled connection may still hold the insert.
        with store.engine.begin() as connection:
            assert connection.scalars(sa.select(schema.garbage_candidates)).all() == []


def test_reader_that_lost_its_lock_fails_on_exit(store):
    with (
        pytest.raises(LockLostError, match="erasure lock was lost"),
        hold_lock(store.engine, "erasure", wait=True),
    ):
        terminate_lock_backend(store)


def test_garbage_collection_that_lost_its_lock_removes_nothing(store, monkeypatch):
    with store.artifacts.create_staging_directory() as staged:
        (staged / "file").touch()
        with artifact_tracking.store_artifacts(store, {"versions/unregistered": staged}):
            pass

    def lose_lock(connection):
        terminate_lock_backend(store)
        return set()

    monkeypatch.setattr(artifact_tracking, "read_referenced_keys", lose_lock)
    with pytest.raises(LockLostError):
        artifact_tracking.collect_garbage(store)
    assert list(store.artifacts.list_names("versions")) == ["unregistered"]


def test_job_that_lost_its_lock_fails_with_the_cause(store, monkeypatch):
    monkeypatch.setattr(scheduler, "_run_train_job", lambda *_: terminate_lock_backend(store) or {})
    job = job_queue.enqueue_job(store, "train", {})
    scheduler.run_job_under_lock(store, job.id)
    job = job_queue.get_job(store, job.id)
    assert job.status == "failed"
    assert "training lock was lost" in job.error


def test_job_restarted_by_another_trainer_keeps_its_status(store, monkeypatch):
    job = job_queue.enqueue_job(store, "train", {})
    with ThreadPoolExecutor(1) as other_trainer:
        other_locks = ExitStack()

        def transfer_lock(*_):
            terminate_lock_backend(store)
            lock = hold_lock(store.engine, "training", wait=False)
            other_trainer.submit(other_locks.enter_context, lock).result()
            return {}

        monkeypatch.setattr(scheduler, "_run_train_job", transfer_lock)
        with pytest.raises(ConflictError):
            scheduler.run_job_under_lock(store, job.id)
        other_trainer.submit(other_locks.close).result()
    assert job_queue.get_job(store, job.id).status == "running"
