"""Every source by name, and the models that chain them."""

from mgat.errors import BrokenVersionError
from mgat.recommendation.sources.atrank import Atrank
from mgat.recommendation.sources.attributes import Attributes
from mgat.recommendation.sources.base import Source
from mgat.recommendation.sources.covisits import Covisits
from mgat.recommendation.sources.factors import Factors
from mgat.recommendation.sources.frequent import Frequent
from mgat.recommendation.sources.gru import Gru
from mgat.recommendation.sources.history import History
from mgat.recommendation.sources.knn import Knn
from mgat.recommendation.sources.mgat import Mgat
from mgat.recommendation.sources.orders import Orders
from mgat.recommendation.sources.popular import Popular
from mgat.recommendation.sources.ranker import Ranker
from mgat.recommendation.sources.repurchase import Repurchase
from mgat.recommendation.sources.similar_sessions import SimilarSessions
from mgat.recommendation.sources.text import Text
from mgat.recommendation.sources.transitions import Transitions
from mgat.recommendation.sources.trending import Trending
from mgat.storage.version import Version

SOURCES: dict[str, type[Source]] = {
    "mgat": Mgat,
    "covisits": Covisits,
    "orders": Orders,
    "transitions": Transitions,
    "similar_visits": SimilarSessions,
    "text": Text,
    "repurchase": Repurchase,
    "frequent": Frequent,
    "history": History,
    "trending": Trending,
    "attributes": Attributes,
    "atrank": Atrank,
    "gru": Gru,
    "popular": Popular,
    "als": Factors,
    "knn": Knn,
    "ranker": Ranker,
}

MODELS: dict[str, tuple[str, ...]] = {
    "ranker": ("ranker", "mgat", "popular"),
    "blend": ("history", "mgat", "popular"),
    "atrank": ("atrank", "mgat", "popular"),
    "gru": ("gru", "popular"),
    "mgat": ("mgat", "popular"),
    "history": ("history", "popular"),
    "repurchase": ("repurchase", "trending", "popular"),
    "frequent": ("frequent", "trending", "popular"),
    "covisits": ("covisits", "popular"),
    "orders": ("orders", "popular"),
    "similar_visits": ("similar_visits", "popular"),
    "text": ("text", "popular"),
    "popular": ("popular",),
    "als": ("als", "popular"),
    "knn": ("knn", "popular"),
}
"""Each source in a chain fills the positions that the previous sources left empty."""


def load_sources(version: Version, *, gpu: bool = False) -> dict[str, Source]:
    source_names = version.manifest.sources
    if unknown := [name for name in source_names if name not in SOURCES]:
        raise BrokenVersionError(
            f"Version {version.manifest.id} has the source {unknown[0]}, from a newer mgat."
        )
    return {
        name: source_type(version, name, gpu=gpu)
        for name, source_type in SOURCES.items()
        if name in source_names
    }
