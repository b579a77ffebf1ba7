"""The items with the most recent activity across users."""

from collections.abc import Iterator

from mgat.recommendation.kinds.base import ListKind, Retrieval
from mgat.recommendation.lists import Lists
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.trends import Trends


class Trending(ListKind):
    uses_trends = True

    def generate_candidates(self, retrieval: Retrieval) -> Iterator[Lists]:
        if retrieval.trends is not None:
            yield retrieval.trends.get_ranking()
        yield retrieval.query_source("popular")
        yield retrieval.list_unscored_items()

    def build_cache_key(self, catalogue: Catalogue, trends: Trends) -> object:
        trends.refresh_ranking()
        return trends.fingerprint
