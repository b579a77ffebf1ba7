"""Checks that FAISS has kernels for the first GPU's architecture.

FAISS aborts the process when it has none, and does not publish the architectures of its build. So
this file runs as a program, in a child process, and its exit status is the result.
"""

import faiss
import numpy as np

if __name__ == "__main__":
    resources = faiss.StandardGpuResources()
    resources.noTempMemory()
    index = faiss.index_cpu_to_gpu(resources, 0, faiss.IndexFlatIP(8))
    vectors = np.eye(8, dtype=np.float32)
    index.add(vectors)
    index.search(vectors, 2)
