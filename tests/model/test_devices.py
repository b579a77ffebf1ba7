"""Every fit on a fake CUDA device, and device selection."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from mgat_model import cluster
from mgat_model.baselines.base import fit_baseline
from mgat_model.baselines.bpr import Bpr, McBpr
from mgat_model.baselines.lightgcn import LightGcn
from mgat_model.baselines.nmtr import Nmtr
from mgat_model.config import PAPER_SETTINGS
from mgat_model.derive import Hyperparameters, derive_config
from mgat_model.devices import choose_device
from mgat_model.fit import FitHooks
from mgat_model.sequence.embedding import SequenceConfig
from mgat_model.sequence.examples import Examples
from mgat_model.sequence.fit import fit_sequence
from mgat_model.sequence.model import AtRankModel, GruModel, ItemFeatures
from tests.support.fake_cuda import CPU_DEVICE, CUDA_DEVICE, FakeCudaDevice

RNG = np.random.default_rng(0)
MATRICES = [
    sp.csr_array(RNG.random((30, 20)) < density, dtype=np.float32) for density in (0.4, 0.2)
]


class WrongDeviceGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, values: values.clone())
    backward = staticmethod(lambda ctx, grad: grad * torch.ones(3))


@pytest.mark.parametrize(
    "invalid_operation",
    [
        lambda tensor: tensor + torch.ones(3),
        lambda tensor: tensor * tensor.cpu(),
        lambda tensor: torch.ones(3)[tensor.long()],
        lambda tensor: tensor.numpy(),
        lambda tensor: WrongDeviceGradient.apply(tensor.requires_grad_()).sum().backward(),
    ],
)
def test_fake_cuda_device_rejects_invalid_operations(invalid_operation):
    with FakeCudaDevice(), pytest.raises(RuntimeError, match=r"different devices|NumPy"):
        invalid_operation(torch.ones(3, device=CUDA_DEVICE))


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"balancer": "dwa", "attention": False},
        {"balancer": "uwl", "init": "xavier"},
        {"balancer": "gradnorm", "layers": 0},
        {"operator": "pyg"},
        PAPER_SETTINGS | {"dim": 16, "batch_users": 20},
    ],
    ids=str,
)
def test_mgat_fit_on_gpu_matches_cpu(overrides):
    config = derive_config(MATRICES, 1, Hyperparameters(), overrides | {"epochs": 3})

    def fit_user_embeddings(device):
        graph = cluster.ShardedGraph(MATRICES, device)
        first = graph.fit(config, FitHooks(lambda fitted: 1.0))
        return graph.fit(config, FitHooks(), first.parameters).users

    with FakeCudaDevice():
        gpu_embeddings = fit_user_embeddings(CUDA_DEVICE)
    assert np.linalg.norm(gpu_embeddings - fit_user_embeddings(CPU_DEVICE)) < 0.02 * np.linalg.norm(
        gpu_embeddings
    )


@pytest.mark.parametrize("model_type", [Bpr, LightGcn, McBpr, Nmtr])
def test_baseline_fits_on_gpu(model_type):
    with FakeCudaDevice():
        baseline = model_type(MATRICES, 0.01).to(CUDA_DEVICE)
        fit_baseline(baseline, 0.01, 2)
        scores = baseline.compute_scores(torch.arange(30, device=CUDA_DEVICE))
        assert (scores.device, scores.isfinite().all()) == (CUDA_DEVICE, True)


@pytest.mark.parametrize("model_type", [AtRankModel, GruModel])
def test_sequence_model_fits_on_gpu(model_type):
    codes, rows = np.array([[1, 2, 2]] * 2, np.int8), np.arange(2)
    windows = np.array([[-1, 0, 1], [-1, 2, 3]], np.int32), codes, codes, codes
    examples = Examples(*windows, rows, np.array([2, 2]), codes[:, 0], np.array([4, 0], np.int32))
    items = ItemFeatures(
        np.eye(5, 64, dtype=np.float32), np.ones(5, np.float32), np.eye(5, 2, dtype=int)
    )
    with FakeCudaDevice():
        model = model_type(SequenceConfig(3, 4, 3), items).to(CUDA_DEVICE)
        model.load_parameters(before := model.export_parameters())
        fit_sequence(model, examples, lambda *_: None, warm=False)
        assert not np.allclose(model.export_parameters()["table.items"], before["table.items"])


def test_gpu_with_outdated_driver_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto") == CPU_DEVICE
    with pytest.raises(ValueError, match="driver"):
        choose_device("cuda")


def test_more_processes_than_gpus_is_rejected(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="--nproc-per-node=1"):
        choose_device("auto")
    assert choose_device("cpu") == CPU_DEVICE
