"""External string ids and their internal indexes."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

if TYPE_CHECKING:
    import polars as pl

MAX_ID_LENGTH = 256
PLACEHOLDERS = frozenset(
    {"", "NULL", "null", "Null", "(null)", "\\N", "nil", "None", "(not set)", "-"}
    | {"undefined", "[object Object]", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"}
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
"""Missing-value markers of databases, spreadsheets and languages. They are never valid ids."""


def is_placeholder(text: str) -> bool:
    return text.strip() in PLACEHOLDERS


def placeholder_to_none(text: str | None) -> str | None:
    return None if text is None or is_placeholder(text) else text


def compute_digest(user_id: str) -> str:
    """Return the hash of `user_id`, by which a deleted user is recognised without storing the
    id."""
    return hashlib.blake2b(user_id.encode(), digest_size=16).hexdigest()


def hash_ids(ids: Iterable[str]) -> NDArray[np.uint64]:
    return np.fromiter((xxh3_64_intdigest(external_id.encode()) for external_id in ids), np.uint64)


@dataclass(frozen=True)
class IdMap:
    """Ids sorted by hash, in flat arrays that workers can share.

    A lookup is a binary search. Hash order also hides the ids' own order, which could leak labels
    through tie-breaking.
    """

    hashes: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    text: NDArray[np.uint8]

    @classmethod
    def build_with_indexes(cls, ids: pl.Series) -> tuple[IdMap, NDArray[np.int32]]:
        """Return a map of the distinct, unordered `ids`, and the index assigned to each."""
        hashes = hash_ids(ids.to_list())
        order, indexes = np.argsort(hashes), np.empty(len(ids), np.int32)
        indexes[order] = np.arange(len(ids))
        return cls._from_sorted(ids.gather(order), hashes[order]), indexes

    @classmethod
    def _from_sorted(cls, ids: pl.Series, hashes: NDArray[np.uint64]) -> IdMap:
        offsets = np.zeros(len(ids) + 1, np.int64)
        np.cumsum(ids.str.len_bytes().to_numpy(), out=offsets[1:])
        return cls(hashes, offsets, np.frombuffer(ids.str.join("").item().encode(), np.uint8))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str) -> IdMap:
        return cls(*(arrays[f"{prefix}.{field}"] for field in ("hashes", "offsets", "text")))

    def to_arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {f"{prefix}.{field}": array for field, array in vars(self).items()}

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, index: int) -> str:
        return self.text[self.offsets[index] : self.offsets[index + 1]].tobytes().decode()

    def find_index(self, id: str) -> int:
        """Return the index of `id`, or -1 if it is unknown."""
        key = np.uint64(xxh3_64_intdigest(id.encode()))
        index = int(self.hashes.searchsorted(key))
        while index < len(self.hashes) and self.hashes[index] == key:
            if self[index] == id:
                return index
            index += 1
        return -1

    def to_series(self) -> pl.Series:
        import polars as pl
        import pyarrow as pa

        buffers = pa.py_buffer(self.offsets), pa.py_buffer(self.text)
        return pl.Series(pa.LargeStringArray.from_buffers(len(self), *buffers))

    def select_subset(self, mask: NDArray[np.bool_]) -> IdMap:
        return self._from_sorted(self.to_series().filter(mask), self.hashes[mask])


def find_hash_indexes(
    sorted_hashes: NDArray[np.uint64], query_hashes: NDArray[np.uint64]
) -> NDArray[np.int64]:
    """Return the index of each of `query_hashes` in `sorted_hashes`, or -1 if it is absent."""
    if not len(sorted_hashes):
        return np.full(len(query_hashes), -1)
    indexes = np.minimum(sorted_hashes.searchsorted(query_hashes), len(sorted_hashes) - 1)
    return np.where(sorted_hashes[indexes] == query_hashes, indexes, -1)
