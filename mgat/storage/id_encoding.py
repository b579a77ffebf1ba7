"""Encoding a long column of ids as indexes, without holding its strings in memory."""

import secrets

import numpy as np
import polars as pl
import pyarrow.compute as pc
from numpy.typing import NDArray

from mgat.domain.ids import IdMap


def build_fingerprints(*columns: str) -> pl.Expr:
    """Hash each id to 64 bits, with a random seed so that collisions cannot be crafted."""
    return pl.col(columns).hash(secrets.randbits(64))


def encode_ids(ids: pl.LazyFrame, fingerprints: pl.Series) -> tuple[IdMap, NDArray[np.int32]]:
    """Return the distinct ids of the single-column frame `ids`, and each row's index among them.

    `fingerprints` are the rows' values of `build_fingerprints`, in the same order.
    """
    codes = pc.dictionary_encode(fingerprints.rechunk().to_arrow()).indices.to_numpy()
    # Codes count up in the order in which ids first appear.
    first_indexes = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=np.int32(-1)))
    distinct_ids, start = [pl.Series(dtype=pl.String)], 0
    for batch in ids.collect_batches():
        low, high = first_indexes.searchsorted([start, start + len(batch)])
        distinct_ids.append(
            pl.Series(batch.to_series().gather(first_indexes[low:high] - start).to_arrow())
        )
        start += len(batch)
    id_map, indexes = IdMap.build_with_indexes(pl.concat(distinct_ids))
    return id_map, indexes[codes]
