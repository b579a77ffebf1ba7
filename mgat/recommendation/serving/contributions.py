"""What each source adds to a ranker's score of one item."""

from copy import copy
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from mgat.domain.options import Query
from mgat.recommendation.recommender import Recommender
from mgat.recommendation.slices import Slices
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns, Source
from mgat.recommendation.users.histories import Users

_REFERENCE_ITEM_COUNT = 200


class Signal(BaseModel):
    source: str
    effect: float = Field(description="On the score, against a typical item of this ranking.")


def compute_signals(
    recommender: Recommender, users: Users, query: Query, item: int
) -> Slices[list[Signal]]:
    """Return each source's effect on the ranker's score of `item`, largest magnitude first.

    `item` is scored among the top items, then again with each source's features set to their
    median. The result is empty for models other than the ranker.
    """
    if (query.model or recommender.snapshot.manifest.default_model) != "ranker":
        return []
    context, eligibility = recommender.prepare_retrieval(users, query)
    reference_items = recommender.recommend(
        users, replace(query, k=_REFERENCE_ITEM_COUNT)
    ).to_csr()[1]
    context = replace(
        context, requested=np.append(np.int32(item), reference_items[reference_items != item])
    )

    def compute_score(sources: dict[str, Source]) -> float | None:
        lists = sources["ranker"].retrieve_items(replace(context, sources=sources), eligibility, 1)
        return next(iter(lists.scores[lists.items == item].tolist()), None)

    yield
    full_score, signals = compute_score(recommender.sources), []
    for name, source in recommender.sources.items():
        yield
        ablated_score = (
            compute_score(recommender.sources | {name: _ablate_source(source)})
            if full_score
            else None
        )
        if (
            full_score
            and ablated_score is not None
            and (effect := round(full_score - ablated_score, 3))
        ):
            signals.append(Signal(source=name, effect=effect))
    return sorted(signals, key=lambda signal: -abs(signal.effect))


def _ablate_source(source: Source) -> Source:
    def compute_median_features(context: Context, candidates: Candidates) -> FeatureColumns:
        for name, column in source.compute_features(context, candidates):
            yield name, np.full(len(column), np.median(column), np.float32)

    ablated_source = copy(source)
    vars(ablated_source)["compute_features"] = compute_median_features
    return ablated_source
