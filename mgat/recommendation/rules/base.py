"""The interface of a rule, and the record of a pipeline run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mgat.attribution.fatigue import IgnoredCounts
from mgat.domain.filters import Filter
from mgat.domain.options import ListOptions, Query
from mgat.kernels.arrays import Indexes, Longs, Mask, as_readonly
from mgat.recommendation.cache_dependencies import CacheDependencies
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.sources.base import Context
from mgat.recommendation.state.catalogue import Catalogue


class RestrictionRecord(NamedTuple):
    rule: Restriction
    eligibility: Eligibility
    """After the rule."""

    def is_eligible(self, item: int) -> bool:
        """For a run of one row."""
        return bool(self.eligibility.allowed[item]) and item not in self.eligibility.hidden


class ReorderingRecord(NamedTuple):
    rule: Reordering
    before: Lists
    after: Lists


@dataclass(slots=True)
class PipelineRun:
    """One pass of a batch through the pipeline, with a record of each active rule."""

    query: Query
    context: Context
    catalogue: Catalogue
    eligibility: Eligibility
    dependencies: CacheDependencies | None
    ignored_counts: Sequence[IgnoredCounts]
    """For each row, or empty if no row has any."""
    restrictions: list[RestrictionRecord] = field(default_factory=list)
    reorderings: list[ReorderingRecord] = field(default_factory=list)
    ranking: Lists = field(init=False)
    """The kind's candidates, before any reordering."""
    short_rows: Longs = field(init=False)
    """The rows that must run again with a deeper ranking."""
    lists: Lists = field(init=False)
    """The requested page."""

    def restrict_to(self, mask: Mask) -> Eligibility:
        """Return `eligibility` without the items for which `mask` is false."""
        current = self.eligibility
        return Eligibility(as_readonly(current.allowed & mask), current.indptr, current.hidden)

    def list_targets(self) -> list[Target]:
        """Return the targets of the rules that ran, with `same` tests resolved."""
        rules = [
            record.rule for records in (self.restrictions, self.reorderings) for record in records
        ]
        return [target for rule in rules for target in rule.list_targets(self.query)]


class Finding(NamedTuple):
    """What one rule did to one item."""

    message: str
    removed_by: str | None = None
    fields: Mapping[str, object] = {}
    """Values for fields of the explanation."""


class Target(NamedTuple):
    """The items that one `setting` of a rule matches. A preview reports their fraction of
    positions."""

    setting: object
    label: str
    filter: Filter


class Rule:
    tracks_dependencies = False
    """Whether the run's `dependencies` cover every item whose attributes the rule reads."""

    def is_active(self, query: Query) -> bool:
        return True

    def build_cache_key(self, query: Query, catalogue: Catalogue) -> object:
        """Return what the result depends on besides the version, query, user and new items."""
        return None if self.tracks_dependencies else catalogue.fingerprints.total

    def list_targets(self, options: ListOptions) -> list[Target]:
        return []


class Restriction(Rule, ABC):
    """Decides which items are eligible, so that a list still has min(k, eligible) items."""

    @abstractmethod
    def restrict_items(self, run: PipelineRun) -> Eligibility:
        """Return a subset of `run.eligibility`."""

    def explain_item(
        self, run: PipelineRun, record: RestrictionRecord, item: int
    ) -> Finding | None:
        """Called in order, until a rule reports that it removed `item`."""
        return None if record.is_eligible(item) else self.describe_removal(run, item)

    def describe_removal(self, run: PipelineRun, item: int) -> Finding:
        return Finding(f"The rule {type(self).__name__} removes it.", type(self).__name__)


class Reordering(Rule, ABC):
    explains_moves = True
    """Whether an explanation names this rule and the positions before and after it."""

    @abstractmethod
    def reorder_lists(self, run: PipelineRun, lists: Lists, length: int) -> Lists:
        """Return lists whose first `length` positions are final. Do not modify `lists`."""

    def get_input_length(self, run: PipelineRun, length: int) -> int:
        """Return how many positions of the input determine the first `length` of the output."""
        return length

    def explain_item(self, run: PipelineRun, record: ReorderingRecord, item: int) -> Finding | None:
        before, after = (
            find_position(lists.items[0], item) for lists in (record.before, record.after)
        )
        if self.explains_moves and before and after and before != after:
            return Finding(f"The rule {type(self).__name__} moves it from {before} to {after}.")
        return None


def find_position(items: Indexes, item: int) -> int | None:
    """Return the 1-based position of `item` in `items`, or None."""
    return next((index + 1 for index in np.flatnonzero(items == item).tolist()), None)


def copy_lists(lists: Lists) -> Lists:
    return Lists(lists.items.copy(), lists.scores.copy(), lists.reasons.copy())
