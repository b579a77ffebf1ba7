"""The version format: a directory of `.npy` arrays, a report and a manifest. Nothing is pickled."""

import hashlib
import json
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from mgat.clock import FOREVER
from mgat.errors import BrokenVersionError
from mgat.storage.version_migration import migrate_format_1

_MAX_PARALLEL_FILES = 4
FORMAT = 2
Arrays = dict[str, NDArray[Any]]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    id: str
    created_at: int
    log_seq: int
    """The log position up to which the version includes imports and changes."""
    imports: list[str]
    positive: list[str]
    negative: list[str]
    """Behaviour indexes refer to `positive + negative`."""
    answered: list[str]
    """The positive behaviours that have events."""
    target: str
    hide_purchased: bool
    clock: int
    """The reference time from which ages are measured."""
    until: int
    """The timestamp of the last event."""
    horizon: int = FOREVER
    """The time span, after a version's end, of the requests that its ranker was trained on."""
    sources: list[str]
    """The source names. Each source's arrays have the prefix `<name>.`."""
    shortlist: dict[str, int] = {}
    """The number of candidates that each source generates for the ranker, in order."""
    models: list[str]
    default_model: str
    training: dict[str, Any] = {}
    """The training settings and seed, and the state for a warm start."""
    checksums: dict[str, str] = {}

    @property
    def behaviors(self) -> list[str]:
        return self.positive + self.negative

    @property
    def target_index(self) -> int:
        return self.positive.index(self.target)


@dataclass(frozen=True)
class Version:
    manifest: Manifest
    arrays: Mapping[str, NDArray[Any]]

    def with_updates(self, arrays: Arrays | None = None, **fields: Any) -> Version:
        return Version(self.manifest.model_copy(update=fields), {**self.arrays, **(arrays or {})})

    def with_source(self, name: str, arrays: Arrays) -> Version:
        """Return a copy with the source `name` added or replaced."""
        base_version = self.without_sources([name])
        sources = [*base_version.manifest.sources, name]
        return Version(self.manifest, base_version.arrays).with_updates(
            add_prefix(name, arrays), sources=sources
        )

    def without_sources(self, names: Collection[str]) -> Version:
        """Return a copy without the sources and models in `names`."""
        arrays = {
            key: array for key, array in self.arrays.items() if key.split(".")[0] not in names
        }
        return Version(self.manifest, arrays).with_updates(
            sources=[name for name in self.manifest.sources if name not in names],
            models=[name for name in self.manifest.models if name not in names],
        )

    def get_arrays(self, prefix: str) -> Arrays:
        """Return the arrays whose names start with `<prefix>.`, with that prefix removed."""
        dotted_prefix = f"{prefix}."
        return {
            name.removeprefix(dotted_prefix): array
            for name, array in self.arrays.items()
            if name.startswith(dotted_prefix)
        }


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def write_version(directory: Path, version: Version, report: dict[str, Any]) -> None:
    def save_array(name: str) -> None:
        array = np.ascontiguousarray(version.arrays[name])
        np.save(directory / f"{name}.npy", array, allow_pickle=False)

    with ThreadPoolExecutor(_MAX_PARALLEL_FILES) as pool:
        list(pool.map(save_array, version.arrays))
    (directory / "report.json").write_text(json.dumps(report, indent=1), "utf-8")
    checksums = _compute_checksums(directory, sorted(file.name for file in directory.iterdir()))
    manifest = version.manifest.model_copy(update={"checksums": checksums})
    (directory / "manifest.json").write_text(manifest.model_dump_json(indent=1), "utf-8")


def read_version(directory: Path) -> Version:
    """Check every file against its checksum, and map the arrays into memory."""
    try:
        fields = json.loads((directory / "manifest.json").read_bytes())
        if fields["format"] > FORMAT:
            raise ValueError(f"it has format {fields['format']}, from a newer mgat")
        arrays = {}
        for name, checksum in _compute_checksums(directory, list(fields["checksums"])).items():
            if checksum != fields["checksums"][name]:
                raise ValueError(f"{name} does not match its checksum")
            if name.endswith(".npy"):
                mapped_array = np.load(directory / name, mmap_mode="r")
                arrays[name.removesuffix(".npy")] = np.asarray(mapped_array)
        if fields["format"] == 1:
            fields, arrays = migrate_format_1(fields, arrays)
        manifest = Manifest.model_validate(fields)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BrokenVersionError(f"Version {directory.name} cannot be opened: {error}") from error
    return Version(manifest, arrays)


def _compute_checksums(directory: Path, names: list[str]) -> dict[str, str]:
    with ThreadPoolExecutor(_MAX_PARALLEL_FILES) as pool:
        return dict(
            zip(
                names,
                pool.map(_compute_checksum, (directory / name for name in names)),
                strict=True,
            )
        )


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
