"""The base of the sequence sources: an exported network, run on each user's latest events."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Longs
from mgat.recommendation.search.onnx_runtime import open_session
from mgat.recommendation.sources.base import Context, Source
from mgat.recommendation.users.windows import Windows, build_windows, select_model_events

SEQUENCE_MODELS = ("atrank", "gru")
_ROWS_PER_RUN = 16


class SequenceSource(Source):
    @property
    def vectors(self) -> Floats:
        """A row per item, and a last one for items that the version does not know."""
        return self.arrays["vectors"]

    @cached_property
    def session(self) -> Any:
        return open_session(self.arrays["onnx"].tobytes())

    @cached_property
    def _has_gaps_input(self) -> bool:
        return any(model_input.name == "gaps" for model_input in self.session.get_inputs())

    def build_latest_windows(self, context: Context) -> Windows:
        events = select_model_events(context.batch.events, self.arrays["reads"])
        return build_windows(
            events, events.indptr[:-1], events.indptr[1:], context.batch.reference_times
        )

    def iter_input_batches(
        self, event_windows: Windows, rows: Longs
    ) -> Iterator[tuple[Longs, dict[str, Any], Indexes]]:
        """Yield batches of `rows`, their network inputs and their items. Small batches of similar
        length need little padding and fit in the CPU cache."""
        lengths = (event_windows.behaviors > 0).sum(axis=1)
        rows = rows[np.argsort(lengths[rows], kind="stable")]
        for start in range(0, len(rows), _ROWS_PER_RUN):
            batch_rows = rows[start : start + _ROWS_PER_RUN]
            index = batch_rows, slice(lengths[batch_rows[-1]])
            inputs = {
                "history": self.vectors.take(event_windows.items[index], axis=0, mode="clip"),
                "behaviors": event_windows.behaviors[index].astype(np.int64),
                "ages": event_windows.ages[index].astype(np.int64),
            }
            if self._has_gaps_input:
                inputs["gaps"] = event_windows.gaps[index].astype(np.int64)
            yield batch_rows, inputs, event_windows.items[index]
