"""The Parquet files of an import's events.

Each has a Bloom filter of its users in its metadata, so that a deletion reads only the files that
may contain the user. Neither Polars nor Arrow reads Parquet's native Bloom filters.
"""

from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pyarrow import parquet

_BLOOM_FILTER_KEY = b"mgat.users.1"
"""Stored files keep their filters, so a different hash function needs a different key."""
_BITS_PER_ROW = 6
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PREFIX_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def write_events(events: pl.DataFrame, file: Path) -> None:
    bits = np.zeros(64 * (_BITS_PER_ROW * len(events) // 64 + 1), bool)
    bits[_compute_bit_indexes(hash_user_ids(events["user_id"]), len(bits))] = True
    table = events.to_arrow()
    with parquet.ParquetWriter(
        file,
        table.schema,
        compression="lz4",
        use_dictionary=["behavior"],
        write_statistics=False,
        store_schema=False,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_BLOOM_FILTER_KEY: b64encode(np.packbits(bits).tobytes())})


def may_contain_users(file: Path, hashes: NDArray[np.uint64]) -> bool:
    """Test `hashes` against the Bloom filter of `file`. Return True if it has no filter."""
    encoded_filter = (parquet.read_metadata(file).metadata or {}).get(_BLOOM_FILTER_KEY)
    if encoded_filter is None:
        return True
    octets = np.frombuffer(b64decode(encoded_filter), np.uint8)
    bit_indexes = _compute_bit_indexes(hashes, 8 * len(octets))
    return bool((octets[bit_indexes // 8] & (128 >> bit_indexes % 8)).all(axis=0).any())


def hash_user_ids(user_ids: pl.Series) -> NDArray[np.uint64]:
    """Hash each id's length and its first and last eight bytes.

    Polars' hash differs between releases, and a Python call per id would slow imports.
    """
    lengths = user_ids.str.len_bytes().to_numpy().astype(np.int64)
    text = user_ids.str.join("").cast(pl.Binary).item() + bytes(8)
    words = np.ndarray(len(text) - 7, "<u8", text, strides=1)
    ends, word_lengths = lengths.cumsum(), np.minimum(lengths, 8)
    hashes = lengths.astype(np.uint64)
    for starts in (ends - lengths, ends - word_lengths):
        hashes = (hashes ^ (words[starts] & _PREFIX_MASKS[word_lengths])) * _HASH_MULTIPLIER
        hashes = (hashes ^ (hashes >> np.uint64(32))) * _HASH_MULTIPLIER
    return hashes


def _compute_bit_indexes(hashes: NDArray[np.uint64], bit_count: int) -> NDArray[np.int64]:
    """Return two bit indexes per hash, with shape (2, len(hashes))."""
    halves = np.stack([hashes, hashes * _HASH_MULTIPLIER]) >> np.uint64(32)
    return ((halves * np.uint64(bit_count)) >> np.uint64(32)).astype(np.int64)
