"""The kinds that a model ranks."""

from collections.abc import Iterator
from dataclasses import replace

from mgat.domain.options import Query, Scenario
from mgat.recommendation.cache_dependencies import CacheDependencies
from mgat.recommendation.kinds.base import ListKind, Retrieval
from mgat.recommendation.kinds.related import iter_related_lists
from mgat.recommendation.lists import Lists
from mgat.recommendation.sources.registry import MODELS
from mgat.storage.version import Manifest, Version

_ITEM_SCENARIOS = ("together", "similar")


class RankedKind(ListKind):
    accepts_model = tracks_dependencies = True

    def generate_candidates(self, retrieval: Retrieval) -> Iterator[Lists]:
        query = retrieval.query
        if query.scenario in _ITEM_SCENARIOS:
            yield from iter_related_lists(
                retrieval.context, retrieval.eligibility, retrieval.depth, query.model
            )
        else:
            assert query.model is not None
            yield from map(retrieval.query_source, MODELS[query.model])
        yield retrieval.list_unscored_items()

    def list_models(self, version: Version | None) -> list[str]:
        return version.manifest.models if version else list(MODELS)

    def record_dependencies(
        self, retrieval: Retrieval, first_ranking: Lists, dependencies: CacheDependencies
    ) -> None:
        if retrieval.query.model == "ranker" or retrieval.query.scenario in _ITEM_SCENARIOS:
            history = retrieval.context.batch.history
            dependencies.add_scored_items(first_ranking.to_csr())
            dependencies.add_scored_items((history.indptr, history.items))


class ForYou(RankedKind):
    def has_new_item_slots(self, query: Query) -> bool:
        is_personal = query.model not in ("mgat", "popular")
        return is_personal and query.scenario == "next" and query.candidates is None


class Similar(RankedKind):
    requires_item = True

    def list_models(self, version: Version | None) -> list[str]:
        """Return the accepted models, with the default first."""
        models = super().list_models(version)
        has_scorer = version is None or bool(version.get_arrays("ranker.similar"))
        accepted = ("ranker", "mgat", "popular") if has_scorer else ("mgat", "popular")
        return [name for name in accepted if name in models]

    def select_scenario(self, anchor_count: int, *, is_personal: bool) -> Scenario:
        return "similar"


class Cart(RankedKind):
    def select_scenario(self, anchor_count: int, *, is_personal: bool) -> Scenario:
        if not anchor_count:
            return "next"
        return "cart" if is_personal or anchor_count > 1 else "together"

    def apply_defaults(self, query: Query, manifest: Manifest) -> Query:
        """Without anchors, hide the user's own cart."""
        if query.scenario == "next" and "cart" in manifest.behaviors:
            return replace(query, exclude=(*query.exclude, "cart"))
        return query
