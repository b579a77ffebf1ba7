"""Versions, their reports, and the jobs that make them."""

from typing import Any, Literal

from mgat.domain.fields import Text
from mgat.storage import job_queue, registry
from mgat_service.http.access import require_role
from mgat_service.http.errors import declare_errors
from mgat_service.http.routing import create_router
from mgat_service.routes.dependencies import StoreExecutorDep
from mgat_service.schemas.requests import EvalBody, TrainBody

router = create_router("versions")


@router.get("/eval/report", responses=declare_errors(404))
@require_role("shop")
async def get_report(
    store_executor: StoreExecutorDep, version: Text | Literal[""] = ""
) -> dict[str, Any]:
    """The stored report of a version; by default, of the current one."""
    return await store_executor.call_database(registry.read_report, version or None)


@router.post("/eval", status_code=202, responses=declare_errors(404))
@require_role("admin")
async def evaluate(store_executor: StoreExecutorDep, body: EvalBody | None = None) -> job_queue.Job:
    """Queue the scoring of a version on the events after it. `mgat schedule` runs the job."""
    entry = await store_executor.call_database(registry.get_entry, body.version if body else None)
    return await store_executor.call_database(job_queue.enqueue_job, "eval", {"version": entry.id})


@router.post("/train", status_code=202)
@require_role("admin")
async def train(store_executor: StoreExecutorDep, body: TrainBody | None = None) -> job_queue.Job:
    """Queue a training run, which the gate judges. `mgat schedule` runs the job."""
    return await store_executor.call_database(
        job_queue.enqueue_job, "train", (body or TrainBody()).model_dump()
    )


@router.get("/jobs/{job_id}")
@require_role("shop")
async def get_job(job_id: Text, store_executor: StoreExecutorDep) -> job_queue.Job:
    return await store_executor.call_database(job_queue.get_job, job_id)


@router.get("/versions")
@require_role("shop")
async def list_versions(store_executor: StoreExecutorDep) -> list[registry.Entry]:
    """Newest first."""
    return await store_executor.call_database(registry.list_versions)


@router.post("/versions/{version}/promote", responses=declare_errors(409))
@require_role("admin")
async def promote(version: Text, store_executor: StoreExecutorDep) -> registry.Entry:
    """Make a version current. Every worker switches to it once it has loaded it."""
    await store_executor.call_with_artifacts(registry.promote_version, version)
    return await store_executor.call_database(registry.get_entry, version)
