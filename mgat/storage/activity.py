"""Queries for recent activity: posted events, imports and training jobs."""

from collections import Counter

import sqlalchemy as sa
from pydantic import BaseModel

from mgat import clock
from mgat.storage.job_queue import Job
from mgat.storage.schema import events, imports, jobs
from mgat.storage.store import Store

MAX_COUNTED_EVENTS = 50_000
_BUCKET_COUNT = 24
_MAX_BEHAVIORS = 20
_MAX_SCANNED_EVENTS = 2000


class Arrivals(BaseModel):
    """Posted events by their own time, over a day, or over less in a busy shop."""

    start: int
    step: int
    counts: list[int]
    behaviors: dict[str, int]
    latest: int | None


def read_arrivals(store: Store, now: int) -> Arrivals:
    """Return a histogram, ending at `now`, of the last `MAX_COUNTED_EVENTS` posted events."""
    recent_events = sa.select(*events.c["behavior", "timestamp"]).order_by(events.c.seq.desc())
    behavior, timestamp = recent_events.limit(MAX_COUNTED_EVENTS).subquery().c
    extent = sa.select(sa.func.count(), sa.func.min(timestamp), sa.func.max(timestamp))
    counts, behavior_counts, step = [0] * _BUCKET_COUNT, Counter[str](), clock.HOUR
    with store.engine.connect() as connection:
        event_count, earliest, latest = connection.execute(extent).one()
        if event_count == MAX_COUNTED_EVENTS:
            step = min(max((now - earliest) // _BUCKET_COUNT, clock.SECOND), step)
        start = now - _BUCKET_COUNT * step
        bucket_query = sa.select(behavior, ((timestamp - start) // step).label("bucket"))
        name_column, bucket_column = bucket_query.where(timestamp >= start).subquery().c
        count_query = sa.select(name_column, bucket_column, sa.func.count())
        for name, bucket, count in connection.execute(
            count_query.group_by(name_column, bucket_column)
        ):
            counts[min(int(bucket), _BUCKET_COUNT - 1)] += count
            behavior_counts[name] += count
    behaviors = dict(behavior_counts.most_common(_MAX_BEHAVIORS))
    return Arrivals(start=start, step=step, counts=counts, behaviors=behaviors, latest=latest)


def read_recent_user_ids(store: Store, limit: int) -> list[str]:
    """Return up to `limit` distinct user ids of the last posted events, newest first."""
    query = sa.select(events.c.user_id).order_by(events.c.seq.desc()).limit(_MAX_SCANNED_EVENTS)
    with store.engine.connect() as connection:
        return list(dict.fromkeys(connection.scalars(query)))[:limit]


def read_last_import_time(store: Store) -> int | None:
    with store.engine.connect() as connection:
        created_at: int | None = connection.scalar(sa.select(sa.func.max(imports.c.created_at)))
    return created_at


def read_last_training_job(store: Store) -> Job | None:
    query = jobs.select().where(jobs.c.kind == "train").order_by(jobs.c.created_at.desc())
    with store.engine.connect() as connection:
        row = connection.execute(query.limit(1)).first()
    return Job.model_validate(row, from_attributes=True) if row else None
