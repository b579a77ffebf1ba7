"""TF-IDF vectors, and their inverted index."""

from collections.abc import Sequence

import numpy as np

from mgat.domain.items import Item
from mgat.kernels.arrays import Floats, Rows, as_readonly
from mgat.kernels.compilation import kernel
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.text.terms import TAG_BUCKET_DIVISOR, extract_terms

TAG_WEIGHT = 0.2
"""The tags' fraction of the cosine between two items that have both text and tags."""
N_NEIGHBOURS = 50
MAX_POSTINGS = 300
"""A term's posting list keeps this many items, by weight. This bounds the work on common terms."""


def compute_idf(items: Sequence[Item]) -> Floats:
    """Return the IDF of each bucket. The bucket count is chosen to make hash collisions rare."""
    n_buckets = 1 << int(np.clip(np.log2(40 * len(items) + 1), 14, 20))
    counts = np.bincount(extract_terms(items, n_buckets)[1], minlength=n_buckets)
    idf: Floats = np.log((len(items) + 1) / (counts + 0.5)).astype(np.float32)
    return idf


def build_tfidf_vectors(items: Sequence[Item | None], idf: Floats) -> Sparse:
    """Return a unit-norm row for each item, or an empty row for an item without text or tags."""
    terms = extract_terms(items, len(idf))
    return Sparse(
        *terms, _compute_term_weights(terms, as_readonly(idf), len(idf) // TAG_BUCKET_DIVISOR)
    )


def build_postings(vectors: Sparse, n_buckets: int) -> Sparse:
    """Return the inverted index: for each bucket, the rows that contain it."""
    return vectors.transpose(n_buckets).truncate_rows(MAX_POSTINGS)


@kernel
def _compute_term_weights(terms: Rows, idf: Floats, n_tags: int) -> Floats:
    indptr, buckets = terms
    weights = np.empty(len(buckets), np.float32)
    for row in range(len(indptr) - 1):
        start, end, tag_squared_norm, text_squared_norm = indptr[row], indptr[row + 1], 0.0, 0.0
        middle = start
        for entry in range(start, end):
            if buckets[entry] < n_tags:
                middle, tag_squared_norm = entry + 1, tag_squared_norm + idf[buckets[entry]] ** 2
            else:
                text_squared_norm += idf[buckets[entry]] ** 2
        tag_fraction = TAG_WEIGHT if start < middle < end else (1.0 if middle == end else 0.0)
        tag_scale = (tag_fraction / max(tag_squared_norm, 1e-12)) ** 0.5
        text_scale = ((1 - tag_fraction) / max(text_squared_norm, 1e-12)) ** 0.5
        for entry in range(start, end):
            weights[entry] = idf[buckets[entry]] * (tag_scale if entry < middle else text_scale)
    return weights
