"""The trainer as a process: killed, out of disk, scheduled."""

import signal
import subprocess
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import polars as pl
import pytest

from mgat.domain.events import Event
from mgat.storage import job_queue, registry
from mgat.storage.database import hold_lock
from mgat.storage.log_writer import append_events
from mgat_trainer import scheduler
from mgat_trainer.scheduler import run_job
from mgat_trainer.synthetic.shop import END
from tests.support import trainers
from tests.support.load import all_succeeded, generate_load, request_recommendations
from tests.support.processes import (
    MGAT,
    Daemon,
    Service,
    build_environment,
    build_torchrun_command,
    run_mgat,
    wait_until,
)
from tests.support.shops import SHOP, republish_version

QUICK_VARIABLES = {"MGAT_TRAIN": '{"search": false, "epochs": 24}', "MGAT_HIDE_PURCHASED": "true"}
TWO_EPOCH_VARIABLES = {"MGAT_TRAIN": '{"search": false, "epochs": 2}'}
MGAT_ONLY_FLAGS = "--model", "mgat"
FLAGS_BY_KILL_STAGE = {
    "Reading events": (),
    "Fitting mgat": (),
    "Training the ranker": (),
    "Scoring on the test split": MGAT_ONLY_FLAGS,
    "Checking the version": MGAT_ONLY_FLAGS,
    trainers.BEFORE_ARTIFACT_COMMIT: MGAT_ONLY_FLAGS,
    trainers.AFTER_ARTIFACT_COMMIT: MGAT_ONLY_FLAGS,
}
"""The flags for each stage at which a trainer is killed. MGAT alone reaches late stages sooner."""


def append_purchases(store, time):
    rows = SHOP.events.filter(pl.col("behavior") == "cart").tail(30)
    append_events(
        store, [[Event(f"{user}", item, "buy", time) for user, item, *_ in rows.iter_rows()]]
    )


def test_killed_or_out_of_disk_trainer_leaves_the_last_version_serving(shop_store):
    home, version_id = shop_store.settings.home, registry.get_entry(shop_store).id
    variables = build_environment(home, **TWO_EPOCH_VARIABLES)
    with Service(home) as api:
        with generate_load(
            api, request_recommendations, client_count=1, pause_seconds=0.1
        ) as state:
            for stage, flags in FLAGS_BY_KILL_STAGE.items():
                assert (
                    trainers.run_trainer(variables, *flags, kill_stage=stage) == -signal.SIGKILL
                ), stage
            # No file may grow past 100 kB: writes fail as they do on a full disk.
            exit_code = trainers.run_trainer(variables, *MGAT_ONLY_FLAGS, max_file_bytes=100_000)
            assert exit_code == trainers.HANDLED_ERROR_EXIT_CODE
        assert all_succeeded(state)
        assert {response.json()["version"] for response in state.results} == {version_id}
        assert all(
            registry.load_version(shop_store, entry.id)
            for entry in registry.list_versions(shop_store)
        )
        api.kill()
        api.start()
        assert api.get("/recommend/1")["version"] == version_id
        assert trainers.run_trainer(variables, *MGAT_ONLY_FLAGS) == 0
        wait_until(lambda: api.get("/recommend/1")["model"] == "mgat")
    assert not list(home.glob("artifacts/staging/tmp*"))
    registered = {entry.id for entry in registry.list_versions(shop_store)}
    assert set(shop_store.artifacts.list_names("versions")) == registered


def test_torchrun_publishes_one_version_with_single_process_metrics(shop_store):
    def run_training(*flags):
        command = build_torchrun_command(
            2, "-m", "mgat", "train", "--model=mgat", "--device=cpu", *flags
        )
        env = build_environment(shop_store.settings.home, **QUICK_VARIABLES)
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)

    single_process_report, result = registry.read_report(shop_store), run_training()
    assert (result.returncode, result.stdout.count("now current")) == (0, 1), result.stderr
    assert len(registry.list_versions(shop_store)) == 2
    assert registry.read_report(shop_store)["metrics"]["ndcg@50"] == pytest.approx(
        single_process_report["models"]["mgat"]["ndcg@50"], abs=1e-3
    )
    invalid_result = run_training("--set", "dimm=3")
    assert (
        invalid_result.returncode,
        invalid_result.stderr.count("Error: Bad training setting"),
    ) == (1, 1)


def test_runs_never_overlap(shop_store):
    with hold_lock(shop_store.engine, "training", wait=False):
        assert (
            "Another training is running"
            in run_mgat(shop_store.settings.home, "train", check=False).stderr
        )


def test_scheduled_run_requires_new_events_and_respects_a_rollback(shop_store):
    def run_scheduled_job():
        job = job_queue.enqueue_job(shop_store, "train", {"scheduled": True})
        run_job(shop_store, job)
        return job_queue.get_job(shop_store, job.id).result

    assert "Nothing is new" in run_scheduled_job()["skipped"]
    republish_version(shop_store, registry.load_last_good(shop_store))
    held = registry.roll_back_version(shop_store)
    append_purchases(shop_store, END)
    result = run_scheduled_job()
    assert (result["verdict"], result["promoted"], result["held_by_rollback"]) == (
        "passed",
        False,
        True,
    )
    assert registry.get_entry(shop_store).id == held
    assert "skipped" in run_scheduled_job()


def test_two_schedulers_make_one_version_and_restart_a_killed_run(shop_store):
    home, first = shop_store.settings.home, registry.get_entry(shop_store).id
    append_purchases(shop_store, END)
    job = job_queue.enqueue_job(shop_store, "train", {"scheduled": True})
    command, env = (
        [*MGAT, "schedule", "--cron", "0 0 1 1 *"],
        build_environment(home, **QUICK_VARIABLES),
    )
    with Daemon(command, env=env):
        wait_until(lambda: job_queue.get_job(shop_store, job.id).status == "running")
    job_queue.enqueue_job(shop_store, "train", {"scheduled": True})
    with Daemon(command, env=env) as daemon, Daemon(command, env=env) as other_daemon:
        wait_until(lambda: "Nothing is new" in daemon.log() + other_daemon.log())
        daemon.process.terminate()
        assert daemon.process.wait(60) == 0
    assert job_queue.get_job(shop_store, job.id).result["start"] == "warm"
    assert [entry.current for entry in registry.list_versions(shop_store)] == [True, False]
    assert run_mgat(home, "rollback").stdout.split()[1] == first
    assert "rolled back" in run_mgat(home, "versions").stdout


def test_schedule_queues_one_run_at_each_cron_time(store, monkeypatch):
    class FakeDatetime(datetime):
        @classmethod
        def now(cls, timezone):
            return current_time

    def advance_clock(store):
        nonlocal current_time
        current_time += timedelta(hours=1)
        if current_time.day == 3:
            signal_handlers[scheduler.signal.SIGTERM]()

    def record_run(store, job, stop):
        runs.append((f"{current_time:%d %H:%M}", job.kind, job.arguments))
        job_queue.fail_job(store, job, "Not run in this test.")
        return True

    current_time, runs, signal_handlers = datetime(2030, 1, 1, tzinfo=UTC), [], {}
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 0)
    monkeypatch.setattr(scheduler, "datetime", FakeDatetime)
    monkeypatch.setattr(scheduler, "_write_heartbeat", advance_clock)
    monkeypatch.setattr(scheduler, "_supervise_job", record_run)
    monkeypatch.setattr(scheduler.signal, "signal", signal_handlers.__setitem__)
    scheduler.run_schedule(store, "0 3 * * *")
    assert runs == [(time, "train", {"scheduled": True}) for time in ("01 03:00", "02 03:00")]


def test_the_version_flag(tmp_path):
    assert run_mgat(tmp_path, "--version").stdout == f"mgat {version('mgat')}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["schedule", "--cron", "nightly"], "0 3 * * *"),
        (["schedule", "--cron", "0 0 3 * * *"], "five fields"),
        (["train", "--set", "dimm=3"], "dimm"),
        (["train", "--set", "dim"], "KEY=VALUE"),
        (["train", "--model", "svd"], "atrank"),
        (["report"], "mgat train"),
        (["export", "out.xlsx"], ".parquet"),
        (["import", "absent.csv"], "no such"),
    ],
)
def test_invalid_arguments_print_an_error_without_a_traceback(tmp_path, arguments, message):
    result = run_mgat(tmp_path, *arguments, check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
