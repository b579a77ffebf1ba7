"""One OpenMP runtime for a training process on macOS.

There, torch and FAISS each ship a `libomp.dylib`, LightGBM loads Homebrew's, and a process with two
of them crashes. With torch's directory in DYLD_LIBRARY_PATH, all load that copy. The loader
reads the variable only when a process starts.
"""

import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from mgat.errors import MgatError

_VARIABLE, _RUNTIME = "DYLD_LIBRARY_PATH", "libomp.dylib"


def require_one_runtime() -> None:
    if path := _get_required_library_path():
        raise MgatError(
            "On macOS, torch, FAISS and LightGBM would each load an OpenMP runtime and crash."
            f" First run: export {_VARIABLE}={shlex.quote(path)}"
        )


def _get_required_library_path() -> str | None:
    torch = find_spec("torch") if sys.platform == "darwin" else None
    if not torch or not torch.origin:
        return None
    torch_directory = Path(torch.origin).with_name("lib")
    directories = [directory for directory in os.environ.get(_VARIABLE, "").split(":") if directory]
    # conda's torch has no copy: its packages share one.
    if not (torch_directory / _RUNTIME).exists() or any(
        Path(directory, _RUNTIME).exists() for directory in directories
    ):
        return None
    return ":".join([str(torch_directory), *directories])
