"""ATRank, which attends from each candidate, so it can only rerank candidates."""

import numpy as np

from mgat.kernels.arrays import Floats, Indexes, Longs
from mgat.kernels.csr import concatenate_ranges
from mgat.recommendation.lists import Eligibility, Lists
from mgat.recommendation.sources.base import Candidates, Context, FeatureColumns
from mgat.recommendation.sources.candidates import generate_candidates, rank_candidates
from mgat.recommendation.sources.sequence import SequenceSource
from mgat.recommendation.users.windows import Windows


class Atrank(SequenceSource):
    def retrieve_items(self, context: Context, eligibility: Eligibility, n: int) -> Lists:
        candidates = generate_candidates(context, eligibility)
        return rank_candidates(
            context,
            candidates,
            self.compute_logits(
                self.build_latest_windows(context), candidates.indptr, candidates.items
            ),
            n,
        )

    def compute_features(self, context: Context, candidates: Candidates) -> FeatureColumns:
        yield (
            "atrank",
            self.compute_logits(
                self.build_latest_windows(context), candidates.indptr, candidates.items
            ),
        )

    def compute_logits(self, event_windows: Windows, indptr: Longs, candidates: Indexes) -> Floats:
        """Return the logit of each row's candidates."""
        out, counts = np.empty(len(candidates), np.float32), np.diff(indptr)
        for rows, inputs, items in self.iter_input_batches(event_windows, np.flatnonzero(counts)):
            entries = concatenate_ranges(indptr[rows], counts[rows])
            present = np.arange(counts[rows].max()) < counts[rows, None]
            padded = np.zeros(present.shape, np.int32)
            padded[present] = candidates[entries]
            inputs["candidates"] = self.vectors.take(padded, axis=0, mode="clip")
            inputs["same"] = (padded[:, :, None] == items[:, None, :]).astype(np.float32)
            out[entries] = self.session.run(None, inputs)[0][present]
        return out
