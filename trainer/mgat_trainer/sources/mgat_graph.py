"""MGAT's edges in one stage: user-item interactions and text similarity."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from mgat.kernels.arrays import Longs
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.text.new_vectors import TEXT_EDGE_COUNT
from mgat.recommendation.users.edges import compute_edge_weights
from mgat.recommendation.users.profiles import Profiles, build_profiles
from mgat_trainer.splitting.stage_data import MAX_EDGES
from mgat_trainer.threads import map_batches

GRAPH_DECAY = 0.5
"""Old edges still say which items belong together, so they fade more slowly than in a query."""
MAX_TEXT_NODES = 100_000
_USERS_PER_BATCH = 4096


def build_user_edges(snapshot: Snapshot, users: Longs, *, weighted: bool) -> list[sp.csr_array]:
    """A users x items matrix per positive behaviour."""
    positive = range(len(snapshot.manifest.positive))

    def build_matrices(profiles: Profiles) -> list[sp.csr_array]:
        weights = compute_edge_weights(profiles, GRAPH_DECAY if weighted else None)
        weights[profiles.compute_ranks() >= MAX_EDGES] = 0
        layout = profiles.items, profiles.indptr.astype(np.int32)
        shape, behavior_matrices = (len(profiles), len(snapshot.items)), []
        for behavior in positive:
            behavior_matrices.append(
                sp.csr_array((weights[:, behavior], *layout), shape, copy=True)
            )
            behavior_matrices[-1].eliminate_zeros()
        return behavior_matrices

    batches = map_profiles(snapshot, users, build_matrices)
    return [sp.vstack([batch[behavior] for batch in batches]) for behavior in positive]


def build_text_edges(snapshot: Snapshot) -> tuple[Longs, sp.csr_array]:
    """Return the items with a text node, and each node's cosines to its item and that item's
    nearest text neighbours. The graph treats a text node as a user."""
    n_items, arrays = len(snapshot.items), snapshot.version.get_arrays("text")
    cosines = sp.csr_array((n_items, n_items), dtype=np.float32)
    if arrays:
        closest = Sparse.from_arrays(arrays, "neighbours").truncate_rows(TEXT_EDGE_COUNT)
        cosines = sp.csr_array((closest.values, closest.columns, closest.indptr), cosines.shape)
    # The order of hashes is as good as a random one, and the same in every stage.
    described = np.flatnonzero(np.diff(cosines.indptr))
    items = described[np.argsort(snapshot.items.hashes[described])[:MAX_TEXT_NODES]]
    return items, (cosines + sp.eye_array(n_items, dtype=np.float32))[items]


def map_profiles[Result](
    snapshot: Snapshot, users: Longs, function: Callable[[Profiles], Result]
) -> list[Result]:
    """Apply `function` to the profiles of `users`, in batches."""
    manifest = snapshot.manifest

    def process_batch(rows: Longs) -> Result:
        events = snapshot.history.take(users[rows])
        return function(
            build_profiles(
                events, manifest.positive, len(manifest.behaviors), snapshot.popularity_ranks
            )
        )

    return list(map_batches(process_batch, len(users), _USERS_PER_BATCH))
