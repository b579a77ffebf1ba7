"""Immutable directories (versions, imports) on disk or in S3.

A directory is read only once the database references it, so a partially written one is never read.
"""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from mgat.errors import MgatError
from mgat.settings import Settings

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_TRANSFER_TIMEOUT = timedelta(minutes=30)
_READ_TIMEOUT = timedelta(seconds=30)


class ArtifactStore:
    """Keys look like `versions/<id>`. With S3, `root` holds local copies for memory mapping."""

    def __init__(self, settings: Settings) -> None:
        url = settings.artifacts_url or str(settings.home / "artifacts")
        self._url = url
        self._remote = open_bucket(url) if url.startswith("s3://") else None
        if "://" in url and not url.startswith(("s3://", "file://")):
            raise MgatError("artifacts_url must be a directory or s3://bucket/prefix")
        directory = re.sub("^file://(/(?=[A-Za-z]:))?", "", url)  # Also file:///C:/...
        self.root = settings.home / "copies" if self._remote else Path(directory)

    @contextmanager
    def create_staging_directory(self) -> Iterator[Path]:
        """Yield an empty directory for `commit_directory`. Remove those left by killed
        processes."""
        staging_root = self.root / "staging"
        staging_root.mkdir(parents=True, exist_ok=True)
        with FileLock(staging_root / "area.lock"):
            for stale_directory in staging_root.glob("tmp*"):
                with suppress(Timeout, FileNotFoundError):
                    with FileLock(stale_directory / "owner.lock", timeout=0):
                        pass  # Release the lock first: Windows cannot delete open files.
                    shutil.rmtree(stale_directory, ignore_errors=True)
            temporary_directory = Path(tempfile.mkdtemp(dir=staging_root))
            owner_lock = FileLock(temporary_directory / "owner.lock")
            owner_lock.acquire()
        try:
            (temporary_directory / "folder").mkdir()
            yield temporary_directory / "folder"
        finally:
            owner_lock.release()
            shutil.rmtree(temporary_directory, ignore_errors=True)

    def commit_directory(self, staging_directory: Path, key: str) -> None:
        if self._remote:
            with translate_s3_errors():
                uploader = open_bucket(self._url, timeout=_TRANSFER_TIMEOUT)
                for file in staging_directory.iterdir():
                    uploader.put(f"{key}/{file.name}", file)
        self._move_directory(staging_directory, key)

    def fetch_directory(self, key: str) -> Path:
        """Return the local directory of `key`. Download it first if it is only in S3."""
        directory = self.root / key
        if self._remote and not directory.exists():
            with (
                self.create_staging_directory() as staging_directory,
                FileLock(self.root / "fetch.lock"),
                translate_s3_errors(),
            ):
                entries = [] if directory.exists() else self._remote.list(key).collect()
                for entry in entries:
                    with (staging_directory / Path(entry["path"]).name).open("wb") as file:
                        file.writelines(self._remote.get(entry["path"]))
                if entries:
                    self._move_directory(staging_directory, key)
        return directory

    def list_names(self, key: str) -> list[str]:
        """Return the names of the files and directories directly under `key`."""
        if self._remote:
            with translate_s3_errors():
                listing = self._remote.list_with_delimiter(key)
            paths = [*listing["common_prefixes"], *(entry["path"] for entry in listing["objects"])]
            return [Path(path).name for path in paths]
        return os.listdir(self.root / key) if (self.root / key).exists() else []

    def create_empty_file(self, key: str) -> None:
        if self._remote:
            with translate_s3_errors():
                self._remote.put(key, b"")
        else:
            file = self._create_parent_directory(key) / Path(key).name
            file.touch()
            _fsync_directory(file.parent)

    def evict_copy(self, key: str) -> None:
        """Delete the local copy of an S3 directory, so that the next use downloads it again."""
        if self._remote:
            shutil.rmtree(self.root / key, ignore_errors=True)

    def remove_directory(self, key: str) -> bool:
        """Return whether `key` was removed completely. Windows cannot delete open files."""
        if self._remote:
            with translate_s3_errors():
                self._remote.delete([entry["path"] for entry in self._remote.list(key).collect()])
        shutil.rmtree(self.root / key, ignore_errors=True)
        return not (self.root / key).exists()

    def evict_stale_copies(self, referenced_keys: Collection[str]) -> None:
        """Delete the local copies of S3 directories that are not in `referenced_keys`."""
        for directory in [*self.root.glob("versions/*"), *self.root.glob("imports/*")]:
            key = directory.relative_to(self.root).as_posix()
            # Another local process may be about to register a recent directory.
            if key not in referenced_keys and time.time() - directory.stat().st_mtime > 60:
                self.evict_copy(key)

    def _move_directory(self, staging_directory: Path, key: str) -> None:
        directory = self.root / key
        self._create_parent_directory(key)
        for file in staging_directory.iterdir():
            _fsync_path(file, os.O_RDWR)  # On Windows, fsync requires write access.
        _fsync_directory(staging_directory)
        if directory.exists():  # A restore replaces a possibly corrupt directory.
            directory.rename(staging_directory.with_name("replaced"))
        staging_directory.rename(directory)
        _fsync_directory(directory.parent)

    def _create_parent_directory(self, key: str) -> Path:
        parent = (self.root / key).parent
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return parent


def open_bucket(url: str, timeout: timedelta = _READ_TIMEOUT) -> ObjectStore:
    """Connect to `url` with the credentials and endpoint in the `AWS_*` variables."""
    from obstore.store import from_url

    return from_url(
        url,
        client_options={"allow_http": True, "timeout": _TRANSFER_TIMEOUT, "read_timeout": timeout},
        retry_config={"max_retries": 3, "retry_timeout": timeout},
    )


@contextmanager
def translate_s3_errors() -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except BaseError as error:
        raise OSError(f"S3: {str(error).splitlines()[0]}") from error


def _fsync_directory(directory: Path) -> None:
    with suppress(PermissionError):  # Windows cannot open directories.
        _fsync_path(directory, os.O_RDONLY)


def _fsync_path(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
