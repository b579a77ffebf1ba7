"""Explains why an item is or is not in a list, from the records of the pipeline's rules."""

import math
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from mgat.domain.options import MAX_K, Query
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.lists import HISTORY, PINNED, REASONS, Lists, list_reason_names
from mgat.recommendation.live import LiveState
from mgat.recommendation.rules.base import Finding, PipelineRun, find_position
from mgat.recommendation.rules.order import Order
from mgat.recommendation.serving.contributions import Signal, compute_signals
from mgat.recommendation.serving.entries import load_plan_users
from mgat.recommendation.serving.requests import ListRequest, build_plan
from mgat.recommendation.slices import Slices, run_all_slices
from mgat.recommendation.sources.batch import Batch
from mgat.recommendation.users.histories import Users

_MAX_ABLATED_ITEMS, _MAX_DRIVERS = 20, 5
_ROWS_PER_SLICE = 3


class Driver(BaseModel):
    """An item of the user's history that lifts the candidate."""

    item: str
    behavior: str
    rank_without: int | None = Field(description="Null if beyond the first 1,000.")


class Explanation(BaseModel):
    candidate: str
    listed: bool = False
    why: str
    removed_by: str | None = Field(
        None,
        description="unknown, unavailable, filter, exclude, asked_about, one_per_group or kind",
    )
    position: int | None = Field(None, description="Under every rule, among the first 1,000.")
    rank: int | None = Field(None, description="Before boosts, groups, diversity and pins.")
    score: float | None = None
    reason: str | None = None
    factor: float = Field(1, description="The product of the boosts that it matches.")
    tired: bool = Field(False, description="Whether it moves down because the user ignored it.")
    ignored_sessions: int = Field(0, description="Earlier sessions that showed it without a click.")
    drivers: list[Driver] = []
    signals: list[Signal] = []


def explain_candidate(live: LiveState, request: ListRequest, candidate: str) -> Explanation:
    return run_all_slices(explain_in_slices(live, request, candidate))


def explain_in_slices(live: LiveState, request: ListRequest, candidate: str) -> Slices[Explanation]:
    plan, catalogue = build_plan(live, request), live.catalogue
    query, users, item = plan.query, load_plan_users(live, [plan]), catalogue.find_index(candidate)
    if item < 0:
        message = "No event or catalogue entry names it."
        return Explanation(candidate=candidate, removed_by="unknown", why=message)
    live.refresh_trends(query.kind)
    kind, counts = LIST_KINDS[query.kind], [plan.ignored_counts] if plan.ignored_counts else ()
    run = live.recommender.run_pipeline(
        users, replace(query, offset=0, k=MAX_K), ignored_counts=counts
    )
    for restriction in run.restrictions:
        if removal := restriction.rule.explain_item(run, restriction, item):
            return Explanation(
                candidate=candidate, removed_by=removal.removed_by, why=removal.message
            )
    findings = [
        finding
        for record in run.reorderings
        if (finding := record.rule.explain_item(run, record, item))
    ]
    base_query = replace(
        run.query, boost=(), pin=(), diversity=0, one_per_group=False, new_item_every=0
    )
    final_lists, ranking = run.lists, _extract_ranking(run)
    if query.one_per_group and len(catalogue.groups.expand_variants(users.anchors)[1]):
        yield  # `rank` counts the anchors' variants, which `run` did not retrieve.
        ranking = _extract_ranking(live.recommender.run_pipeline(users, base_query))
    position, rank = (
        find_position(final_lists.items[0], item),
        find_position(ranking.items[0], item),
    )
    explanation = Explanation(candidate=candidate, why="", position=position, rank=rank)
    explanation.listed = position is not None and query.offset < position <= query.offset + query.k
    if rank is not None:
        explanation.score = round(float(ranking.scores[0, rank - 1]), 6)
    if reason_position := position or rank:
        reasons = (final_lists if position else ranking).reasons
        explanation.reason = list_reason_names(live.manifest.behaviors)[
            reasons[0, reason_position - 1]
        ]
    elif kind.absence_message and ranking.depth < MAX_K:
        findings.append(Finding(kind.absence_message, "kind"))
    if kind.accepts_model:
        yield
        explanation.signals = yield from compute_signals(live.recommender, users, base_query, item)
        explanation.drivers = (
            (yield from _find_drivers(live, users, base_query, item)) if rank else []
        )
    for finding in findings:
        explanation = explanation.model_copy(update=finding.fields)
        if finding.removed_by:
            explanation.removed_by, explanation.why = finding.removed_by, finding.message
            return explanation
    explanation.why = _format_explanation(explanation, query.k, findings)
    return explanation


def _extract_ranking(run: PipelineRun) -> Lists:
    """Return the first `MAX_K` displayable items of the ranking that `Order` received."""
    lists = next(record.before for record in run.reorderings if isinstance(record.rule, Order))
    items = lists.items[0]
    indexes = np.flatnonzero((items >= 0) & run.catalogue.availability.displayable[items])[:MAX_K]
    return Lists.from_arrays(items[indexes], lists.scores[0, indexes], lists.reasons[0, indexes])


def _find_drivers(live: LiveState, users: Users, query: Query, item: int) -> Slices[list[Driver]]:
    """Return the history items that improve the rank of `item` most, by leave-one-out ablation.

    The user is treated as a visitor with the same events, since an event cannot be removed from a
    trained user vector.
    """
    batch = Batch(live.snapshot, users)
    entries = np.flatnonzero(~np.isin(batch.history.items, users.anchors[1]))[:_MAX_ABLATED_ITEMS]
    ablated_items, repeated_rows = (
        np.append(batch.history.items[entries], -1),
        np.zeros(len(entries) + 1, np.int64),
    )
    events = batch.history_events.take(repeated_rows)
    events = events.filter_entries(events.items != np.repeat(ablated_items, np.diff(events.indptr)))
    visitors = replace(users.take(repeated_rows), indexes=repeated_rows - 1, live_events=events)
    ranks: list[int] = []
    for rows in np.array_split(
        np.arange(len(repeated_rows)), math.ceil(len(repeated_rows) / _ROWS_PER_SLICE)
    ):
        yield
        lists = live.recommender.recommend(visitors.take(rows), query)
        ranks += [find_position(row, item) or MAX_K + 1 for row in lists.items]
    baseline_rank = ranks.pop()
    behaviors = batch.get_history_reasons(batch.history)[entries] - HISTORY
    return [
        Driver(
            item=live.catalogue.get_item_id(int(ablated_items[index])),
            behavior=live.manifest.behaviors[behaviors[index]],
            rank_without=ranks[index] if ranks[index] <= MAX_K else None,
        )
        for index in np.argsort(np.negative(ranks), kind="stable")[:_MAX_DRIVERS].tolist()
        if ranks[index] > baseline_rank
    ]


def _format_explanation(explanation: Explanation, k: int, findings: list[Finding]) -> str:
    is_pinned = explanation.reason == REASONS[PINNED]
    out_of_range_text = f"beyond the first {MAX_K:,}"
    position_text = f"at {explanation.position}" if explanation.position else out_of_range_text
    sentences = [
        f"It is {'pinned ' if is_pinned else ''}{position_text}, and the list has {k} places."
    ]
    if explanation.rank != explanation.position:
        sentences.append(
            "Without the rules it would be"
            f" {f'at {explanation.rank}' if explanation.rank else out_of_range_text}."
        )
    sentences += [finding.message for finding in findings if finding.message]
    if explanation.drivers:
        driver = explanation.drivers[0]
        sentences.append(f"The user's {driver.behavior} of {driver.item!r} lifts it most.")
    return " ".join(sentences)
