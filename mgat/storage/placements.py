"""Stored placements. Each change gets a log position, so every worker applies it to its next
list."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from mgat.domain.items import FIELDS
from mgat.domain.rules import KINDS, Placement
from mgat.errors import ConflictError, NotFoundError, QueryError
from mgat.storage.attribution_schema import experiments
from mgat.storage.database import allocate_seq, upsert_rows
from mgat.storage.schema import items, placements
from mgat.storage.store import Store

MAX_PLACEMENTS = 500
BUILT_IN_PLACEMENTS = {kind: Placement(kind=kind) for kind in KINDS}
STANDARD_FIELDS = ("item_id", *FIELDS)
_MAX_NAMES_IN_ERROR = 100
_CHANGES_QUERY = sa.select(*placements.c["name", "rules"]).where(
    placements.c.seq > sa.bindparam("after")
)
PlacementChanges = Mapping[str, Placement | None]
"""Placements by name. None deletes a placement, or resets a built-in one."""


def read_placements(store: Store) -> dict[str, Placement]:
    with store.engine.connect() as connection:
        return apply_changes({}, read_changes(connection))


def apply_changes(
    current_placements: Mapping[str, Placement], changes: PlacementChanges
) -> dict[str, Placement]:
    stored_placements = {
        name: placement
        for name, placement in {**current_placements, **changes}.items()
        if placement is not None
    }
    return {
        **{str(kind): placement for kind, placement in BUILT_IN_PLACEMENTS.items()},
        **stored_placements,
    }


def get_placement(placements_by_name: Mapping[str, Placement], name: str) -> Placement:
    if name not in placements_by_name:
        raise NotFoundError(
            f"There is no placement {name[:80]!r}. There are: {_format_names(placements_by_name)}."
        )
    return placements_by_name[name]


def read_changes(connection: sa.Connection, after_seq: int = 0) -> PlacementChanges:
    rows = sorted(
        connection.execute(_CHANGES_QUERY, {"after": after_seq}), key=lambda row: row.name
    )
    return {name: rules and Placement.model_validate(rules) for name, rules in rows}


def write_changes(
    store: Store, changes: PlacementChanges, *, ending_experiment: str | None = None
) -> None:
    """Store `changes` atomically. `ending_experiment` is the one whose winner they adopt."""
    validate_attributes(store, [placement for placement in changes.values() if placement])
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        _check_experiment_conflicts(connection, changes, ending_experiment)
        rows: list[dict[str, Any]] = [
            {"name": name, "seq": seq, "rules": placement and placement.to_json_dict()}
            for name, placement in changes.items()
        ]
        upsert_rows(connection, placements, rows)
        count_query = sa.select(sa.func.count(placements.c.rules))
        if connection.execute(count_query).scalar_one() > MAX_PLACEMENTS:
            raise ConflictError(f"At most {MAX_PLACEMENTS} placements can be stored. Delete some.")


def _check_experiment_conflicts(
    connection: sa.Connection, changes: PlacementChanges, ending_experiment: str | None
) -> None:
    """Raise `ConflictError` if a running experiment's placement would be deleted or change kind."""
    stored_placements = apply_changes({}, read_changes(connection))
    query = sa.select(*experiments.c["name", "design"]).where(experiments.c.design.is_not(None))
    for experiment_name, design in connection.execute(query).all():
        name = design["placement"]
        is_running = design["stopped_at"] is None and experiment_name != ending_experiment
        if is_running and name in changes and name in stored_placements:
            replacement = changes[name]
            if replacement is None or replacement.kind != stored_placements[name].kind:
                action = "change kind" if replacement else "be deleted"
                raise ConflictError(
                    f"Placement {name!r} cannot {action} while experiment {experiment_name!r} is"
                    " running on it. Stop the experiment first."
                )


def validate_attributes(store: Store, rules: Collection[Placement]) -> None:
    """Raise `QueryError` if `rules` refer to an attribute that no item has."""
    requested_names = {name for placement in rules for name in placement.attributes}
    require_attributes("filter", requested_names, _scan_attribute_names(store, requested_names))


def require_attributes(
    parameter: str, requested_names: set[str], known_names: Collection[str]
) -> None:
    for name in sorted(requested_names.difference(STANDARD_FIELDS, known_names)):
        names = _format_names(sorted({*STANDARD_FIELDS, *known_names}))
        raise QueryError(parameter, f"No item has the attribute {name[:80]!r}. There are: {names}.")


def _scan_attribute_names(store: Store, requested_names: set[str]) -> set[str]:
    """Return attribute names from the catalogue, stopping once all `requested_names` are found."""
    known_names = set(STANDARD_FIELDS)
    query = sa.select(items.c.attributes).where(items.c.listed, items.c.attributes.is_not(None))
    query = query.execution_options(yield_per=1000)
    with store.engine.connect() as connection, connection.execute(query) as rows:
        while not requested_names <= known_names and (row := rows.fetchone()):
            known_names.update(row.attributes)
    return known_names


def _format_names(names: Collection[str]) -> str:
    text = ", ".join(list(names)[:_MAX_NAMES_IN_ERROR])
    return (
        text
        if len(names) <= _MAX_NAMES_IN_ERROR
        else f"{text} and {len(names) - _MAX_NAMES_IN_ERROR} more"
    )
