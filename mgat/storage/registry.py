"""The version registry: publishing, promotion, rollback and pruning."""

import logging
import secrets
import time
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from mgat import clock
from mgat.errors import BrokenVersionError, ConflictError, NotFoundError
from mgat.storage import artifact_tracking, log_continuity
from mgat.storage.database import allocate_seq, upsert_rows
from mgat.storage.experiments import read_pinned_versions
from mgat.storage.schema import head, readers, versions
from mgat.storage.store import Store
from mgat.storage.version import Version, read_version, write_version

GateOutcome = Literal["passed", "worse", "broken"]
Promotion = Literal["always", "gated", "never"]
"""`always` promotes unless broken. `gated` requires `passed` and no hold from a rollback."""
READER_TIMEOUT = 2 * clock.MINUTE
NO_VERSION_MESSAGE = "No version has been promoted yet. Run `mgat train`."
logger = logging.getLogger(__name__)


class Entry(BaseModel):
    id: str
    created_at: int
    log_seq: int
    verdict: GateOutcome
    reason: str
    promoted_at: int | None
    rolled_back: bool
    current: bool


def generate_version_id() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + secrets.token_hex(3)


def publish_version(
    store: Store,
    version: Version,
    report: dict[str, Any],
    verdict: GateOutcome,
    reason: str,
    promotion: Promotion,
) -> bool:
    """Write and verify `version`, then register it and apply `promotion` in one transaction.

    Return whether it was promoted.
    """
    manifest = version.manifest
    row = manifest.model_dump(include={"id", "created_at", "log_seq"})
    row |= {"verdict": verdict, "reason": reason, "report": report, "rolled_back": False}
    with store.artifacts.create_staging_directory() as staging_directory:
        write_version(staging_directory, version, report)
        read_version(staging_directory)
        with (
            artifact_tracking.store_artifacts(
                store, {f"versions/{manifest.id}": staging_directory}
            ),
            store.engine.begin() as connection,
        ):
            allocate_seq(connection, 0)
            connection.execute(versions.insert().values(row))
            if promotion == "gated":
                is_promoted = verdict == "passed" and not connection.scalar(sa.select(head.c.held))
            else:
                is_promoted = promotion == "always" and verdict != "broken"
            if is_promoted:
                _make_current(connection, manifest.id, held=False)
    return is_promoted


def list_versions(store: Store) -> list[Entry]:
    """Return the registered versions, newest first."""
    columns = [column for column in versions.c if column.name != "report"]
    is_current = (
        sa.func.coalesce(sa.select(head.c.version_id).scalar_subquery(), "") == versions.c.id
    )
    query = sa.select(*columns, is_current.label("current")).order_by(versions.c.created_at.desc())
    with store.engine.connect() as connection:
        return [Entry.model_validate(dict(row)) for row in connection.execute(query).mappings()]


def get_entry(store: Store, version_id: str | None = None) -> Entry:
    """Return the entry of `version_id`, or of the current version if it is None."""
    version_entries = list_versions(store)
    for candidate in version_entries:
        if candidate.id == version_id or (version_id is None and candidate.current):
            return candidate
    if version_id is None:
        raise NotFoundError(NO_VERSION_MESSAGE)
    names = ", ".join(candidate.id for candidate in version_entries) or "none"
    raise NotFoundError(f"There is no version {version_id!r}. Versions: {names}.")


def read_report(store: Store, version_id: str | None = None) -> dict[str, Any]:
    query = sa.select(versions.c.report).where(versions.c.id == get_entry(store, version_id).id)
    with store.engine.connect() as connection:
        return dict(connection.execute(query).scalar_one())


def load_version(store: Store, version_id: str) -> Version:
    key = f"versions/{version_id}"
    try:
        return read_version(store.artifacts.fetch_directory(key))
    except BrokenVersionError:
        store.artifacts.evict_copy(key)
        raise


def load_last_good(store: Store) -> Version:
    """Load the current version or, if it is corrupt, the latest intact one promoted before it."""
    failure: Exception = NotFoundError(NO_VERSION_MESSAGE)
    for candidate in _list_promoted_versions(store):
        try:
            return load_version(store, candidate.id)
        except (BrokenVersionError, OSError) as error:
            logger.error("%s", error)
            failure = error
    raise failure


def load_usable_version(store: Store, version_id: str) -> Version:
    """Load a registered version. Raise `BrokenVersionError` if its verdict is `broken`."""
    version_entry = get_entry(store, version_id)
    if version_entry.verdict == "broken":
        raise BrokenVersionError(f"Version {version_id} is broken: {version_entry.reason}")
    return load_version(store, version_id)


def promote_version(store: Store, version_id: str) -> None:
    """Make a version current, which also lifts the hold that a rollback set."""
    load_usable_version(store, version_id)
    with store.engine.begin() as connection:
        _make_current(connection, version_id, held=False)


def roll_back_version(store: Store) -> str:
    """Make the previously promoted version current, hold gated promotion, and return its id."""
    current = get_entry(store)
    for candidate in _list_promoted_versions(store)[1:]:
        try:
            load_version(store, candidate.id)
        except BrokenVersionError as error:
            logger.error("%s", error)
            continue
        with store.engine.begin() as connection:
            _make_current(connection, candidate.id, held=True)
            connection.execute(
                versions.update().where(versions.c.id == current.id).values(rolled_back=True)
            )
        return candidate.id
    raise ConflictError(f"No intact version served before {current.id}; see `mgat versions`.")


def is_promotion_held(store: Store) -> bool:
    with store.engine.connect() as connection:
        return bool(connection.scalar(sa.select(head.c.held)))


def mark_in_use(store: Store, reader_id: str, version_id: str) -> None:
    with store.engine.begin() as connection:
        row = {"id": reader_id, "version_id": version_id, "seen_at": clock.now()}
        upsert_rows(connection, readers, [row])
        log_continuity.prune_commits(connection)


def prune_versions(store: Store) -> list[str]:
    """Remove all but the newest `keep_versions`, the last two that served, and those in use or
    in an experiment."""
    version_entries = list_versions(store)
    retained_ids = {
        version_entry.id
        for version_entry in version_entries[: store.settings.keep_versions]
        + _list_promoted_versions(store)[:2]
    }
    with store.engine.begin() as connection:
        allocate_seq(connection, 0)
        connection.execute(readers.delete().where(readers.c.seen_at < clock.now() - READER_TIMEOUT))
        retained_ids.update(connection.scalars(sa.select(readers.c.version_id)))
        retained_ids.update(connection.scalars(sa.select(head.c.version_id)))
        retained_ids.update(read_pinned_versions(connection))
        pruned_ids = [
            version_entry.id
            for version_entry in version_entries
            if version_entry.id not in retained_ids
        ]
        connection.execute(versions.delete().where(versions.c.id.in_(pruned_ids)))
        artifact_tracking.mark_for_collection(
            connection, [f"versions/{version_id}" for version_id in pruned_ids]
        )
    artifact_tracking.collect_garbage(store)
    drop_stale_copies(store)
    return pruned_ids


def drop_stale_copies(store: Store) -> None:
    """Delete this host's copies of S3 directories that the database no longer references."""
    with store.engine.connect() as connection:
        referenced_keys = artifact_tracking.read_referenced_keys(connection)
    store.artifacts.evict_stale_copies(referenced_keys)


def _list_promoted_versions(store: Store) -> list[Entry]:
    """Return the current version, then earlier promoted ones that were not rolled back."""
    promoted_entries = [
        version_entry
        for version_entry in list_versions(store)
        if version_entry.promoted_at and not version_entry.rolled_back
    ]
    return sorted(
        promoted_entries,
        key=lambda version_entry: (version_entry.current, version_entry.promoted_at),
        reverse=True,
    )


def _make_current(connection: sa.Connection, version_id: str, *, held: bool) -> None:
    connection.execute(head.update().values(version_id=version_id, held=held))
    update = versions.update().where(versions.c.id == version_id)
    if not connection.execute(update.values(promoted_at=clock.now(), rolled_back=False)).rowcount:
        raise NotFoundError(f"Version {version_id} has just been pruned.")
