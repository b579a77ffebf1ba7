"""Stored experiments and their participants."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field
from xxhash import xxh3_64_intdigest

from mgat.domain.rules import Name
from mgat.storage.attribution_schema import experiments, participants
from mgat.storage.schema import select_rows_in

MAX_ARMS = 8
_CHANGES_QUERY = sa.select(*experiments.c["name", "design"]).where(
    experiments.c.seq > sa.bindparam("after")
)
Arm = dict[str, Any] | None
"""Rules that replace the placement's, and perhaps `version`. None is a holdout."""


class Design(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    placement: Name
    arms: Annotated[dict[Name, Arm], Field(min_length=2, max_length=MAX_ARMS)]


class Experiment(Design):
    name: str
    id: str
    """Generated at each start. It salts the assignment of users to arms."""
    started_at: int
    stopped_at: int | None = None
    winner: str | None = None

    def assign_arm(self, user_id: str) -> int:
        return xxh3_64_intdigest(f"{self.id} {user_id}".encode()) % len(self.arms)

    @property
    def pinned_versions(self) -> set[str]:
        return {version for arm in self.arms.values() if arm and (version := arm.get("version"))}


ExperimentChanges = Mapping[str, Experiment | None]
"""Experiments by name. None marks a deleted one."""


def read_changes(connection: sa.Connection, after_seq: int = 0) -> ExperimentChanges:
    rows = connection.execute(_CHANGES_QUERY, {"after": after_seq})
    return {name: design and Experiment.model_validate(design) for name, design in rows}


def apply_changes(
    running_experiments: Mapping[str, Experiment], changes: ExperimentChanges
) -> dict[str, Experiment]:
    """Return the experiments that are running after `changes`, by placement."""
    experiments_by_name = {
        **{experiment.name: experiment for experiment in running_experiments.values()},
        **changes,
    }
    return {
        experiment.placement: experiment
        for experiment in experiments_by_name.values()
        if experiment and experiment.stopped_at is None
    }


def read_running_experiments(connection: sa.Connection) -> dict[str, Experiment]:
    return apply_changes({}, read_changes(connection))


def read_pinned_versions(connection: sa.Connection) -> set[str]:
    return {
        version
        for experiment in read_running_experiments(connection).values()
        for version in experiment.pinned_versions
    }


def read_exposures(
    connection: sa.Connection, experiment_ids: Collection[str], user_digests: Collection[str]
) -> list[Any]:
    """Return the `participants` rows of `user_digests` in `experiment_ids`."""
    in_experiments = participants.c.experiment.in_(experiment_ids)
    return (
        list(select_rows_in(connection, participants.c.person, user_digests, in_experiments))
        if experiment_ids
        else []
    )


def get_exposure_sort_key(exposure: Any) -> tuple[int, str]:
    """Order exposures by time: the first exposure under any linked id determines the arm."""
    return exposure.met_at, exposure.person
