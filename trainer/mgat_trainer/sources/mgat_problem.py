"""From a stage's events to MGAT's graph, and from a fitted network to the arrays that serve."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from mgat.clock import UNTIMED
from mgat.kernels.arrays import Floats
from mgat.recommendation.search.embeddings import Embeddings, compute_inverse_sqrt
from mgat.recommendation.state.snapshot import Snapshot
from mgat.storage.version import Arrays
from mgat_model.cluster import ShardedGraph
from mgat_model.config import MgatConfig
from mgat_model.derive import Hyperparameters, derive_config
from mgat_model.fit import FitHooks
from mgat_model.fit import FitResult as Network
from mgat_trainer.allocator import release_freed_memory
from mgat_trainer.sources.base import FitTask
from mgat_trainer.sources.mgat_graph import (
    GRAPH_DECAY,
    build_text_edges,
    build_user_edges,
    map_profiles,
)

NODE_KINDS = ("user_hashes", "text_hashes", "item_hashes")
Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Readout:
    """How vectors are taken from a fitted network. Trying another needs no fit. The default is the
    paper's: the network's own vectors."""

    folded: bool = False
    """Whether the users of the graph are folded in too."""
    decay: float = GRAPH_DECAY
    """How fast older edges fade in folding in."""
    damping: float = 0.0
    """An item's vector is divided by its length to this power. Popular items have long ones."""


class MgatProblem:
    """The graph of one stage. Its nodes are the most active users, the texts, and the items."""

    def __init__(self, task: FitTask, max_users: int) -> None:
        self.setup, self.snapshot = task.setup, Snapshot(task.version)
        self.behaviors, self.positive = task.setup.behaviors, task.data.positive
        self.target = self.behaviors.index(task.setup.manifest.target)
        self.overrides = task.setup.options.get_config_overrides(self.behaviors)
        self.uses_paper_preset = task.setup.options.preset == "paper"
        self.weighted: bool = self.overrides.get("edge_weights", True)
        self.timed = self.weighted and bool((task.data.log.time != UNTIMED).any())

        columns = [self.positive.index(name) for name in self.behaviors]
        activity = sum(np.diff(task.data.interactions[column].indptr) for column in columns)
        self.users = np.sort(np.argsort(-activity, kind="stable")[:max_users])
        matrices = build_user_edges(self.snapshot, self.users, weighted=self.weighted)
        self.matrices = [matrices[column] for column in columns]
        self.texts, self.cosines = build_text_edges(self.snapshot)
        if not len(self.texts) or self.overrides.get("text_weight") == 0:
            self.texts, self.cosines = self.texts[:0], self.cosines[:0]
            self.overrides["text_weight"] = 0
        self._graphs: dict[float, ShardedGraph] = {}

    @property
    def node_hashes(self) -> dict[str, Hashes]:
        users, items = self.snapshot.users.hashes, self.snapshot.items.hashes
        return dict(zip(NODE_KINDS, (users[self.users], items[self.texts], items), strict=True))

    @property
    def default_hyperparameters(self) -> Hyperparameters:
        return (
            Hyperparameters(negatives=0.6, ridge=0.05)
            if self.uses_paper_preset
            else Hyperparameters()
        )

    @property
    def default_readout(self) -> Readout:
        if self.uses_paper_preset:
            return Readout()
        return Readout(folded=True, decay=1.0, damping=0.3)

    def build_config(self, hyperparameters: Hyperparameters) -> MgatConfig:
        return derive_config(self.matrices, self.target, hyperparameters, self.overrides)

    def fit(self, config: MgatConfig, hooks: FitHooks, start: Arrays | None = None) -> Network:
        if config.text_weight not in self._graphs:
            self._graphs.clear()
            release_freed_memory()
            self._graphs[config.text_weight] = self._build_graph(config.text_weight)
        return self._graphs[config.text_weight].fit(config, hooks, start)

    def build_arrays(self, network: Network, readout: Readout, *, trial: bool = False) -> Arrays:
        """Build the serving arrays. With `trial`, omit new items and fold in users on demand."""
        items = _damp_norms(network.items, readout.damping)
        gram = np.nan_to_num(items.T @ items).astype(np.float64)
        embeddings = self._build_embeddings(network, items, gram)
        if self.weighted:
            embeddings = replace(embeddings, decay=np.array([readout.decay], np.float32))
        if readout.folded and trial:
            embeddings = replace(embeddings, user_rows=np.full_like(embeddings.user_rows, -1))
        elif readout.folded:
            users = map_profiles(
                self.snapshot, self.users, lambda batch: embeddings.fold_in(batch.truncate_rows())
            )
            embeddings = replace(embeddings, users=np.vstack(users))
        values, vectors = np.linalg.eigh(gram / len(items))
        spread = (vectors * np.sqrt(np.maximum(values, 0))).T.astype(np.float32, order="C")
        arrays = embeddings.to_arrays() | {"spread": spread}
        if len(self.texts) and not trial:
            arrays["reads_text"] = np.ones(1, bool)
        return arrays

    def _build_graph(self, text_weight: float) -> ShardedGraph:
        """The texts' edges count among those of the target behaviour."""
        matrices, no_edges = self.matrices, sp.csr_array(self.cosines.shape, dtype=np.float32)
        if len(self.texts):
            matrices = [
                sp.vstack(
                    [matrix, text_weight * self.cosines if index == self.target else no_edges]
                )
                for index, matrix in enumerate(matrices)
            ]
        return ShardedGraph(matrices, self.setup.device)

    def _build_embeddings(self, network: Network, items: Floats, gram: np.ndarray) -> Embeddings:
        config, relations = network.config, network.relations
        weights, c = np.array(network.loss_weights), np.array(config.negative_weights)
        ridge = config.l2 * np.sqrt(np.mean(relations**2)) * np.eye(len(gram))
        base = (relations.T * (weights * c)) @ relations * gram + ridge
        # A declared behaviour without events yet acts as the target does.
        indexes = [
            self.behaviors.index(name) if name in self.behaviors else self.target
            for name in self.positive
        ]
        rows = np.full(len(self.snapshot.users), -1, np.int32)
        rows[self.users] = np.arange(len(self.users))
        return Embeddings(
            users=network.users[: len(self.users)],
            user_rows=rows,
            items=items,
            relations=relations[indexes],
            curvature=(weights * (1 - c))[indexes].astype(np.float32),
            pull=weights[indexes].astype(np.float32),
            whitener=compute_inverse_sqrt(np.nan_to_num(base)),
        )


def _damp_norms(items: Floats, damping: float) -> Floats:
    lengths = np.linalg.norm(items, axis=1, keepdims=True)
    scales = (lengths / (lengths.mean() + 1e-12) + 1e-3) ** -damping
    return items * scales.astype(np.float32, copy=False)
