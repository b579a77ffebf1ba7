"""In-memory migration of versions from earlier releases. Their files are never modified."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_Arrays = dict[str, NDArray[Any]]
_RENAMED_PREFIXES = {
    "history.": "events.",
    "cells.": "mgat.ivf.",
    "ranker.": "ranker.next.",
    "popular.statistics": "trending.statistics",
    "popular.trending": "trending.items",
}


def migrate_format_1(
    fields: dict[str, Any], stored_arrays: _Arrays
) -> tuple[dict[str, Any], _Arrays]:
    """Convert to format 2. Format 1 stored neither its source names nor its feature names."""
    arrays = {_migrate_array_name(name): array for name, array in stored_arrays.items()}
    prefixes = {name.split(".")[0] for name in arrays}
    known_sources = (
        "mgat",
        "covisits",
        "trending",
        "atrank",
        "gru",
        "popular",
        "als",
        "knn",
        "ranker",
    )
    sources = ["history", "attributes", *(name for name in known_sources if name in prefixes)]
    candidate_counts = {}
    if "trending" in prefixes:
        candidate_counts = {"mgat": 80, "trending": 20, "covisits": 80}
        arrays["trending.names"] = np.array(
            _build_statistic_names(fields["positive"], fields["target"])
        )
    if "ranker" in prefixes:
        names = np.array(list(fields["training"]["notes"]["feature_gain"]))
        arrays["ranker.next.names"] = names
        arrays["ranker.next.weights"] = np.zeros(len(names), np.float32)
        arrays["ranker.next.scales"] = np.ones(len(names), np.float32)
        arrays["ranker.next.new"] = np.array([0, 1], np.float32)
    return fields | {"format": 2, "sources": sources, "shortlist": candidate_counts}, arrays


def _migrate_array_name(name: str) -> str:
    for old, new in _RENAMED_PREFIXES.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def _build_statistic_names(positive: list[str], target: str) -> list[str]:
    names = [f"item_{name}" for name in (*positive, "reach", "converts", "repeats")]
    for name in positive:
        if name != target:
            names += [f"item_{name}_converts", f"item_{name}_open"]
    for window in (0.02, 0.1, 0.3):
        names += [f"item_{kind}_{window}" for kind in ("events", "sales", "trend")]
    return names
