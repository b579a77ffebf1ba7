"""Crashes during artifact writes, connection poolers, a stalled S3, and home permissions."""

import math
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from mgat.domain.events import Event
from mgat.errors import ConflictError
from mgat.maintenance.backup import restore_backup
from mgat.maintenance.erasure import erase_user
from mgat.storage import imports, job_queue, registry
from mgat.storage.artifacts import ArtifactStore
from mgat.storage.database import hold_lock, parse_database_url
from mgat.storage.log_writer import append_events
from tests.support.processes import PgBouncer, find_system_program
from tests.support.serving import start_service
from tests.support.shops import (
    import_frames,
    open_test_store,
    read_stored_events,
    republish_version,
    skip_unless_installed,
)


def build_views(*users):
    return pl.DataFrame({"user_id": users, "item_id": "a", "behavior": "view"})


def list_artifact_keys(store):
    areas = ("imports", "undo", "versions")
    return {f"{area}/{name}" for area in areas for name in store.artifacts.list_names(area)}


class SimulatedCrash(BaseException):
    pass


@pytest.mark.parametrize("step", ["commit_directory", "remove_directory"])
def test_orphaned_artifacts_are_collected_only_by_their_database(
    any_shop, tmp_path, monkeypatch, step
):
    other_store = open_test_store(
        tmp_path / "neighbour", artifacts_url=str(any_shop.artifacts.root)
    )
    import_frames(other_store, build_views("1"))
    initial_keys, commit = list_artifact_keys(any_shop), ArtifactStore.commit_directory

    def simulate_crash(artifacts, *arguments):
        if step == "commit_directory":
            commit(artifacts, *arguments)
        raise SimulatedCrash

    _, import_to_undo = (
        import_frames(any_shop, build_views("u")) if step == "remove_directory" else (None, None)
    )
    with monkeypatch.context() as patch:
        patch.setattr(ArtifactStore, step, simulate_crash)
        with pytest.raises(SimulatedCrash):
            imports.undo_import(any_shop, import_to_undo.id) if import_to_undo else import_frames(
                any_shop, build_views("u")
            )
        if step == "commit_directory":
            with pytest.raises(SimulatedCrash):
                republish_version(any_shop, registry.load_last_good(any_shop))
    registry.prune_versions(other_store)
    assert len(list_artifact_keys(any_shop) - initial_keys) == 2
    erase_user(any_shop, "u")
    assert list_artifact_keys(any_shop) == initial_keys
    erase_user(any_shop, "1")
    assert len(read_stored_events(other_store)) == 1


def test_numbers_that_are_not_finite_are_stored_as_null(any_shop):
    version = registry.load_last_good(any_shop).with_updates(id="diverged")
    report = {"loss": [1.0, math.nan], "ndcg": math.inf}
    assert not registry.publish_version(
        any_shop, version, report, "broken", "It diverged.", "always"
    )
    assert registry.read_report(any_shop, "diverged") == {"loss": [1.0, None], "ndcg": None}
    job = job_queue.enqueue_job(any_shop, "eval", {})
    job_queue.finish_job(any_shop, job, report)
    assert job_queue.get_job(any_shop, job.id).result["ndcg"] is None


def test_pgbouncer_in_transaction_mode(postgres, tmp_path):
    skip_unless_installed(find_system_program("pgbouncer"), "PgBouncer")
    with PgBouncer(postgres) as pooler:
        url = postgres.create_test_database().replace(f":{postgres.port}/", f":{pooler.port}/")
        store, other_store = (open_test_store(tmp_path, database_url=url) for _ in range(2))
        for first, second in [(store, other_store), (other_store, store)] * 2:
            with hold_lock(first.engine, "training", wait=False):
                conflicting_lock = hold_lock(second.engine, "training", wait=False)
                with pytest.raises(ConflictError), conflicting_lock:
                    pass
        batches = [[[Event(str(user), "a", "view", 1)] * 2] for user in range(60)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(append_events, [store, other_store] * 30, batches))
        erase_user(store, "0")
        assert len(read_stored_events(other_store)) == 59


def test_stalled_s3_blocks_neither_writes_nor_lists(trained_store, tmp_path, s3):
    s3.put("stalling")
    store = open_test_store(tmp_path, artifacts_url="s3://stalling/mgat")
    restore_backup(store, trained_store.settings.home, replace=False)
    other = republish_version(store, registry.load_last_good(store), "never")
    store.artifacts.evict_copy(f"versions/{other}")
    with start_service(store) as api, ThreadPoolExecutor(8) as pool:
        s3.process.suspend()
        try:
            stalled = [
                pool.submit(api.send, "POST", f"/versions/{other}/promote") for _ in range(6)
            ]
            stalled.append(pool.submit(import_frames, store, build_views("u")))
            stalled.append(pool.submit(api.send, "DELETE", "/users/2"))
            for item in api.items("1"):
                api.send("POST", "/events", [{"user_id": "1", "item_id": item, "behavior": "buy"}])
                api.send("PUT", "/items", [{"item_id": item, "title": "Bought"}])
                assert item not in api.items("1")
            assert api.items("2") == api.items("nobody")
            assert not any(call.done() for call in stalled)
        finally:
            s3.process.resume()
        assert all(call.result() for call in stalled)


@pytest.mark.parametrize("password", ["se/cret", "se@cr#et", "se%2Fcret"])
def test_password_is_never_parsed_as_the_host(password):
    url = parse_database_url(
        f"postgresql://mgat:{password}@db.example:5432/shop?application_name=a@b"
    )
    assert (url.password, url.host) == (password.replace("%2F", "/"), "db.example")


@pytest.mark.parametrize("shared", [False, True])
def test_world_readable_home_becomes_private(tmp_path, shared):
    def is_accessible_to_others(path):
        return bool(stat.S_IMODE(path.stat().st_mode) & 0o077)

    tmp_path.chmod(0o755)
    (tmp_path / ("index.html" if shared else "mgat.toml")).touch(0o644)
    umask = os.umask(0o022)
    try:
        import_frames(open_test_store(tmp_path), build_views("u"))
    finally:
        os.umask(umask)
    assert is_accessible_to_others(tmp_path) == shared
    accessible_names = {
        entry.name for entry in tmp_path.iterdir() if is_accessible_to_others(entry)
    }
    assert {name for name in accessible_names if not name.endswith(".lock")} <= {"index.html"}
