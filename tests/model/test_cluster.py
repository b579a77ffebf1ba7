"""Fits over several processes. torchrun runs this file as the program of each."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp

from mgat_model import cluster
from mgat_model.config import PAPER_SETTINGS
from mgat_model.derive import Hyperparameters, derive_config
from mgat_model.devices import choose_device, count_cuda_devices
from mgat_model.fit import FitHooks
from mgat_model.kernels import choice
from tests.support.processes import build_torchrun_command

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
WEIGHTS = RNG.uniform(0.5, 2, (301, 160))
MATRICES = [
    sp.csr_array(WEIGHTS * (RNG.random(WEIGHTS.shape) < density)) for density in (0.1, 0.03, 0.004)
]
CASES = {
    "default": {},
    "paper": PAPER_SETTINGS | {"dim": 16, "epochs": 3, "batch_users": 100, "init": "xavier"},
    "uwl": {"balancer": "uwl", "layers": 2, "init": "xavier"},
    "dwa": {"balancer": "dwa", "layer_merge": "mean", "centre": False, "attention": False},
    "no layer": {"balancer": "gradnorm", "layers": 0},
}


CASES_BY_IMPLEMENTATION = {"fused": ["default", "paper", "dwa"], "sparse": ["uwl", "no layer"]}


def run_fits(implementation, device):
    """Fit each case with early stopping, then warm-start it with one new user."""
    graph, results = cluster.ShardedGraph(MATRICES, device), {}
    for name in CASES_BY_IMPLEMENTATION[implementation]:
        config = derive_config(MATRICES, 2, Hyperparameters(), {"epochs": 6} | CASES[name])
        hooks = FitHooks(lambda fitted: -abs(fitted.epoch - 2) + len(fitted.users))
        with patch("mgat_model.fit.MIN_STEPS_PER_CHECK", 1):
            first = graph.fit(config, hooks)
        first.parameters["nodes"][200] = np.nan
        results[name] = (
            graph.fit(replace(config, epochs=2), FitHooks(), first.parameters),
            hooks.curve,
        )
    return results


@pytest.mark.parametrize(("process_count", "implementation"), [(2, "fused"), (3, "sparse")])
def test_distributed_fit_matches_single_process_fit(tmp_path, process_count, implementation):
    use_gpus = count_cuda_devices() >= process_count
    program = [
        "-m",
        "tests.model.test_cluster",
        implementation,
        "cuda" if use_gpus else "cpu",
        tmp_path / "out",
    ]
    subprocess.run(
        build_torchrun_command(process_count, *program),
        cwd=Path(__file__).parents[2],
        check=True,
        timeout=300,
    )
    distributed_results = pickle.loads((tmp_path / "out").read_bytes())
    for name, (single_result, curve) in run_fits(
        implementation, choose_device("cuda" if use_gpus else "cpu")
    ).items():
        distributed_result, distributed_curve = distributed_results[name]
        # The gradient of zero-initialized attention is only rounding error, which Adam amplifies.
        tolerance = 1e-2 if name == "default" else 1e-4
        for field in ("users", "items", "relations", "loss_weights"):
            expected, actual = (
                np.array(getattr(single_result, field)),
                np.array(getattr(distributed_result, field)),
            )
            assert np.linalg.norm(expected - actual) < tolerance * np.linalg.norm(expected), (
                name,
                field,
            )
        assert [metrics.validation for metrics in distributed_curve] == [
            metrics.validation for metrics in curve
        ]
        assert distributed_curve[-1].losses == pytest.approx(curve[-1].losses, rel=tolerance), name


if __name__ == "__main__":
    form, device, out = sys.argv[1:]
    if form == "sparse" and os.environ["RANK"] == "1":  # All ranks must fall back.
        choice.load_kernels = lambda device: None
    if os.environ["RANK"] != "0":
        with patch("mgat_model.fit.MIN_STEPS_PER_CHECK", 1):
            cluster.run_worker()
    else:
        with cluster.run_as_leader(), open(out, "wb") as file:
            pickle.dump(run_fits(form, choose_device(device)), file)
