"""Candidate generation for the ranker. The candidates do not depend on k or offset."""

from dataclasses import replace

import numpy as np

from mgat.kernels.arrays import Floats, Mask
from mgat.kernels.csr import find_in_rows
from mgat.recommendation.lists import CATALOGUE, REQUESTED, TASTE, Eligibility, Lists
from mgat.recommendation.sources.base import Candidates, Context
from mgat.recommendation.users.profiles import BOUGHT_INTENT

N_HISTORY_CANDIDATES, N_NEW_CANDIDATES = 200, 10
DISCOVERY_QUOTA_FACTOR = 1.6
"""Excluding history items leaves capacity for more candidates, and the positive one ranks lower."""
RESOLVED_ITEM_PENALTY = 2.0
"""Subtracted from the score of an item with negative feedback, or of a purchased item in a shop
without repeat purchases. The trees are trained on too few of the former and none of the latter."""


def generate_candidates(context: Context, eligibility: Eligibility) -> Candidates:
    """Return the user's history items and each source's top unseen items, or only the requested
    items. A user without a history gets no candidates."""
    history = context.batch.history
    if context.requested is None:
        candidate_lists = [
            _retrieve_history_items(context),
            _retrieve_unseen_items(context, eligibility),
        ]
    else:
        candidate_lists = [Lists.from_unscored(context.requested, REQUESTED)]
    lists = Lists.empty(
        len(context), sum(candidate_list.depth for candidate_list in candidate_lists)
    )
    lists.fill(candidate_lists, eligibility)
    lists.items[history.indptr[1:] == history.indptr[:-1]] = -1
    rows = lists.to_csr()
    entries = find_in_rows((history.indptr, history.items), rows, context.catalogue.size)
    return Candidates(*rows, entries, lists.reasons[lists.items >= 0])


def get_new_item_mask(context: Context, candidates: Candidates) -> Mask:
    """Return a mask of the candidates with no event in the version or in the user's history."""
    return (candidates.items >= len(context.catalogue.known_items)) & (candidates.entries < 0)


def rank_candidates(context: Context, candidates: Candidates, scores: Floats, n: int) -> Lists:
    """Sort `candidates` by `scores`, and give the first `n` their most verifiable reason."""
    intent = context.batch.history.intent
    is_resolved = intent == 0
    if context.batch.manifest.hide_purchased:
        is_resolved |= intent == BOUGHT_INTENT
    scores -= RESOLVED_ITEM_PENALTY * candidates.gather_history_values(is_resolved, 0)
    lists = Lists.from_csr(candidates.indptr, candidates.items, scores, candidates.reasons)
    items, reasons = lists.items[:, :n], lists.reasons[:, :n]
    rows, ranks = np.nonzero(((reasons == TASTE) | (reasons == CATALOGUE)) & (items >= 0))
    unexplained = rows.searchsorted(np.arange(len(items) + 1)), items[rows, ranks]
    for name in _get_source_quotas(context):
        if len(rows) and (explanation := context.sources[name].explain_items(context, unexplained)):
            reasons[rows[explanation[0]], ranks[explanation[0]]] = explanation[1]
    return lists


def _retrieve_history_items(context: Context) -> Lists:
    history = context.batch.history.truncate_rows(N_HISTORY_CANDIDATES)
    reasons = context.batch.get_history_reasons(history)
    return Lists.from_csr(history.indptr, history.items, history.intent, reasons)


def _retrieve_unseen_items(context: Context, eligibility: Eligibility) -> Lists:
    """Let each source add its quota, and fill the positions that previous sources left empty."""
    profiles = context.batch.profiles
    unseen = replace(eligibility, indptr=profiles.indptr, hidden=profiles.items)
    quotas = _get_source_quotas(context)
    candidates, depth = Lists.empty(len(context), sum(quotas.values()) + N_NEW_CANDIDATES), 0
    for name, quota in quotas.items():
        remaining = unseen.hide_items(candidates.to_csr()) if depth else unseen
        depth += quota
        candidates.extend(
            context.sources[name].propose_candidates(context, remaining, quota), unseen, depth
        )
    for name in context.batch.manifest.shortlist:
        if (
            new_items := context.sources[name].retrieve_new_items(context, unseen, N_NEW_CANDIDATES)
        ).depth:
            candidates.extend(new_items, unseen)
    return candidates


def _get_source_quotas(context: Context) -> dict[str, int]:
    """Return each source's quota. `similar` omits `trending`, since popularity does not imply
    similarity."""
    factor = DISCOVERY_QUOTA_FACTOR if context.discovery else 1
    return {
        name: int(factor * quota)
        for name, quota in context.batch.manifest.shortlist.items()
        if (name, context.scenario) != ("trending", "similar")
    }
