"""Settings that torch and LightGBM read from the environment, once, as they are loaded."""

import os

_DEFAULTS = {
    # OpenMP's threads spin for milliseconds between tasks, on cores that other threads need. Beside
    # a busy service, that makes training several times slower.
    "GOMP_SPINCOUNT": "10000",
    # Huge pages for large tensors: see `allocator.reuse_freed_memory`.
    "THP_MEM_ALLOC_ENABLE": "1",
}


def tune_libraries() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
