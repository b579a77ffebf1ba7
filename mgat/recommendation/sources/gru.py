"""The GRU, whose output does not depend on the candidate, so it searches the whole catalogue."""

import numpy as np

from mgat.kernels.arrays import Floats
from mgat.kernels.dense import score_pairs
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.search.index import VectorIndex
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns
from mgat.recommendation.sources.sequence import SequenceSource
from mgat.recommendation.users.windows import Windows
from mgat.storage.version import Version


class Gru(SequenceSource):
    quota = 4

    def __init__(self, version: Version, name: str, *, gpu: bool = False) -> None:
        super().__init__(version, name)
        self.index = VectorIndex(self.vectors[:-1], gpu=gpu)

    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        return self.index.search(context.compute_once(self._build_queries), eligibility, n)

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        vector_rows = np.minimum(candidates.items, np.int32(len(self.vectors) - 1))
        yield (
            "gru",
            score_pairs(
                context.compute_once(self._build_queries),
                self.vectors,
                candidates.rows,
                vector_rows,
            ),
        )

    def encode_windows(self, event_windows: Windows) -> Floats:
        out = np.empty((len(event_windows.items), self.vectors.shape[1]), np.float32)
        for rows, inputs, _ in self.iter_input_batches(event_windows, np.arange(len(out))):
            out[rows] = self.session.run(None, inputs)[0]
        return out

    def _build_queries(self, context: Context) -> Floats:
        return self.encode_windows(self.build_latest_windows(context))
