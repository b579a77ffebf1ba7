"""Settings derived from the data, and the few hyperparameters that a search may tune."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mgat_model.config import MgatConfig

MAX_PARAMETERS = 48_000_000
"""The embedding dimension is reduced if the node embeddings would exceed this many values."""


@dataclass(frozen=True)
class Hyperparameters:
    negatives: float = 2.0
    """c, as a multiple of the square root of a behaviour's density."""
    sharpness: float = 2.0
    """A behaviour's weight is its conversion rate to this power."""
    ridge: float = 0.02
    """The L2 penalty, per edge of an average node."""
    text: float = 2.0
    """The weight of an item's text, in average edges."""


def derive_config(
    interactions: Sequence[sp.csr_array],
    target: int,
    hyperparameters: Hyperparameters,
    overrides: dict[str, Any],
) -> MgatConfig:
    n_users, n_items = interactions[0].shape
    edge_counts = np.array([max(matrix.nnz, 1) for matrix in interactions])
    conversion_counts = np.array(
        [matrix.multiply(interactions[target]).nnz for matrix in interactions]
    )
    # Smoothed, so that a behaviour with few events cannot outweigh the others by chance.
    rates = (conversion_counts + 1) / np.maximum(edge_counts + 10, edge_counts[target] / 10)
    rates[target] = 0
    weights = (rates / rates.max()) ** hyperparameters.sharpness if len(rates) > 1 else rates
    # Target pairs are mostly excluded at serving, so they signal preference but not intent.
    weights[target] = 0.7
    weights = np.array(overrides.get("loss_weights", weights / weights.sum()))
    # c and the penalty scale with this, so scaling all edge weights equally changes no list.
    mean_edge_weight = (
        max(sum(float(matrix.sum()) for matrix in interactions), 1) / edge_counts.sum()
    )
    negatives = np.minimum(
        hyperparameters.negatives * np.sqrt(edge_counts / n_users / n_items), 0.9
    )
    degree = 2 * (weights @ edge_counts) / (n_users + n_items)
    derived = {
        "negative_weights": tuple((mean_edge_weight * negatives).tolist()),
        "loss_weights": tuple(weights.tolist()),
        "merge_weights": tuple((weights / weights.sum()).tolist()),
        "l2": float(hyperparameters.ridge * degree * mean_edge_weight**2),
        "dim": select_embedding_dim(n_users, n_items),
        "text_weight": float(hyperparameters.text * mean_edge_weight),
    }
    return MgatConfig(**{**derived, **overrides})


def select_embedding_dim(n_users: int, n_items: int) -> int:
    """Return the largest dimension that stays well below the size of the matrix, where the model
    would stop generalizing."""
    max_dim = min(min(n_users, n_items) / 8, MAX_PARAMETERS / (n_users + n_items))
    return int(2 ** min(max(math.floor(math.log2(max_dim)), 4), 7))
