"""Training a sequence model."""

import math
from collections.abc import Callable

from mgat_model.optimizer import Adam
from mgat_model.sequence.examples import Examples
from mgat_model.sequence.model import SequenceModel

EPOCHS, LR = 3, 0.005
MIN_STEPS_PER_EPOCH = 64
"""A small log gets small batches, since more epochs would overfit."""


def fit_sequence(
    model: SequenceModel, examples: Examples, on_step: Callable[[int, int], None], *, warm: bool
) -> None:
    """Train `model`, decaying the learning rate over the second half. A `warm` fit is one epoch at
    half the learning rate."""
    example_count = len(examples.targets)
    batch_size = min(model.batch_size, example_count // MIN_STEPS_PER_EPOCH + 1)
    epochs, lr = (1, LR / 2) if warm else (EPOCHS, LR)
    optimiser, step_count, completed_steps = (
        Adam(model.parameters(), lr),
        epochs * math.ceil(example_count / batch_size),
        0,
    )
    model.train()
    for _ in range(epochs):
        for batch in examples.iter_batches(batch_size, model.sampling.device):
            model.compute_loss(batch).backward()
            optimiser.step(min(1, 2 * (step_count - completed_steps) / step_count))
            completed_steps += 1
            on_step(completed_steps, step_count)
    model.eval()
