"""Offline estimate of the effect of a placement change on its lists and hits."""

from statistics import NormalDist

import numpy as np
from pydantic import BaseModel, Field

from mgat.domain.filters import Filter
from mgat.domain.options import Query
from mgat.domain.rules import Placement
from mgat.kernels.arrays import Doubles, Indexes, Longs
from mgat.kernels.csr import expand_row_indexes
from mgat.recommendation.kinds import LIST_KINDS
from mgat.recommendation.live import LiveState
from mgat.recommendation.rules import RULES
from mgat.recommendation.serving import samples
from mgat.recommendation.serving.requests import build_query, validate_placement
from mgat.recommendation.serving.samples import Basis, Sample
from mgat.recommendation.state.events import compute_user_key
from mgat.storage import placements

_BATCH_SIZE = 32
_HELD_OUT_WEIGHT = 10
"""One held-out request counts as this many requests from the training data."""
_Z = NormalDist().inv_cdf(0.975)
_BASIS_DESCRIPTIONS: dict[Basis, str] = {
    "since_training": "the last orders of {n:,} users since training, which the model has not seen",
    "test": "{n:,} held-out test requests, as the tested fit ranked them",
    "fitted": "the last orders of {n:,} users. The model has learned from those, so it hits more of"
    " them than it will of new ones, and a loss may be overstated",
}


class Change(BaseModel):
    """Relative: -0.03 is 3% fewer. With a 95% interval."""

    value: float
    low: float
    high: float


class Share(BaseModel):
    """Of all places, those that hold an item which one rule names."""

    rule: str
    before: float
    after: float


class Cost(BaseModel):
    summary: str
    basis: Basis
    requests: int
    hits_before: int = Field(description="Purchased items among those listed.")
    hits_after: int
    change: Change | None = Field(description="Null where the stored placement has no hit.")
    places_changed: float = Field(description="The share of places with an item new to the list.")
    shares: list[Share]


class Preview:
    """Compares two placements on the same historical requests, with the current catalogue. It runs
    in short steps, so that a service can serve lists between them."""

    def __init__(self, live: LiveState, name: str, proposed: Placement) -> None:
        validate_placement(proposed, live.snapshot.version)
        placements.require_attributes(name, proposed.attributes, live.catalogue.attributes.names)
        stored = live.placements.get(name) or Placement.model_validate(
            {"kind": proposed.kind, "k": proposed.k}
        )
        self._live, self._placements = live, (stored, proposed)
        self._scenario = LIST_KINDS[proposed.kind].select_scenario(1, is_personal=True)
        self._filter_by_label = _get_changed_filters(stored, proposed)
        self._row_by_key: dict[int, int] = {}
        self._indexed_user_count = 0 if live.event_count else len(live.snapshot.users)
        self._sample: Sample | None = None
        self._hits: list[Longs] = []
        self._position_counts, self._changed_position_count = (
            np.zeros((2, 1 + len(self._filter_by_label))),
            0,
        )

    def run_step(self) -> bool:
        """Run one step, and return whether work remains."""
        users, processed_count = self._live.snapshot.users, len(self._hits) * _BATCH_SIZE
        if self._indexed_user_count < len(users):
            rows = range(
                self._indexed_user_count, min(self._indexed_user_count + 10_000, len(users))
            )
            self._row_by_key |= {compute_user_key(users[row]): row for row in rows}
            self._indexed_user_count = rows.stop
        elif self._sample is None:
            self._sample = self._select_sample()
        elif processed_count < len(self._sample):
            self._compare_placements(
                self._sample.take(
                    np.arange(
                        processed_count, min(processed_count + _BATCH_SIZE, len(self._sample))
                    )
                )
            )
        else:
            return False
        return True

    def compute_cost(self) -> Cost:
        assert self._sample is not None
        before, after = np.hstack([np.zeros((2, 0)), *self._hits])
        fractions = self._position_counts[:, 1:] / np.maximum(self._position_counts[:, :1], 1)
        cost = Cost(
            summary="",
            basis=self._sample.basis,
            requests=len(self._sample),
            hits_before=int(before.sum()),
            hits_after=int(after.sum()),
            change=_estimate_change(before, after),
            places_changed=self._changed_position_count / max(self._position_counts[1, 0], 1),
            shares=[
                Share(rule=rule, before=old_fraction, after=new_fraction)
                for rule, (old_fraction, new_fraction) in zip(
                    self._filter_by_label, fractions.T.tolist(), strict=True
                )
            ],
        )
        return cost.model_copy(update={"summary": _format_summary(cost)})

    def _select_sample(self) -> Sample:
        """Return the largest held-out sample, or training orders if it is too small."""
        live, scenario = self._live, self._scenario
        held_out = [samples.sample_live_orders(live, scenario, self._row_by_key)]
        uses_default_ranking = all(
            placement.kind == self._placements[1].kind
            and LIST_KINDS[placement.kind].accepts_model
            and not (placement.model or placement.behavior or placement.exclude)
            for placement in self._placements
        )
        if uses_default_ranking and (test_sample := samples.load_test_sample(live, scenario)):
            held_out.append(test_sample)
        largest_sample = max(held_out, key=len)
        if len(largest_sample) * _HELD_OUT_WEIGHT >= samples.MAX_REQUESTS:
            return largest_sample
        training_sample = samples.sample_training_orders(live, scenario)
        return (
            largest_sample
            if len(largest_sample) * _HELD_OUT_WEIGHT >= len(training_sample)
            else training_sample
        )

    def _compare_placements(self, sample: Sample) -> None:
        targets = [dict(self._filter_by_label) for _ in range(len(sample))]
        before, after = lists = [
            self._run_placement(placement, sample, targets) for placement in self._placements
        ]
        (indptr, target_items), catalogue = sample.targets, self._live.catalogue
        rows = expand_row_indexes(indptr)
        hit_masks = [(items[rows] == target_items[:, None]).any(axis=1) for items in lists]
        self._hits.append(np.array([np.bincount(rows, hit, len(sample)) for hit in hit_masks]))
        self._changed_position_count += sum(
            len(np.setdiff1d(new_items[new_items >= 0], old_items))
            for old_items, new_items in zip(before, after, strict=True)
        )
        for side, items in enumerate(lists):
            self._position_counts[side, 0] += np.count_nonzero(items >= 0)
            for row_items, filters in zip(items, targets, strict=True):
                for column, label in enumerate(self._filter_by_label, 1):
                    matches = catalogue.get_filter_mask(filters[label])[row_items[row_items >= 0]]
                    self._position_counts[side, column] += np.count_nonzero(matches)

    def _run_placement(
        self, placement: Placement, sample: Sample, targets: list[dict[str, Filter]]
    ) -> Indexes:
        """Return the lists, and update each row of `targets` from the record of its run."""
        live = self._live
        live.refresh_trends(placement.kind)
        queries = [
            build_query(live, Query(k=0), placement, self._scenario, _get_anchors(sample, row))
            for row in range(len(sample))
        ]
        items = np.full((len(sample), placement.k), -1, np.int32)
        for query in {row_query.digest: row_query for row_query in queries}.values():
            rows = np.flatnonzero([row_query.digest == query.digest for row_query in queries])
            subsample = sample.take(rows)
            run = live.recommender.run_pipeline(
                subsample.users, query, precomputed_ranking=subsample.get_precomputed_ranking()
            )
            items[rows] = run.lists.items
            recorded_filters = {target.label: target.filter for target in run.list_targets()}
            for row in rows:
                targets[row] |= recorded_filters
        return items


def _get_anchors(sample: Sample, row: int) -> tuple[int, ...]:
    indptr, items = sample.users.anchors
    return tuple(items[indptr[row] : indptr[row + 1]].tolist())


def _get_changed_filters(stored: Placement, proposed: Placement) -> dict[str, Filter]:
    """Return the item filter of each rule that differs between the placements, by label."""
    before, after = (
        [target for rule in RULES for target in rule.list_targets(placement)]
        for placement in (stored, proposed)
    )
    common = {target.setting for target in before} & {target.setting for target in after}
    return {
        target.label: target.filter for target in after + before if target.setting not in common
    }


def _estimate_change(before: Doubles, after: Doubles) -> Change | None:
    """Return the relative change of two paired sums, with a delta-method 95% interval."""
    if not before.any():
        return None
    ratio = after.sum() / before.sum()
    error = _Z * np.sqrt(np.square(after - ratio * before).sum()) / before.sum()
    return Change(value=ratio - 1, low=max(ratio - error, 0) - 1, high=ratio + error - 1)


def _format_summary(cost: Cost) -> str:
    if not cost.requests:
        return "There is no past order on which a list of this kind can be tried."
    sentences = [f"This changes {cost.places_changed:.0%} of places."]
    for share in cost.shares:
        direction = "up" if share.after >= share.before else "down"
        sentences.append(
            f"{share.rule} gets {share.after:.0%} of them, {direction} from {share.before:.0%}."
        )
    if (change := cost.change) is None:
        sentences.append(f"It has {cost.hits_after:,} hits, where the stored placement has none.")
    else:
        sign, verb = (-1, "loses") if change.value < 0 else (1, "gains")
        low, high = sorted(round(100 * sign * bound) for bound in (change.low, change.high))
        sentences.append(f"It {verb} {abs(change.value):.0%} of hits ({low} to {high}).")
    return " ".join(
        [*sentences, f"Measured on {_BASIS_DESCRIPTIONS[cost.basis].format(n=cost.requests)}."]
    )
