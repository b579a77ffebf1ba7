"""MGAT's embeddings, with their external ids."""

import numpy as np

from mgat.domain.options import Query
from mgat.kernels.arrays import Floats, Longs
from mgat.recommendation.live import LiveState
from mgat.recommendation.sources.mgat import Mgat
from mgat_trainer.threads import map_batches


def get_item_vectors(live: LiveState) -> tuple[list[str], Floats]:
    vectors = live.recommender.get_source("mgat", Mgat).embeddings.items
    return live.snapshot.items.to_series().to_list(), np.array(vectors)


def compute_user_vectors(live: LiveState) -> tuple[list[str], Floats]:
    """Return the user ids and their query vectors (eq. 13) for the target, with the latest
    events."""
    source, (unchanged_rows, changed_ids) = (
        live.recommender.get_source("mgat", Mgat),
        live.partition_users(),
    )
    ids = live.snapshot.users.to_series().gather(unchanged_rows).to_list() + changed_ids

    def compute_batch(rows: Longs) -> Floats:
        context, _ = live.recommender.prepare_retrieval(
            live.load_users([ids[row] for row in rows]), Query()
        )
        return source.build_queries(context, source.compute_user_vectors(context))

    return ids, np.concatenate([source.embeddings.items[:0], *map_batches(compute_batch, len(ids))])
