"""The interface of a list kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from mgat.domain.options import Query, Scenario
from mgat.recommendation.cache_dependencies import CacheDependencies
from mgat.recommendation.lists import NEW_ITEM, REQUESTED, Eligibility, Lists
from mgat.recommendation.sources.base import Context
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.state.trends import Trends
from mgat.storage.version import Manifest, Version


class Retrieval(NamedTuple):
    """The inputs from which a kind generates `depth` candidates for each row of `context`."""

    query: Query
    context: Context
    eligibility: Eligibility
    depth: int
    snapshot: Snapshot
    trends: Trends | None

    def query_source(self, name: str) -> Lists:
        return self.context.sources[name].retrieve_items(self.context, self.eligibility, self.depth)

    def list_unscored_items(self) -> Lists:
        """Return the last fallback: the requested candidates, or else the items without events."""
        if self.context.requested is None:
            return Lists.from_unscored(self.context.catalogue.get_new_items(), NEW_ITEM)
        return Lists.from_unscored(self.context.requested, REQUESTED)


class ListKind(ABC):
    """A kind's candidates, the models that it accepts, its defaults and its cache dependencies."""

    accepts_model = False
    requires_item = False
    lists_history_items = False
    """If true, purchases are not hidden, `one_per_group` is off by default, and no variant replaces
    a sold-out item."""
    uses_trends = False
    """Trends are refreshed on a timer, so its cache key can change without a write."""
    tracks_dependencies = False
    """Whether `record_dependencies` covers every item whose attributes the candidates depend on."""
    absence_message: str | None = None
    """Why an eligible item is not a candidate, if the kind does not rank the whole catalogue."""

    @abstractmethod
    def generate_candidates(self, retrieval: Retrieval) -> Iterator[Lists]:
        """Yield rankings until each row is full. Ineligible and repeated items are skipped."""

    def list_models(self, version: Version | None) -> list[str]:
        """Return the accepted models of `version`, or if it is None, those of any version."""
        return []

    def select_scenario(self, anchor_count: int, *, is_personal: bool) -> Scenario:
        return "next"

    def apply_defaults(self, query: Query, manifest: Manifest) -> Query:
        return query

    def has_new_item_slots(self, query: Query) -> bool:
        """Return whether the setting `new_item_every` applies to `query`."""
        return False

    def build_cache_key(self, catalogue: Catalogue, trends: Trends) -> object:
        """Return what the candidates depend on besides the version, query, user and new items."""
        return None if self.tracks_dependencies else catalogue.fingerprints.total

    def record_dependencies(
        self, retrieval: Retrieval, first_ranking: Lists, dependencies: CacheDependencies
    ) -> None:
        """Add to `dependencies` the items whose attributes were read for `first_ranking`."""
        return
