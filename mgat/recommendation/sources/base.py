"""The `Source` interface and its inputs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgat.domain.options import Scenario
from mgat.kernels.arrays import Codes, Floats, Indexes, Longs, Mask, Rows
from mgat.kernels.csr import CsrTable, expand_row_indexes
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.sources.batch import Batch
from mgat.recommendation.state.catalogue import Catalogue
from mgat.storage.version import Version

FeatureColumns = Iterator[tuple[str, NDArray[Any]]]
"""Named features, each with a value for every candidate."""
LazyColumn = Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class Context:
    """A batch of users and the parameters of their request."""

    batch: Batch
    catalogue: Catalogue
    sources: Mapping[str, Source]
    behavior: str
    scenario: Scenario = "next"
    requested: Indexes | None = None
    """The items to rank, if the request specifies them."""
    discovery: bool = False
    """Whether the request excludes every item in the user's history."""
    required_features: Collection[str] | None = None
    """The names and prefixes of the features that will be read. None means all features."""
    _cache: dict[object, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.batch)

    def needs_feature(self, name: str) -> bool:
        """Return whether a required feature is called `name` or has it as its first word."""
        return self.required_features is None or name in self.required_features

    def iter_history_features(
        self, candidates: Candidates, columns: Mapping[str, tuple[NDArray[Any], float]]
    ) -> FeatureColumns:
        """Yield the required features from `columns`, which holds a value per entry of
        `Batch.history` and a default for other items."""
        for name in filter(self.needs_feature, columns):
            yield name, candidates.gather_history_values(*columns[name])

    def iter_user_features(
        self, candidates: Candidates, columns: Mapping[str, LazyColumn]
    ) -> FeatureColumns:
        """Yield the required features from `columns`, which lazily computes a value per user."""
        for name in filter(self.needs_feature, columns):
            yield name, columns[name]().astype(np.float32).repeat(candidates.lengths)

    def compute_once[Result](self, compute: Callable[[Context], Result]) -> Result:
        """Return `compute(self)`, cached so that retrieval and features reuse the result."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        result: Result = self._cache[compute]
        return result


@dataclass(frozen=True)
class Candidates(CsrTable):
    """Row r of the batch has the candidates indptr[r]:indptr[r + 1]."""

    items: Indexes
    entries: Longs
    """The item's entry in `Batch.history`, or -1 if the user has not interacted with it."""
    reasons: Codes

    @cached_property
    def rows(self) -> Longs:
        return expand_row_indexes(self.indptr)

    @cached_property
    def lengths(self) -> Longs:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def pairs(self) -> Rows:
        return self.indptr, self.items

    @cached_property
    def _history_entries(self) -> tuple[Longs, Longs]:
        indexes = np.flatnonzero(self.entries >= 0)
        return indexes, self.entries[indexes]

    def gather_history_values(self, values: NDArray[Any], default: float) -> Floats:
        """Map `values`, one per entry of `Batch.history`, to the candidates. Others get
        `default`."""
        (indexes, entries), column = self._history_entries, np.empty(len(self.items), np.float32)
        column.fill(default)
        column[indexes] = values[entries]
        return column


class Source:
    """A generator of candidates and features. Subclasses override the methods that they support.

    The result for a row depends on that row alone. A feature never depends on the other candidates,
    so a filter or an exclusion cannot reorder the remaining items.
    """

    quota = 0
    """Its weight in the candidate budget, relative to the quotas of a version's other sources."""
    supports_new_items = False
    """Whether its features are independent of other users' events on the candidate."""

    def __init__(self, version: Version, name: str, *, gpu: bool = False) -> None:
        self.name, self.manifest, self.arrays = name, version.manifest, version.get_arrays(name)

    @property
    def leaky_feature_prefixes(self) -> tuple[str, ...]:
        """The prefixes of the features that are inflated for a user's history items because those
        events were in the training data."""
        return ()

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        """Return up to the `n` best eligible items of each row, best first. The result may also
        contain further items and ineligible ones."""
        return Lists.empty(len(context), 0)

    def propose_candidates(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        """Return this source's candidates for the ranker, among the items known to the version."""
        return self.retrieve_items(context, eligibility, n)

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        """Yield each feature's name and its value for every candidate."""
        yield from ()

    def retrieve_new_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        """Like `retrieve_items`, but among the items that have no event in the version."""
        return Lists.empty(len(context), 0)

    def explain_items(self, context: Context, item_rows: Rows) -> tuple[Mask, int] | None:
        """Return a mask of the items in `item_rows` that have a reason a shopper could verify, and
        that reason's code."""
        return None


def get_source[Kind: Source](
    sources: Mapping[str, Source], name: str, source_type: type[Kind]
) -> Kind:
    source = sources[name]
    assert isinstance(source, source_type)
    return source
