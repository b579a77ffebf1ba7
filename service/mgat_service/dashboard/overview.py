"""The overview screen's data from the database: event arrivals, versions and warnings."""

from collections.abc import Iterator

from pydantic import BaseModel, Field

from mgat import clock
from mgat.storage import activity, registry
from mgat.storage.job_queue import Job
from mgat.storage.store import Store

_STALE_VERSION_AGE = 7 * clock.DAY
_MAX_QUEUE_WAIT = 10 * clock.MINUTE
_MAX_LISTED_BEHAVIORS = 5


class Overview(BaseModel):
    held: bool = Field(description="Whether a rollback keeps scheduled runs from promoting.")
    versions: list[registry.Entry]
    last_import: int | None
    arrivals: activity.Arrivals
    warnings: list[str]


def read_overview(store: Store) -> Overview:
    now, versions, is_held = (
        clock.now(),
        registry.list_versions(store),
        registry.is_promotion_held(store),
    )
    arrivals = activity.read_arrivals(store, now)
    last_import = activity.read_last_import_time(store)
    warnings = [
        *_iter_version_warnings(versions, is_held, now),
        *_iter_job_warnings(activity.read_last_training_job(store), now),
        *_iter_event_warnings(arrivals, {*store.settings.positive, *store.settings.negative}, now),
    ]
    return Overview(
        held=is_held,
        versions=versions,
        last_import=last_import,
        arrivals=arrivals,
        warnings=warnings,
    )


def _iter_version_warnings(
    versions: list[registry.Entry], is_held: bool, now: int
) -> Iterator[str]:
    if is_held:
        yield "A rollback holds the current version: scheduled runs promote nothing until you do."
    if versions and not (newest := versions[0]).current and not newest.rolled_back:
        gate_note = "" if newest.verdict == "passed" else f" The gate found it {newest.verdict}."
        yield f"The newest version, {newest.id}, is not the current one.{gate_note}"
    for version in versions:
        if version.current and (age := now - version.created_at) > _STALE_VERSION_AGE:
            yield (
                f"The current version is {age // clock.DAY} days old. `mgat schedule` retrains"
                " regularly."
            )


def _iter_job_warnings(job: Job | None, now: int) -> Iterator[str]:
    if job and job.status == "failed":
        yield f"The last training job failed: {job.error}"
    if job and job.status == "queued" and now - job.created_at > _MAX_QUEUE_WAIT:
        yield "A training job is still waiting. Is `mgat schedule` running?"


def _iter_event_warnings(
    arrivals: activity.Arrivals, declared_behaviors: set[str], now: int
) -> Iterator[str]:
    if arrivals.latest is not None and now - arrivals.latest > clock.DAY:
        yield "No event of the last 24 hours has been posted. Has the shop stopped sending them?"
    if undeclared_behaviors := [
        name for name in arrivals.behaviors if name not in declared_behaviors
    ]:
        yield (
            f"Events named {', '.join(undeclared_behaviors[:_MAX_LISTED_BEHAVIORS])} are stored but"
            " not learned from."
            " Add them to the setting `positive` or `negative`."
        )
