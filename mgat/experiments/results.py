"""Computing experiment results, and stopping experiments."""

from typing import Any, Literal

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, Field

from mgat import clock
from mgat.attribution import exclusions
from mgat.errors import ConflictError, QueryError
from mgat.experiments import definitions, statistics
from mgat.experiments.conclusion import Verdict, add_warnings, build_conclusion
from mgat.experiments.statistics import Lift, Sample
from mgat.storage import experiments, placements, registry
from mgat.storage.attribution_schema import experiments as experiments_table
from mgat.storage.attribution_schema import participants
from mgat.storage.database import allocate_seq
from mgat.storage.experiments import Arm, Experiment
from mgat.storage.log_reader import begin_snapshot
from mgat.storage.store import Store

_DIGITS, _BATCH_SIZE = 6, 1000


class ArmFigures(BaseModel):
    changes: Arm
    users: int
    buyers: int
    revenue: float


class Interval(BaseModel):
    """0.1 is 10% more than in the first arm. Null until that has a buyer."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class Lifts(BaseModel):
    conversion: Interval
    revenue: Interval


class Result(BaseModel):
    name: str
    placement: str
    status: Literal["running", "stopped"]
    started_at: str
    stopped_at: str | None
    winner: str | None = Field(description="The arm that was made the placement.")
    as_of: str = Field(description="When these figures were worked out.")
    arms: dict[str, ArmFigures]
    lift: dict[str, Lifts]
    revenue_cap: float = Field(description="The most that one user counts for in a lift.")
    verdict: Verdict
    conclusion: str
    users_needed: int | None = Field(description="About how many more, as `conclusion` says.")
    excluded_requests: dict[str, int] = Field({}, description="Uncounted requests, by reason.")


def read_results(store: Store, name: str | None = None) -> list[Result]:
    """Return the last computed result of experiment `name`, or of all if None, newest first."""
    query = sa.select(experiments_table).where(experiments_table.c.design.is_not(None))
    with store.engine.connect() as connection:
        if name is not None:
            definitions.get_experiment(connection, name)
            query = query.where(experiments_table.c.name == name)
        rows = connection.execute(query).all()
    results = []
    for row in sorted(rows, key=lambda row: -row.design["started_at"]):
        experiment = Experiment.model_validate(row.design)
        result_fields = row.result or _summarize_sample(
            experiment, _build_sample(experiment, [], []), experiment.started_at, {}
        )
        results.append(
            Result(
                **experiment.model_dump(include={"name", "placement", "winner"}),
                status="stopped" if experiment.stopped_at else "running",
                started_at=clock.format_iso(experiment.started_at),
                stopped_at=clock.format_iso(experiment.stopped_at)
                if experiment.stopped_at
                else None,
                **result_fields,
            )
        )
    return results


def refresh_results(store: Store, name: str | None = None) -> None:
    """Recompute the result of the running experiment `name`, or of all if None."""
    with store.engine.connect() as connection:
        running_experiments = experiments.read_running_experiments(connection).values()
    for experiment in (
        experiment for experiment in running_experiments if name in (None, experiment.name)
    ):
        result_fields = _compute_result(store, experiment)
        with store.engine.begin() as connection:
            allocate_seq(connection, 0)
            if (
                experiments.read_running_experiments(connection).get(experiment.placement)
                == experiment
            ):
                update = experiments_table.update().where(
                    experiments_table.c.name == experiment.name
                )
                connection.execute(update.values(result=result_fields))


def stop_experiment(store: Store, name: str, winner: str | None = None) -> None:
    """Stop experiment `name` and finalize its result.

    The rules of `winner` become the placement's, and its version becomes current. `winner` can also
    be set later, once.
    """
    with store.engine.connect() as connection:
        experiment = definitions.get_experiment(connection, name)
    if winner is not None and winner not in experiment.arms:
        raise QueryError(
            "winner", f"There is no such arm. There are: {', '.join(experiment.arms)}."
        )
    if experiment.winner and winner not in (None, experiment.winner):
        raise ConflictError(f"Arm {experiment.winner!r} has been made the placement already.")
    if winner is not None and not experiment.winner:
        _adopt_winner(store, experiment, winner)
    extra_columns = {} if experiment.stopped_at else {"result": _compute_result(store, experiment)}
    update = {
        "stopped_at": experiment.stopped_at or clock.now(),
        "winner": experiment.winner or winner,
    }
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        if definitions.get_experiment(connection, name) == experiment:
            definitions.save_experiment(
                connection, seq, experiment.model_copy(update=update), **extra_columns
            )


def _adopt_winner(store: Store, experiment: Experiment, winner: str) -> None:
    if (arm := experiment.arms[winner]) is None:
        raise ConflictError(
            f"Arm {winner!r} is a holdout, which has no rules. Stop the experiment without a"
            " winner, and take the placement off the page."
        )
    rules = definitions.apply_arm_overrides(
        arm, placements.get_placement(placements.read_placements(store), experiment.placement)
    )
    if version := arm.get("version"):
        registry.promote_version(store, version)
    placements.write_changes(
        store, {experiment.placement: rules}, ending_experiment=experiment.name
    )


def _compute_result(store: Store, experiment: Experiment) -> dict[str, Any]:
    columns, now = participants.c, clock.now()
    is_participant = (columns.experiment == experiment.id) & (columns.counted == 1)
    is_inactive = (columns.earlier == 0) & (columns.orders == 0)
    counts = [sa.func.count().filter(columns.arm == arm) for arm in range(len(experiment.arms))]
    active_query = sa.select(*columns["arm", "earlier", "orders", "revenue"]).where(
        is_participant, ~is_inactive
    )
    with store.engine.connect() as connection:
        begin_snapshot(connection)
        inactive_counts = connection.execute(
            sa.select(*counts).where(is_participant, is_inactive)
        ).one()
        # Small batches let list requests acquire the GIL in between.
        rows = connection.execute(active_query.execution_options(yield_per=_BATCH_SIZE))
        batches = [np.array(list(map(tuple, batch))) for batch in rows.partitions()]
        excluded_counts = exclusions.read_counts(connection, experiment.id)
        has_placement = experiment.placement in placements.apply_changes(
            {}, placements.read_changes(connection)
        )
    sample = _build_sample(experiment, list(inactive_counts), batches)
    return _summarize_sample(experiment, sample, now, excluded_counts, has_placement=has_placement)


def _build_sample(
    experiment: Experiment, inactive_counts: list[int], active_batches: list[Any]
) -> Sample:
    arm_count = len(experiment.arms)
    rows = np.vstack([[(arm, 0.0, 0, 0) for arm in range(arm_count)], *active_batches])
    count = np.ones(len(rows))
    count[:arm_count] = inactive_counts or 0
    return Sample(rows[:, 0].astype(np.int64), count, rows[:, 1], np.sign(rows[:, 2]), rows[:, 3])


def _summarize_sample(
    experiment: Experiment,
    sample: Sample,
    now: int,
    excluded_counts: dict[str, int],
    *,
    has_placement: bool = True,
) -> dict[str, Any]:
    user_counts, buyer_counts = (
        sample.sum_by_arm(values).astype(int).tolist() for values in (1.0, sample.converted)
    )
    revenue_totals, arm_names = (
        sample.sum_by_arm(sample.revenue).round(4).tolist(),
        list(experiment.arms),
    )
    conversion, revenue = (
        statistics.compute_conversion_lifts(sample),
        statistics.compute_revenue_lifts(sample),
    )
    warnings = exclusions.describe_counts(excluded_counts)
    if not has_placement:
        warnings.append(f"Placement {experiment.placement!r} was deleted.")
    conclusion = add_warnings(
        build_conclusion(arm_names, user_counts, buyer_counts, conversion, revenue),
        warnings,
        is_valid=has_placement and (any(user_counts) or not excluded_counts),
    )
    return {
        "as_of": clock.format_iso(now),
        "arms": {
            name: {
                "changes": arm,
                "users": user_counts[index],
                "buyers": buyer_counts[index],
                "revenue": revenue_totals[index],
            }
            for index, (name, arm) in enumerate(experiment.arms.items())
        },
        "lift": {
            name: {
                "conversion": _serialize_interval(conversion[index]),
                "revenue": _serialize_interval(revenue[index]),
            }
            for index, name in enumerate(arm_names[1:])
        },
        "revenue_cap": statistics.compute_cap(sample.revenue),
        "verdict": conclusion.verdict,
        "conclusion": conclusion.text,
        "users_needed": conclusion.users_needed,
        "excluded_requests": excluded_counts,
    }


def _serialize_interval(lift: Lift | None) -> dict[str, float]:
    return {name: round(getattr(lift, name), _DIGITS) for name in Interval.model_fields if lift}
