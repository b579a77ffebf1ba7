"""The decorators that compile and cache Numba kernels."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import cast

from numba import njit
from numba.extending import is_jitted

from mgat.kernels import simd

_DEFAULT_OPTIONS = {
    "cache": True,
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def _hash_dependencies(function: Callable[..., object]) -> str:
    """Return a digest of the kernels and numeric constants that the module of `function` imports.

    Numba keys its cache by function name, and checks only the function's own file for changes.
    """
    digest = hashlib.blake2b(Path(simd.__file__).read_bytes(), digest_size=8)
    for name, value in function.__globals__.items():
        if is_jitted(value) and value.__module__ != function.__module__:
            digest.update(value.__qualname__.encode())
            digest.update(Path(inspect.getfile(value.py_func)).read_bytes())
        elif isinstance(value, int | float):
            digest.update(f"{name}={value}".encode())
    return digest.hexdigest()


def kernel[Function: Callable[..., object]](function: Function, **options: bool) -> Function:
    """Kernels are serial and release the GIL: callers run whole batches on threads."""
    function.__qualname__ += f"_{_hash_dependencies(function)}"
    return cast(Function, njit(**_DEFAULT_OPTIONS | options)(function))


def inline_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile an inlined helper without reference counting. It cannot allocate arrays."""
    return kernel(function, forceinline=True, _nrt=False)
