"""Flat FAISS indexes on the first GPU."""

import logging
import subprocess
import sys
import threading
import weakref
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import faiss
import numpy as np

from mgat.kernels.arrays import Floats, Longs

logger = logging.getLogger(__name__)
MAX_K = 2048
# On a GPU newer than its build, FAISS first compiles its kernels from PTX.
_PROBE_TIMEOUT_SECONDS = 120
# FAISS would reserve up to 1.5 GiB. A search that needs more than this allocates it for the call.
_SCRATCH_BYTES = 256 * 2**20
# A process's indexes share that scratch space, so building, searching and freeing are serialized.
# The lock is reentrant because the garbage collector may free an index while it is held.
_lock = threading.RLock()


class GpuIndex:
    def __init__(self, vectors: Floats) -> None:
        self._indexes: list[faiss.Index] = []
        weakref.finalize(self, _free_indexes, self._indexes)
        with _lock:
            flat = faiss.IndexFlatIP(vectors.shape[1])
            self._indexes.append(faiss.index_cpu_to_gpu(_get_gpu_resources(), 0, flat))
            self._indexes[0].add(vectors)

    def search(self, queries: Floats, k: int) -> Longs:
        with _lock:
            labels: Longs = self._indexes[0].search(queries, k)[1]
        return labels


def build_verified_gpu_index(vectors: Floats) -> GpuIndex | None:
    """Return a GPU index of `vectors`, or None if no GPU is usable or its results differ from the
    CPU's."""
    if not faiss.get_num_gpus():
        _report_overwritten_package()
        return None
    if not _is_gpu_supported():
        return None
    probes, k = vectors[:64].copy(), min(len(vectors), 20)
    expected = faiss.knn(probes, vectors, k, faiss.METRIC_INNER_PRODUCT)[0]
    try:
        index = GpuIndex(vectors)
        actual = np.einsum("qd,qkd->qk", probes, vectors[index.search(probes, k)])
    except RuntimeError as error:
        logger.error("Searching on the CPU, because FAISS failed on the GPU: %s", error)
        return None
    if not np.allclose(actual, expected, atol=1e-3 * np.abs(expected).max()):
        logger.error("Searching on the CPU, because FAISS returned different results on the GPU.")
        return None
    return index


@cache
def _is_gpu_supported() -> bool:
    """Run `gpu_probe.py`, once for each process."""
    try:
        subprocess.run(
            [sys.executable, "-P", Path(__file__).with_name("gpu_probe.py")],
            check=True,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        logger.error(
            "Searching on the CPU, because this build of FAISS cannot run on the GPU: %s",
            (error.stderr or b"").decode(errors="replace").strip()[-500:] or error,
        )
        return False
    return True


@cache
def _get_gpu_resources() -> faiss.StandardGpuResources:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_SCRATCH_BYTES)
    return resources


def _free_indexes(indexes: list[faiss.Index]) -> None:
    with _lock:
        indexes.clear()


@cache
def _report_overwritten_package() -> None:
    if "GPU" not in faiss.get_compile_options() and any(distributions(name="faiss-gpu")):
        logger.error(
            "Searching on the CPU, because faiss-cpu was installed over faiss-gpu. Uninstall both,"
            " and install mgat's faiss-gpu extra with --excludes service/excludes-gpu.txt."
        )
