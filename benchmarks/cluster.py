"""The same steps of MGAT in one process and in two, each with one thread.

python -m benchmarks.cluster HOME        (a home with events)
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse as sp
import torch

from benchmarks.measure import measure_command, print_header, print_row
from benchmarks.step import save_interactions
from mgat_model import cluster
from mgat_model.derive import Hyperparameters, derive_config
from mgat_model.fit import FitHooks
from mgat_trainer.allocator import reuse_freed_memory
from tests.support.processes import build_torchrun_command

STEPS, WARMUP_STEPS = 24, 12


def run_worker(directory: Path) -> None:
    reuse_freed_memory()
    if os.environ["RANK"] == "0":
        with cluster.run_as_leader():
            run_leader(directory)
    else:
        cluster.run_worker()
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f}")


def run_leader(directory: Path) -> None:
    matrices = [sp.csr_array(sp.load_npz(file)) for file in sorted(directory.glob("*.npz"))]
    config, samples = (
        derive_config(matrices, len(matrices) - 1, Hyperparameters(), {"epochs": STEPS}),
        [],
    )

    def record_sample(*_: int) -> None:
        samples.append((time.perf_counter(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent))

    fitted = cluster.ShardedGraph(matrices, torch.device("cpu")).fit(
        config, FitHooks(on_step=record_sample)
    )
    np.save(directory / "step.npy", np.median(np.diff(samples[WARMUP_STEPS:], axis=0), axis=0))
    np.save(directory / f"nodes{os.environ['WORLD_SIZE']}.npy", fitted.parameters["nodes"])


def main(home: Path) -> None:
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as name:
        print("\nUsers, items:", save_interactions(home, directory := Path(name)))
        print_header(
            "Processes", "A step", "GB in each", "Sent a step, in all", "Difference from one"
        )
        for count in (1, 2):
            program = build_torchrun_command(count, "-m", __spec__.name, "--child", directory)
            memory = ", ".join(sorted(measure_command(program, variables).output.split()))
            seconds, bytes_sent = np.load(directory / "step.npy")
            baseline_nodes, nodes = (np.load(directory / f"nodes{n}.npy") for n in (1, count))
            relative_error = np.linalg.norm(baseline_nodes - nodes) / np.linalg.norm(baseline_nodes)
            print_row(
                count,
                f"{seconds:.2f} s",
                memory,
                f"{bytes_sent / 1e6:.0f} MB",
                f"{relative_error:.1e}",
            )


if __name__ == "__main__":
    run_worker(Path(sys.argv[2])) if sys.argv[1] == "--child" else main(Path(sys.argv[1]))
