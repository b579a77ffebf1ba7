"""Validating, starting and deleting experiments. Each change takes a position in the log."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from mgat import clock
from mgat.domain.ids import compute_digest
from mgat.domain.rules import Placement
from mgat.errors import ConflictError, NotFoundError, QueryError, format_validation_error
from mgat.storage import placements
from mgat.storage.attribution_schema import excluded_requests, experiments, lock_attribution_tables
from mgat.storage.database import allocate_seq, timestamp_to_seq, upsert_rows
from mgat.storage.experiments import (
    Design,
    Experiment,
    apply_changes,
    get_exposure_sort_key,
    read_changes,
    read_exposures,
    read_pinned_versions,
)
from mgat.storage.schema import merges, select_rows_in, versions
from mgat.storage.store import Store

MAX_EXPERIMENTS = 500
MAX_PINNED_VERSIONS = 3
"""Every worker holds each pinned version in memory."""
_OVERRIDABLE_RULES = (*Placement.model_fields, "version")


def apply_arm_overrides(arm: dict[str, Any], placement: Placement) -> Placement:
    """Return `placement` with the rules of `arm`. A null resets a rule to its default."""
    rules = placement.to_json_dict() | arm | {"version": None}
    return Placement.model_validate(
        {name: value for name, value in rules.items() if value is not None}
    )


def iter_validated_arms(
    design: Design, placement: Placement
) -> Iterator[tuple[str, Placement, str | None]]:
    """Yield the name, rules and version of each arm except holdouts."""
    for name, arm in design.arms.items():
        if arm is None:
            continue
        if unknown_rules := arm.keys() - _OVERRIDABLE_RULES:
            message = f"Arm {name!r}: There is no rule {min(unknown_rules)[:80]!a}."
            raise QueryError("arms", f"{message} There are: {', '.join(_OVERRIDABLE_RULES)}.")
        if not isinstance(arm.get("version"), str | None):
            raise QueryError("arms", f"Arm {name!r}: version must be a version's id.")
        try:
            yield name, apply_arm_overrides(arm, placement), arm.get("version")
        except ValidationError as error:
            problem = ascii(format_validation_error(error))[1:-1][:500]
            raise QueryError("arms", f"Arm {name!r}: {problem}") from None


def get_experiment(connection: sa.Connection, name: str) -> Experiment:
    design = connection.scalar(sa.select(experiments.c.design).where(experiments.c.name == name))
    if design is None:
        raise NotFoundError(f"There is no experiment {name!r}. GET /experiments lists them.")
    return Experiment.model_validate(design)


def start_experiment(
    store: Store,
    name: str,
    design: Design,
    validate_arms: Callable[[Placement], None] | None = None,
) -> None:
    """Start an experiment. Idempotent for the same `design`. `validate_arms` runs only for a new
    `name`."""
    placement = placements.get_placement(placements.read_placements(store), design.placement)
    placements.validate_attributes(
        store, [rules for _, rules, _ in iter_validated_arms(design, placement)]
    )
    with store.engine.connect() as connection:
        is_new = not read_changes(connection).get(name)
    if validate_arms and is_new:
        validate_arms(placement)
    new_experiment = Experiment(
        **vars(design), name=name, id=secrets.token_hex(4), started_at=clock.now()
    )
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        stored_experiments = {
            key: experiment for key, experiment in read_changes(connection).items() if experiment
        }
        if existing_experiment := stored_experiments.get(name):
            is_same_design = (existing_experiment.placement, *existing_experiment.arms.items()) == (
                new_experiment.placement,
                *new_experiment.arms.items(),
            )
            if is_same_design and existing_experiment.stopped_at is None:
                return
            state = (
                "has ended"
                if existing_experiment.stopped_at
                else "is running, and its arms cannot change"
            )
            raise ConflictError(f"Experiment {name!r} {state}. Use another name, or delete it.")
        if running_experiment := apply_changes({}, stored_experiments).get(design.placement):
            raise ConflictError(
                f"Experiment {running_experiment.name!r} is running on that placement. Stop it."
            )
        current_placements = placements.apply_changes({}, placements.read_changes(connection))
        if current_placements.get(design.placement) != placement:
            raise ConflictError(f"Placement {design.placement!r} changed concurrently. Retry.")
        if len(stored_experiments) >= MAX_EXPERIMENTS:
            raise ConflictError(f"At most {MAX_EXPERIMENTS} experiments are kept. Delete some.")
        if (
            len(read_pinned_versions(connection) | new_experiment.pinned_versions)
            > MAX_PINNED_VERSIONS
        ):
            raise ConflictError(
                f"Running experiments can pin at most {MAX_PINNED_VERSIONS} versions."
            )
        if missing_versions := new_experiment.pinned_versions.difference(
            connection.scalars(sa.select(versions.c.id))
        ):
            raise NotFoundError(f"There is no version {min(missing_versions)[:80]!r}.")
        save_experiment(connection, seq, new_experiment, result=None)


def save_experiment(
    connection: sa.Connection, seq: int, experiment: Experiment, **extra_columns: Any
) -> None:
    row = {"name": experiment.name, "seq": seq, "design": experiment.model_dump()}
    upsert_rows(connection, experiments, [row | extra_columns])


def delete_experiment(store: Store, name: str) -> None:
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        experiment_id = get_experiment(connection, name).id
        lock_attribution_tables(connection)
        connection.execute(
            excluded_requests.delete().where(excluded_requests.c.experiment == experiment_id)
        )
        upsert_rows(
            connection, experiments, [{"name": name, "seq": seq, "design": None, "result": None}]
        )


def resolve_merged_arms(
    connection: sa.Connection, experiment: Experiment, linked_ids_by_user: Mapping[str, list[str]]
) -> dict[str, int]:
    """Return the arm index of each user in `linked_ids_by_user`.

    Without a stored exposure, the assignment of the visitor who last logged in is used, because a
    worker may still be buffering that visitor's exposure.
    """
    owners = {
        compute_digest(linked_id): owner
        for owner, ids in linked_ids_by_user.items()
        for linked_id in ids
    }
    exposures = sorted(
        read_exposures(connection, [experiment.id], owners), key=get_exposure_sort_key, reverse=True
    )
    arms = {owners[row.person]: row.arm for row in exposures}
    unexposed_users = [owner for owner in linked_ids_by_user if owner not in arms]
    logins = sorted(
        select_rows_in(connection, merges.c.user_id, unexposed_users), key=lambda row: row.seq
    )
    start_seq = timestamp_to_seq(experiment.started_at)
    last_visitor_by_user = {row.user_id: row.visitor_id for row in logins if row.seq > start_seq}
    return arms | {
        owner: experiment.assign_arm(last_visitor_by_user.get(owner, owner))
        for owner in unexposed_users
    }
