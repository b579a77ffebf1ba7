"""FAISS on a GPU, emulated with CPU indexes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import faiss
import numpy as np
import pytest

from mgat.recommendation.lists import Eligibility
from mgat.recommendation.search import gpu
from mgat.recommendation.search.index import VectorIndex

VECTORS = np.random.default_rng(0).standard_normal((3000, 8), np.float32)
ALL_ELIGIBLE = Eligibility(np.ones(3000, bool), np.zeros(2, int), np.zeros(0, np.int32))


@pytest.fixture
def fake_gpu(monkeypatch):
    """Emulate one GPU, and yield the mock of `faiss.index_cpu_to_gpu`."""
    copy = Mock(side_effect=lambda resources, device, index: index)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", Mock(side_effect=Mock), raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", copy, raising=False)
    monkeypatch.setattr(gpu, "_is_gpu_supported", lambda: True)
    gpu._get_gpu_resources.cache_clear()
    yield copy
    gpu._get_gpu_resources.cache_clear()


@pytest.mark.parametrize(
    ("copy_result", "device"),
    [(faiss.IndexFlatIP(8), "gpu"), (faiss.IndexFlatL2(8), "cpu"), (RuntimeError("full"), "cpu")],
)
def test_a_gpu_index_is_used_only_if_it_agrees_with_the_cpu(fake_gpu, copy_result, device):
    fake_gpu.side_effect = [copy_result]
    index = VectorIndex(VECTORS, gpu=True)
    assert index.device == device
    items = index.search(VECTORS[:1], ALL_ELIGIBLE, 10).items[0]
    assert items.tolist() == np.argsort(-VECTORS @ VECTORS[0])[:10].tolist()


def test_indexes_share_one_small_scratch_buffer_and_one_lock(fake_gpu):
    indexes = [gpu.GpuIndex(VECTORS) for _ in range(3)]
    [resources] = {call.args[0] for call in fake_gpu.call_args_list}
    resources.setTempMemory.assert_called_once_with(256 * 2**20)

    searching = indexes.pop()
    uses = [lambda: searching.search(VECTORS, 1), lambda: gpu.GpuIndex(VECTORS), indexes.clear]
    threads = [threading.Thread(target=use) for use in uses]
    with gpu._lock:
        for thread in threads:
            thread.start()
            thread.join(0.1)
        assert all(thread.is_alive() for thread in threads)
    for thread in threads:
        thread.join()


@pytest.fixture
def uncached_probe():
    gpu._is_gpu_supported.cache_clear()
    yield
    gpu._is_gpu_supported.cache_clear()


@pytest.mark.usefixtures("uncached_probe")
def test_faiss_abort_on_unsupported_gpu_falls_back_to_cpu(monkeypatch, tmp_path, caplog):
    if faiss.get_num_gpus():  # The driver then finds no kernel image, as on an old architecture.
        monkeypatch.setenv("CUDA_FORCE_PTX_JIT", "1")
        monkeypatch.setenv("CUDA_DISABLE_PTX_JIT", "1")
    else:
        aborting_module = "import os; os.write(2, b'CUDA error 209'); os.abort()"
        (tmp_path / "faiss.py").write_text(aborting_module)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    assert VectorIndex(VECTORS, gpu=True).device == "cpu"
    assert "cannot run on the GPU" in caplog.text
    assert "CUDA error" in caplog.text


@pytest.mark.usefixtures("uncached_probe")
@pytest.mark.parametrize("depth", [10, 2500])
def test_concurrent_searches_equal_brute_force_on_any_device(depth):
    index = VectorIndex(VECTORS, gpu=True)
    assert index.device == ("gpu" if faiss.get_num_gpus() else "cpu")
    allowed = np.arange(3000) % 3 > 0
    eligibility = Eligibility(allowed, np.zeros(2, int), np.zeros(0, np.int32))

    def assert_exact_search(row):
        lists = index.search(VECTORS[row : row + 1], eligibility, depth)
        items = lists.items[0][lists.items[0] >= 0]
        scores = VECTORS @ VECTORS[row]
        assert allowed[items].all()
        assert scores[items] == pytest.approx(np.sort(scores[allowed])[::-1][:depth], abs=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_exact_search, range(40)))


def test_faiss_cpu_over_faiss_gpu_is_reported(monkeypatch, tmp_path, caplog):
    (tmp_path / "faiss_gpu-1.15.1.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 0)
    monkeypatch.setattr(faiss, "get_compile_options", lambda: "OPTIMIZE AVX2")
    gpu._report_overwritten_package.cache_clear()
    assert VectorIndex(VECTORS, gpu=True).device == "cpu"
    assert "faiss-cpu was installed over faiss-gpu" in caplog.text
