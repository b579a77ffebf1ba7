"""The scorer of one scenario: a weighted sum of the features' logarithms, plus corrections from
boosted trees and a small network."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgat.kernels.arrays import Floats, as_readonly
from mgat.kernels.compilation import kernel
from mgat.recommendation.ranker.forest import Forest
from mgat.recommendation.ranker.network import Network
from mgat.storage.version import Arrays, add_prefix

_BITS_OF_ONE, _LOG_PER_BIT = np.int32(0x3F800000), np.float32(np.log(2) / 2**23)
_CHUNK_SIZE = 1500
"""Candidates per chunk, so that their features and logarithms fit in the CPU cache."""


@dataclass(frozen=True)
class Scorer:
    names: NDArray[np.str_]
    """The feature names, in the order by which the other fields index them."""
    scales: Floats
    weights: Floats
    forest: Forest
    new: Floats
    """The score offset of a new item, and the number of new items that it was calibrated for."""
    network: Network | None = None

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Scorer:
        forest = Forest(*(arrays[field.name] for field in fields(Forest)))
        network = None
        if "network.last" in arrays:
            network = Network(*(arrays[f"network.{field.name}"] for field in fields(Network)))
        linear = arrays["names"], arrays["scales"], arrays["weights"]
        return cls(*linear, forest, arrays["new"], network)

    def to_arrays(self) -> Arrays:
        arrays = {name: getattr(self, name) for name in ("names", "scales", "weights", "new")}
        network = add_prefix("network", vars(self.network)) if self.network else {}
        return arrays | vars(self.forest) | network

    @cached_property
    def feature_names(self) -> list[str]:
        return list(self.names.tolist())

    @cached_property
    def required_features(self) -> set[str]:
        """The feature names and their prefixes (up to the first underscore)."""
        return {*self.feature_names, *(name.split("_")[0] for name in self.feature_names)}

    def score_features(self, features: Mapping[str, NDArray[Any]]) -> Floats:
        return self.predict(np.array([features[name] for name in self.feature_names], np.float32))

    def predict(self, columns: Floats) -> Floats:
        """Return a score per candidate of `columns`, a (features, candidates) matrix."""
        scores = np.empty(columns.shape[1], np.float32)
        for start in range(0, len(scores), _CHUNK_SIZE):
            chunk = np.ascontiguousarray(columns[:, start : start + _CHUNK_SIZE])
            linear, network = self.predict_linear_and_network(chunk)
            scores[start : start + len(linear)] = linear + network + self.forest.predict(chunk)
        return scores

    def predict_linear_and_network(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return the linear score and the network's correction."""
        terms = compute_signed_logs(columns, self.scales)
        linear = _compute_weighted_sum(terms, as_readonly(self.weights))
        return linear, self.network.predict(terms) if self.network else np.zeros_like(linear)

    def prune_features(self) -> Scorer:
        """Return a scorer without the features that affect no score."""
        if self.network:
            return self
        is_used = self.weights != 0
        is_used[self.forest.features] = is_used[0] = True
        forest = replace(
            self.forest, features=(is_used.cumsum(dtype=np.int32) - 1)[self.forest.features]
        )
        return Scorer(
            self.names[is_used], self.scales[is_used], self.weights[is_used], forest, self.new
        )

    def compute_new_item_offset(self, new_item_count: int) -> float:
        """Return the score offset of a new item. It decreases with `new_item_count`, because all
        new items split the same demand."""
        offset, reference_count = self.new.tolist()
        return float(offset - np.log(max(1, new_item_count / reference_count)))


def compute_signed_logs(columns: Floats, scales: Floats) -> Floats:
    """Return sign(value) * log(1 + |value| / scale), interpolated linearly between powers of two.
    That approximation only needs the float's bits reinterpreted as an integer."""
    return _compute_signed_logs(np.ascontiguousarray(columns), as_readonly(scales))


@kernel
def _compute_signed_logs(columns: Floats, scales: Floats) -> Floats:
    out, unity = np.empty_like(columns), np.float32(1)
    for row in range(len(scales)):
        factor = unity / scales[row]
        for column in range(out.shape[1]):
            value = columns[row, column]
            bits = np.float32(unity + abs(value) * factor).view(np.int32)
            magnitude = np.float32(np.int32(bits - _BITS_OF_ONE)) * _LOG_PER_BIT
            out[row, column] = -magnitude if value < 0 else magnitude
    return out


@kernel
def _compute_weighted_sum(terms: Floats, weights: Floats) -> Floats:
    scores = np.zeros(terms.shape[1], np.float32)
    for row in range(len(weights)):
        for column in range(len(scores) if weights[row] else 0):
            scores[column] += weights[row] * terms[row, column]
    return scores
