"""A small network fitted to the residual of a scorer's linear term.

It learns feature interactions from fewer examples than trees need, and makes different errors.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mgat.kernels.arrays import Floats
from mgat.kernels.csr import build_indptr, concatenate_ranges
from mgat.recommendation.ranker.network import Network
from mgat.recommendation.ranker.scorer import compute_signed_logs
from mgat_model.optimizer import Adam
from mgat_trainer.ranker.examples import Examples
from mgat_trainer.ranker.negatives import ScoredExamples
from mgat_trainer.ranker.softmax import Softmax

UNITS = 48, 24
LR, DROPOUT = 0.005, 0.05
EPOCHS, MAX_CANDIDATES_SEEN = 8, 2_500_000
MAX_BATCH, MIN_STEPS_PER_EPOCH = 96, 30
"""A batch is counted in requests."""
_WARM_UP_STEPS = 10
_MIN_STD = 0.05


def fit_network(train: ScoredExamples, scales: Floats, seed: int, device: torch.device) -> Network:
    """Its inputs are the features' logarithms."""
    inputs = compute_signed_logs(train.examples.columns, scales)
    bounds = np.stack([inputs.min(axis=1), inputs.max(axis=1)])
    means, stds = inputs.mean(axis=1), inputs.std(axis=1) + np.float32(_MIN_STD)
    rows = torch.as_tensor(inputs, device=device).T.contiguous()
    del inputs
    rows.sub_(rows.new_tensor(means)).div_(rows.new_tensor(stds))
    first, second, last = _fit_layers(*train, rows, np.random.default_rng(seed))
    first[:-1] /= stds[:, None]
    first[-1] -= means @ first[:-1]
    return Network(bounds, first, second, last[:-1, 0].copy())


def _fit_layers(
    train: Examples, base_scores: Floats, rows: Tensor, rng: np.random.Generator
) -> list[Floats]:
    widths = rows.shape[1], *UNITS, 1
    layers = [
        rows.new_tensor(rng.uniform(-1, 1, (n_in + 1, n_out))) * n_in**-0.5
        for n_in, n_out in pairwise(widths)
    ]
    layers[-1] *= 0.1
    optimiser, starts = (
        Adam([layer.requires_grad_() for layer in layers], LR),
        build_indptr(train.sizes),
    )
    epochs = min(EPOCHS, math.ceil(MAX_CANDIDATES_SEEN / len(rows)))
    n_batches = min(max(len(train) // MAX_BATCH, MIN_STEPS_PER_EPOCH), len(train))
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(rng.permutation(len(train)), n_batches)
    ]
    for step, batch in enumerate(batches):
        indexes = concatenate_ranges(starts[batch], sizes := train.sizes[batch])
        # Dropout masks are per request; per-candidate masks would create spurious differences.
        dropout_mask = (rng.random((len(batch), rows.shape[1])) > DROPOUT) / np.float32(1 - DROPOUT)
        softmax = Softmax(
            sizes,
            train.positive[indexes],
            train.log_weights[indexes] + base_scores[indexes],
            rows.device,
        )
        inputs = rows.index_select(0, torch.as_tensor(indexes, device=rows.device))
        masks = softmax.to_tensor(dropout_mask).index_select(0, softmax.requests)
        scores = _forward(layers, inputs.mul_(masks))
        scores.backward(softmax.compute_gradients(scores.detach())[0] / len(batch))
        optimiser.step(min((step + 1) / _WARM_UP_STEPS, 1, 1.2 * (1 - step / len(batches))))
    return [layer.detach().cpu().numpy() for layer in layers]


def _forward(layers: list[Tensor], values: Tensor) -> Tensor:
    for layer in layers[:-1]:
        values = torch.addmm(layer[-1], values, layer[:-1]).relu_()
    return values @ layers[-1][:-1, 0]
