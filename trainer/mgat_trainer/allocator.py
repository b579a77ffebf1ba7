"""Tuning glibc's allocator for large tensors."""

import ctypes
import platform
from pathlib import Path

import psutil
import pyarrow

_MIN_TRIM_RSS_BYTES, _MMAP_THRESHOLD_BYTES = 2 << 30, 32 << 20
_LARGE_LOG_EVENTS, _DEFAULT_MMAP_MAX = 10_000_000, 65_536
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory(n_events: int = 0) -> None:
    """Configure glibc to retain large freed blocks. By default it returns them to the kernel, which
    zeroes them page by page for the next tensor: a large part of each training step.

    Aligned tensors often do not fit into earlier blocks, so the heap grows. For large `n_events`
    that costs gigabytes, so blocks are returned if huge pages make that cheap.
    """
    if not _GLIBC:
        return
    huge_pages = _HUGE_PAGES.exists() and "[never]" not in _HUGE_PAGES.read_text("ascii")
    _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    _GLIBC.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
    _GLIBC.mallopt(
        _M_MMAP_MAX, _DEFAULT_MMAP_MAX if huge_pages and n_events > _LARGE_LOG_EVENTS else 0
    )


def release_freed_memory() -> None:
    """Return freed memory to the OS: one stage's blocks have the wrong sizes for the next."""
    if _GLIBC and get_resident_bytes() > _MIN_TRIM_RSS_BYTES:
        _GLIBC.malloc_trim(0)
        pyarrow.default_memory_pool().release_unused()


def get_resident_bytes() -> int:
    return psutil.Process().memory_info().rss
