"""The long-running trainer: queues a run on a cron schedule, and runs jobs in a child process."""

import logging
import multiprocessing
import signal
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

from croniter import CroniterError, croniter

from mgat.errors import ConflictError, LockLostError, MgatError
from mgat.log_format import configure_json_logging
from mgat.settings import Settings
from mgat.storage import job_queue, registry
from mgat.storage.database import UNAVAILABLE_ERRORS, hold_lock
from mgat.storage.log_reader import read_head
from mgat.storage.store import Store, open_store

logger = logging.getLogger(__name__)
POLL_SECONDS, RETRY_SECONDS = 1.0, 5.0
_BUSY_EXIT_CODE = 75
HEARTBEAT_FILE = "trainer.alive"


def run_schedule(store: Store, cron: str | None) -> None:
    """Run jobs until SIGTERM or SIGINT. `cron` is in UTC."""
    due = _get_next_run_time(cron)
    stop = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop.set())
    logger.info("Waiting for jobs.%s", f" The first run is at {due}." if due else "")
    delay_seconds = 0.0
    while not stop.wait(delay_seconds):
        delay_seconds = POLL_SECONDS
        try:
            _write_heartbeat(store)
            if due and datetime.now(UTC) >= due:
                job_queue.enqueue_job(store, "train", {"scheduled": True})
                due = _get_next_run_time(cron)
            if (pending_jobs := job_queue.list_unfinished_jobs(store)) and not _supervise_job(
                store, pending_jobs[0], stop
            ):
                delay_seconds = RETRY_SECONDS
        except (*UNAVAILABLE_ERRORS, OSError) as error:
            logger.error("Trying again shortly: %s", error)
            delay_seconds = RETRY_SECONDS


def _get_next_run_time(cron: str | None) -> datetime | None:
    if cron is None:
        return None
    advice = "For 03:00 UTC daily, write '0 3 * * *'."
    # Some programs put the seconds first and others last, so six fields have two meanings.
    if len(cron.split()) > 5:
        raise MgatError(f"--cron {cron!r}: give five fields, without seconds or a year. {advice}")
    try:
        return croniter(cron, datetime.now(UTC)).get_next(datetime)
    except CroniterError as error:
        raise MgatError(f"--cron {cron!r}: {error}. {advice}") from error


def _write_heartbeat(store: Store) -> None:
    (store.settings.home / HEARTBEAT_FILE).touch()


def _supervise_job(store: Store, job: job_queue.Job, stop: threading.Event) -> bool:
    """Run `job` in a child process. Return False if another trainer holds the lock."""
    child = multiprocessing.get_context("spawn").Process(
        target=_run_child_process, args=(store.settings, job.id)
    )
    child.start()
    while child.is_alive() and not stop.is_set():
        child.join(POLL_SECONDS)
        _write_heartbeat(store)
    if stop.is_set():  # The job stays unfinished, so the next trainer starts it again.
        child.terminate()
        child.join()
    elif (
        child.exitcode not in (0, _BUSY_EXIT_CODE)
        and not job_queue.get_job(store, job.id).finished_at
    ):
        message = f"The trainer process died with status {child.exitcode}; -9 may mean no memory."
        logger.error(message, extra={"fields": {"job": job.id}})
        job_queue.fail_job(store, job, message)
    return child.exitcode != _BUSY_EXIT_CODE


def _run_child_process(settings: Settings, job_id: str) -> None:
    configure_json_logging()
    store = open_store(settings)
    try:
        run_job_under_lock(store, job_id)
    except ConflictError:
        sys.exit(_BUSY_EXIT_CODE)


def run_job_under_lock(store: Store, job_id: str) -> None:
    """Raises `ConflictError` if another trainer holds the training lock."""
    try:
        with hold_lock(store.engine, "training", wait=False):
            # Under the lock, a job marked as running has lost its process.
            if not (job := job_queue.get_job(store, job_id)).finished_at:
                run_job(store, job)
    except LockLostError as error:
        logger.error("%s", error, extra={"fields": {"job": job_id}})
        # Another trainer may have restarted the job, and then its status is that trainer's to set.
        with hold_lock(store.engine, "training", wait=False):
            if not (job := job_queue.get_job(store, job_id)).finished_at:
                job_queue.fail_job(store, job, str(error))


def run_job(store: Store, job: job_queue.Job) -> None:
    job_queue.start_job(store, job)
    try:
        result = (
            _run_train_job(store, job) if job.kind == "train" else _run_evaluate_job(store, job)
        )
    except LockLostError:
        raise
    except Exception as error:
        expected = isinstance(error, (MgatError, OSError))
        message = str(error) if expected else traceback.format_exception_only(error)[-1].strip()
        logger.error(message, exc_info=not expected, extra={"fields": {"job": job.id}})
        job_queue.fail_job(store, job, message)
    else:
        summary = result if job.kind == "train" else {"version": result["version"]}
        logger.info("Job done", extra={"fields": {"job": job.id, "kind": job.kind, **summary}})
        job_queue.finish_job(store, job, result)


def _run_train_job(store: Store, job: job_queue.Job) -> dict[str, Any]:
    from mgat.maintenance.retention import expire_events

    expire_events(store)
    latest = registry.list_versions(store)[:1]
    if job.arguments.get("scheduled") and latest and latest[0].log_seq == read_head(store).seq:
        return {"skipped": f"Nothing is new since version {latest[0].id}."}

    from mgat_trainer.progress import Progress
    from mgat_trainer.run import run_training

    run = run_training(
        store, "gated", Progress(quiet=True), allow_warm_start=not job.arguments.get("cold")
    )
    return {
        "version": run.version,
        "verdict": run.verdict.outcome,
        "reason": run.verdict.reason,
        "promoted": run.promoted,
        "held_by_rollback": registry.is_promotion_held(store),
        "start": run.report["training"]["start"],
    }


def _run_evaluate_job(store: Store, job: job_queue.Job) -> dict[str, Any]:
    from mgat_trainer.evaluation.rescoring import score_on_newer_events

    return score_on_newer_events(store, job.arguments["version"])
