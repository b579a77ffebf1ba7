"""One training step, against the same model on PyG's GATConv. Neither has dropout.

python -m benchmarks.step PATH [DEVICE]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

from benchmarks.measure import measure_command, measure_mgat, print_header, print_row
from mgat_model.derive import Hyperparameters, derive_config
from mgat_model.fit import FitState
from mgat_model.graph import build_graph

SHAPES = {"the paper's": (64, 3), "the default": (128, 1)}


class GatConvFitting(FitState):
    """The same parameters and optimiser. The loss is in plain torch, and does not sample either."""

    def __init__(self, graph, config):
        from tests.support.reference import GatConvMgat

        super().__init__(graph, config)
        self.reference = GatConvMgat(self.network, graph, config)

    def compute_losses(self, batch):
        nodes, relations = self.reference()
        users, items = nodes.split([self.graph.n_users, self.graph.n_items])
        grams, losses = (users.T @ users) * (items.T @ items), []
        for index, r, c in zip(
            self.reference.edge_indexes, relations, self.config.negative_weights, strict=True
        ):
            item, user = index[:, : index.shape[1] // 2]
            y = ((nodes * r).index_select(0, user) * nodes.index_select(0, item)).sum(1)
            losses.append(c * r @ grams @ r + ((1 - c) * y**2 - 2 * y + 1).sum())
        penalty = self.config.l2 * nodes.square().sum() * relations.square().mean().sqrt()
        return torch.stack(losses), penalty


def time_steps(directory: str, implementation: str, dim: str, layers: str, device: str) -> None:
    matrices = [sp.csr_array(sp.load_npz(file)) for file in sorted(Path(directory).glob("*.npz"))]
    shape = {"dim": int(dim), "layers": int(layers), "node_dropout": 0}
    config = derive_config(matrices, len(matrices) - 1, Hyperparameters(), shape)
    graph = build_graph(matrices, torch.device(device))
    fitting = (FitState if implementation == "ours" else GatConvFitting)(graph, config)
    seconds, losses = [], []
    for _ in range(11 if implementation == "ours" or device != "cpu" else 3):
        started = time.perf_counter()
        losses.append(float(fitting.run_step().sum()))
        seconds.append(time.perf_counter() - started)
    gpu_gigabytes = torch.cuda.max_memory_allocated() / 1e9 if device != "cpu" else 0
    print(np.median(seconds[1:]), losses[2], gpu_gigabytes)


def save_interactions(home: Path, directory: Path) -> tuple[int, int]:
    """Save one matrix per behavior that has events, and return the user and item counts."""
    # Imported here, so that they add nothing to the memory of the process that is timed.
    from mgat.storage.event_log import read_snapshot
    from mgat_trainer.splitting.stage_data import StageData
    from tests.support.shops import open_test_store

    store = open_test_store(home)
    contents = read_snapshot(store)
    data = StageData.from_contents(
        contents, ~contents.log.held_out, len(store.settings.positive_behaviors)
    )
    for number, matrix in enumerate(
        interactions for interactions in data.interactions if interactions.nnz
    ):
        sp.save_npz(directory / f"{number}.npz", matrix, compressed=False)
    return len(data.log.users), len(data.log.items)


def main(path: str, device: str = "cpu") -> None:
    with tempfile.TemporaryDirectory() as directory:
        measure_mgat(Path(directory), "import", path)
        save_interactions(Path(directory), Path(directory))
        print_header("Shape", "mgat", "GATConv", "Faster", "Less memory", "Loss at step 3")
        for name, shape in SHAPES.items():
            results = []
            for implementation in ("ours", "gatconv"):
                cost = measure_command(
                    [
                        sys.executable,
                        "-m",
                        __spec__.name,
                        "--child",
                        directory,
                        implementation,
                        *shape,
                        device,
                    ]
                )
                seconds, loss, gpu_gigabytes = map(float, cost.output.split())
                results.append((seconds, gpu_gigabytes or cost.gigabytes, loss))
            mgat_result, gatconv_result = results
            print_row(
                "{}: d {}, {} layers".format(name, *shape),
                *(
                    f"{1000 * seconds:.1f} ms, {gigabytes:.2f} GB"
                    for seconds, gigabytes, _ in results
                ),
                f"{gatconv_result[0] / mgat_result[0]:.1f}x",
                f"{gatconv_result[1] / mgat_result[1]:.1f}x",
                f"{mgat_result[2]:.5g}, {gatconv_result[2]:.5g}",
            )


if __name__ == "__main__":
    time_steps(*sys.argv[2:]) if sys.argv[1] == "--child" else main(*sys.argv[1:])
