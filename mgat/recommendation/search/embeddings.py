"""User, item and relation embeddings, and folding in a user without the graph."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Rows, as_readonly
from mgat.kernels.compilation import inline_kernel, kernel
from mgat.kernels.dense import dot, dot_rows
from mgat.recommendation.users.edges import compute_edge_weights
from mgat.recommendation.users.profiles import Profiles
from mgat.storage.version import Arrays

_MAX_ITERATIONS = 20
_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Embeddings:
    """Folding in minimises, over u, with z = e_v * e_r for each of the user's edges, of behaviour
    b and weight w:

    u' base u + sum of (curvature[b] + pull[b] (w - 1)) (u . z)^2 - 2 pull[b] w^2 (u . z)

    which is eq. 14 with everything else fixed.
    """

    users: Floats
    user_rows: Indexes
    """Each user's row of `users`, or -1 for a user excluded from the fit."""
    items: Floats
    relations: Floats
    curvature: Floats
    pull: Floats
    whitener: Floats
    """The inverse square root of `base`."""
    decay: Floats | None = None
    """The decay rate of a user's older edges, as a scalar. If None, every edge has weight 1."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Embeddings:
        return cls(
            **{field.name: arrays[field.name] for field in fields(cls) if field.name in arrays}
        )

    def to_arrays(self) -> Arrays:
        return {name: array for name, array in vars(self).items() if array is not None}

    def fold_in(self, profiles: Profiles, new_vectors: Floats | None = None) -> Floats:
        """Return a vector per profile. `new_vectors` belong to the items indexed after the
        version's."""
        items = (
            as_readonly(self.items),
            as_readonly(self.items[:0] if new_vectors is None else new_vectors),
        )
        weights = compute_edge_weights(profiles, None if self.decay is None else self.decay.item())
        objective: Any = tuple(
            map(as_readonly, (self.relations, self.curvature, self.pull, self.whitener))
        )
        return _fold_in(profiles.rows, weights, items, objective)


def compute_inverse_sqrt(base: np.ndarray) -> Floats:
    values, vectors = np.linalg.eigh(base.astype(np.float64))
    values = np.maximum(values, 1e-6 * values.max() + 1e-12)
    root: Floats = ((vectors / np.sqrt(values)) @ vectors.T).astype(np.float32)
    return root


def build_query_vectors(users: Floats, relation: Floats) -> Floats:
    """Return the queries e_u * e_r, so that eq. 13 is a plain inner product with the items."""
    return users * relation


@kernel
def transform_vectors(matrix: Floats, vectors: Floats) -> Floats:
    """Return `vectors @ matrix.T`, with rounding that is independent of the number of rows."""
    out = np.empty((len(vectors), len(matrix)), np.float32)
    for row in range(len(vectors)):
        for column in range(len(matrix)):
            out[row, column] = dot_rows(matrix, column, vectors, row)
    return out


@kernel
def _fold_in(
    user_rows: Rows,
    edge_weight_matrix: Floats,
    items: tuple[Floats, Floats],
    objective: tuple[Floats, Floats, Floats, Floats],
) -> Floats:
    (indptr, user_items), (relations, curvature, pull, whitener) = user_rows, objective
    known_vectors, new_vectors = items
    dim = known_vectors.shape[1]
    out = np.zeros((len(indptr) - 1, dim), np.float32)
    for row in range(len(out)):
        pairs = np.empty(((indptr[row + 1] - indptr[row]) * len(relations), dim), np.float32)
        weights = np.empty(len(pairs), np.float32)
        target = np.zeros((1, dim), np.float32)
        pair_count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            item = user_items[entry]
            if item >= len(known_vectors) + len(new_vectors):
                continue
            vector = (
                known_vectors[item]
                if item < len(known_vectors)
                else new_vectors[item - len(known_vectors)]
            )
            for behavior in range(len(relations)):
                weight = edge_weight_matrix[entry, behavior]
                if weight:
                    for column in range(dim):
                        pairs[pair_count, column] = vector[column] * relations[behavior, column]
                    _add_scaled_vector(
                        target[0], pull[behavior] * weight * weight, pairs[pair_count]
                    )
                    weights[pair_count] = curvature[behavior] + pull[behavior] * (weight - 1)
                    pair_count += 1
        if pair_count:
            _solve_conjugate_gradient(
                pairs[:pair_count], weights, whitener, transform_vectors(whitener, target), out[row]
            )
    return out


@kernel
def _solve_conjugate_gradient(
    pairs: Floats, weights: Floats, whitener: Floats, residual: Floats, out: Floats
) -> None:
    """Run conjugate gradients in the whitened space, where `base` is the identity. This takes a few
    steps of n d + d^2 each, against n d^2 + d^3 for a direct solve."""
    direction = residual.copy()
    squared_norm = dot(residual[0], residual[0])
    threshold = _TOLERANCE**2 * squared_norm
    for _ in range(_MAX_ITERATIONS):
        if squared_norm <= threshold:
            break
        unwhitened = transform_vectors(whitener, direction)[0]
        curvature_product = np.zeros_like(direction)
        _add_curvature_product(pairs, weights, unwhitened, curvature_product[0])
        product = transform_vectors(whitener, curvature_product)[0]
        _add_scaled_vector(product, np.float32(1), direction[0])
        step = squared_norm / dot(direction[0], product)
        _add_scaled_vector(out, step, unwhitened)
        _add_scaled_vector(residual[0], -step, product)
        squared_norm, previous_squared_norm = dot(residual[0], residual[0]), squared_norm
        for column in range(len(out)):
            direction[0, column] = (
                residual[0, column] + squared_norm / previous_squared_norm * direction[0, column]
            )


@inline_kernel
def _add_curvature_product(pairs: Floats, weights: Floats, vector: Floats, out: Floats) -> None:
    for pair in range(len(pairs)):
        _add_scaled_vector(out, weights[pair] * dot(pairs[pair], vector), pairs[pair])


@inline_kernel
def _add_scaled_vector(total: Floats, weight: float | np.float32, vector: Floats) -> None:
    for column in range(len(total)):
        total[column] += weight * vector[column]
