"""Approximate search of a large catalogue, through an inverted file (IVF) of coarse codes."""

from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np

from mgat.kernels.arrays import Floats, Indexes, as_readonly
from mgat.kernels.dense import score_pairs
from mgat.storage.version import Arrays

COSINE_INDEX_NAME = "ivf.directions"
"""The name of the index for cosines, whose vectors have length 1."""
_RESULT_COUNT = 170


@dataclass(frozen=True)
class Ivf:
    """The index, and its search parameters for when every item is allowed."""

    index: Any
    nprobe: int
    rescore_count: int

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str = "ivf") -> Ivf | None:
        if f"{name}.index" not in arrays:
            return None
        index, search_parameters = arrays[f"{name}.index"], arrays[f"{name}.effort"]
        return cls(faiss.deserialize_index(index), *search_parameters.tolist())

    def to_arrays(self, name: str = "ivf") -> Arrays:
        search_parameters = np.array([self.nprobe, self.rescore_count])
        return {
            f"{name}.index": faiss.serialize_index(self.index),
            f"{name}.effort": search_parameters,
        }

    def search(
        self, vectors: Floats, queries: Floats, allowed_fraction: float, norms: Floats | None = None
    ) -> tuple[Indexes, Floats]:
        """Rescore the best items by code exactly, and return the top items and their scores. A
        smaller `allowed_fraction` widens the search. Pass the vectors' `norms` for an index of
        normalized vectors."""
        search_parameters = faiss.SearchParametersIVF()
        search_parameters.nprobe = min(round(self.nprobe / allowed_fraction**0.5), self.index.nlist)
        labels = self.index.search(
            queries, int(self.rescore_count / allowed_fraction), params=search_parameters
        )[1]
        items, rows = labels.astype(np.int32), np.arange(len(labels))[:, None]
        scores = score_pairs(
            queries, as_readonly(vectors), rows.repeat(items.shape[1]), items.ravel()
        )
        scores = scores.reshape(items.shape)
        if norms is not None:
            scores /= norms[items] + 1e-12
        missing = (items < 0) | ~queries.any(axis=1, keepdims=True)
        items[missing], scores[missing] = -1, -np.inf
        top_indexes = rows, np.argsort(-scores)[:, : int(_RESULT_COUNT / allowed_fraction)]
        return items[top_indexes], scores[top_indexes]
