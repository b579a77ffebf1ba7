"""Home directories, cached across pytest workers and across runs on the same code."""

import inspect
import shutil
from datetime import date
from functools import cache
from pathlib import Path

import xxhash
from filelock import FileLock

from tests.support.shops import open_test_store

ROOT = Path(__file__).parents[2]
CACHE_DIRECTORY = ROOT / ".pytest_cache" / "homes"
_SOURCE_DIRECTORIES = ("mgat", "migrations", "model", "trainer")


@cache
def _read_source_code():
    files = sorted(file for name in _SOURCE_DIRECTORIES for file in (ROOT / name).rglob("*.py"))
    other_names = ("pyproject.toml", "tests/support/shops.py", "tests/support/training.py")
    return b"".join(file.read_bytes() for file in [*files, *(ROOT / name for name in other_names)])


def build_cached_store(build, home, **settings):
    """Return a store at `home` that equals a new store with `settings` after `build(store)`.

    The cache expires when the code changes, and daily, because a version's age affects behavior.
    """
    build_key = f"{date.today()} {Path(inspect.getfile(build)).read_text()}".encode()
    directory = (
        CACHE_DIRECTORY / f"{build.__name__}-{xxhash.xxh3_64_hexdigest(repr(settings).encode())}"
    )
    cached_home = directory / xxhash.xxh3_64_hexdigest(_read_source_code() + build_key)
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        if not cached_home.exists():
            shutil.rmtree(directory, ignore_errors=True)
            store = open_test_store(directory / "unfinished", **settings)
            build(store)
            store.engine.dispose()
            store.settings.home.rename(cached_home)
        shutil.copytree(cached_home, home, dirs_exist_ok=True)
    return open_test_store(home, **settings)
