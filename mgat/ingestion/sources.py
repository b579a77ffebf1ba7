"""Resolves source arguments (files, directories, globs, S3 URLs) to tables."""

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING

from fsspec.utils import glob_translate

from mgat.errors import MgatError
from mgat.ingestion.formats.files import is_data_file, read_file
from mgat.ingestion.formats.research import is_behavior_file, is_research_file, read_research
from mgat.ingestion.layouts import LayoutDetector
from mgat.ingestion.table import Table, translate_corruption_errors
from mgat.settings import Settings
from mgat.storage.artifacts import open_bucket, translate_s3_errors

if TYPE_CHECKING:
    from obstore.store import ObjectStore


@dataclass(frozen=True)
class _SourceFile:
    name: str
    relative_path: PurePath | None
    """The path relative to the directory that was searched. None if the file was named directly."""
    size: int
    fetch: AbstractContextManager[Path]
    """Yields the path of the file on the local disk."""
    matches_glob: bool = False
    """Whether a glob matched the file itself, rather than a parent directory."""


def iter_tables(
    source: str, settings: Settings, detector: LayoutDetector, notes: list[str]
) -> Iterator[Table]:
    """Yield the tables of `source`. Consume each table completely before requesting the next."""
    if "://" in source and not source.startswith("s3://"):
        raise MgatError("Give a path or an s3:// URL. A database URL also needs --sql QUERY.")
    candidates = list(
        (_iter_s3_objects if "://" in source else _iter_local_files)(source, settings)
    )
    paths = {PurePath(file.name) for file in candidates}
    files = [file for file in candidates if _should_import(file, source, notes)]
    if not files:
        raise MgatError(f"{source} holds no CSV, JSON, Parquet, XML or workbook file.")
    declared_behaviors = settings.positive_behaviors + settings.negative
    for file in files:
        in_research_dataset = is_research_file(PurePath(file.name), paths)
        if in_research_dataset and not is_behavior_file(PurePath(file.name), declared_behaviors):
            notes.append(f"Skipped {file.name}: its name is not a declared behaviour.")
            continue
        with file.fetch as path, translate_corruption_errors(file.name):
            # The user may name a single file of a research dataset.
            has_train_file = is_research_file(path, {*path.parent.glob("train.txt")})
            if in_research_dataset or (
                has_train_file and is_behavior_file(path, declared_behaviors)
            ):
                yield read_research(path, file.name, settings.reading.encoding)
            else:
                yield from read_file(path, file.name, detector, notes)


def _should_import(file: _SourceFile, source: str, notes: list[str]) -> bool:
    if file.relative_path is None:
        return True
    if any(component.startswith((".", "_", "~$")) for component in file.relative_path.parts):
        return False
    is_requested = file.matches_glob and not (source.endswith("*") and file.relative_path.suffix)
    if not is_requested and not is_data_file(file.relative_path):
        notes.append(f"Skipped {file.name}: its name is not that of a data file.")
        return False
    if not file.size:
        notes.append(f"Skipped {file.name}: it is empty.")
    return file.size > 0


def _get_glob_root(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]


def _iter_local_files(source: str, settings: Settings) -> Iterator[_SourceFile]:
    path = Path(source).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    if not matches:
        raise MgatError(f"{source}: no such file or directory.")
    root = path if path.exists() else Path(_get_glob_root(path.as_posix()) or path.anchor)
    # `mgat import .` must not re-import the files of earlier imports, including test splits.
    internal_directories = [(settings.home / name).resolve() for name in ("artifacts", "copies")]
    file_lists = (sorted(match.rglob("*")) if match.is_dir() else [match] for match in matches)
    matched_paths = set(matches)
    for file in dict.fromkeys(file for files in file_lists for file in files):
        if not file.is_dir() and not any(map(file.resolve().is_relative_to, internal_directories)):
            relative_path = None if file == path else file.relative_to(root)
            size = file.stat().st_size if file.exists() else 0
            yield _SourceFile(
                str(file), relative_path, size, nullcontext(file), file in matched_paths
            )


def _iter_s3_objects(url: str, settings: Settings) -> Iterator[_SourceFile]:
    bucket, _, pattern = url.removeprefix("s3://").partition("/")
    store, pattern = open_bucket(f"s3://{bucket}"), pattern.strip("/")

    def build_source_file(
        key: str, relative_path: PurePath | None, size: int, matches_glob: bool = False
    ) -> _SourceFile:
        fetch = _download_object(store, key, settings.home)
        return _SourceFile(f"s3://{bucket}/{key}", relative_path, size, fetch, matches_glob)

    with translate_s3_errors():
        if pattern and not url.endswith("/") and (size := _get_object_size(store, pattern)):
            yield build_source_file(pattern, None, size)
            return
        root = _get_glob_root(pattern) if glob.has_magic(pattern) else pattern
        sizes = {
            metadata["path"]: metadata["size"] for metadata in store.list(root or None).collect()
        }
    match_glob = re.compile(glob_translate(pattern)).match if root != pattern else None
    directories = {str(parent) for key in sizes for parent in PurePosixPath(key).parents} | {root}
    # S3 consoles represent a directory as an empty object with its name.
    keys = sorted((key for key in sizes if sizes[key] or key not in directories), key=PurePosixPath)
    if match_glob:
        keys = [
            key
            for key in keys
            if any(match_glob(str(path)) for path in (key, *PurePosixPath(key).parents[:-1]))
        ]
    if not keys:
        raise MgatError(f"{url}: no such file or directory.")
    for key in keys:
        yield build_source_file(
            key,
            PurePosixPath(key).relative_to(root),
            sizes[key],
            bool(match_glob and match_glob(key)),
        )


def _get_object_size(store: ObjectStore, key: str) -> int:
    try:
        return store.head(key)["size"]
    except FileNotFoundError:
        return 0


@contextmanager
def _download_object(store: ObjectStore, key: str, home: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=home) as directory:
        # An object key may contain characters that Windows forbids in file names.
        file = Path(directory, re.sub(r'[<>:"\\|?*]', "_", PurePosixPath(key).name))
        with translate_s3_errors(), file.open("wb") as output:
            output.writelines(store.get(key))
        yield file
