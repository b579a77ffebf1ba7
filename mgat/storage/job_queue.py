"""Work that the service queues and a trainer process runs."""

import secrets
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from mgat import clock
from mgat.errors import NotFoundError
from mgat.storage.database import allocate_seq
from mgat.storage.schema import jobs
from mgat.storage.store import Store

JobKind = Literal["train", "eval"]
JOB_RETENTION = 30 * clock.DAY


class Job(BaseModel):
    id: str
    kind: JobKind
    arguments: dict[str, Any]
    status: Literal["queued", "running", "done", "failed"]
    created_at: int
    finished_at: int | None = None
    result: dict[str, Any] | None = None
    error: str | None = None


def enqueue_job(store: Store, kind: JobKind, arguments: dict[str, Any]) -> Job:
    """Queue a job, or return an identical one that is still queued."""
    with store.engine.begin() as connection:
        allocate_seq(connection, 0)
        for job in _select_jobs(connection, jobs.c.status == "queued"):
            if (job.kind, job.arguments) == (kind, arguments):
                return job
        job_id, now = secrets.token_hex(8), clock.now()
        job = Job(id=job_id, kind=kind, arguments=arguments, status="queued", created_at=now)
        connection.execute(jobs.insert().values(job.model_dump()))
        connection.execute(jobs.delete().where(jobs.c.finished_at < now - JOB_RETENTION))
        return job


def get_job(store: Store, job_id: str) -> Job:
    with store.engine.connect() as connection:
        for job in _select_jobs(connection, jobs.c.id == job_id):
            return job
    raise NotFoundError(f"There is no job {job_id!r}.")


def list_unfinished_jobs(store: Store) -> list[Job]:
    """Return the queued and running jobs, oldest first."""
    with store.engine.connect() as connection:
        return _select_jobs(connection, jobs.c.finished_at.is_(None))


def start_job(store: Store, job: Job) -> None:
    _update_job(store, job, status="running")


def finish_job(store: Store, job: Job, result: dict[str, Any]) -> None:
    _update_job(store, job, status="done", result=result, finished_at=clock.now())


def fail_job(store: Store, job: Job, error: str) -> None:
    _update_job(store, job, status="failed", error=error, finished_at=clock.now())


def _update_job(store: Store, job: Job, **fields: Any) -> None:
    with store.engine.begin() as connection:
        connection.execute(jobs.update().where(jobs.c.id == job.id).values(fields))


def _select_jobs(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> list[Job]:
    rows = connection.execute(sa.select(jobs).where(condition).order_by(jobs.c.created_at))
    return [Job.model_validate(dict(row)) for row in rows.mappings()]
