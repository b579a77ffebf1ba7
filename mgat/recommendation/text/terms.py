"""The hashed terms of items: words, word bigrams, character n-grams and tags."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from mgat.domain.items import Item
from mgat.kernels.arrays import Indexes, Longs, Rows
from mgat.kernels.compilation import kernel
from mgat.kernels.csr import build_indptr
from mgat.kernels.sorting import argsort_ascending

MAX_TITLE_LENGTH, MAX_DESCRIPTION_LENGTH, MAX_TAGS = 200, 400, 40
"""Truncation limits. The start of a text is its most informative part."""
TAG_BUCKET_DIVISOR = 8
"""The first 1 / TAG_BUCKET_DIVISOR of the buckets hold the tags, and the rest the text."""
_MAX_TAG_LENGTH = 60
_NGRAM_WIDTH = 4
_FIRST_WIDE_CODE_POINT = 0x2E80
"""East Asian scripts start here. Two of their characters carry as much information as four
letters."""
_SPACE, _HASH_PRIME, _HASH_SEED = 32, 0x100000001B3, 0x2545F4914F6CDD1D
_NON_WORD_PATTERN = re.compile(r"[\W_]+")
_CATEGORY_SEPARATOR = re.compile(r"\s*[.>/]\s*")
_CodePoints = NDArray[np.uint32]


def extract_terms(items: Sequence[Item | None], n_buckets: int) -> Rows:
    """Return each item's distinct buckets, ascending. `n_buckets` is a power of two."""
    fields = [field for item in items for field in _get_text_fields(item)]
    code_points = np.frombuffer("".join(fields).encode("utf-32-le", "replace"), np.uint32)
    return _hash_terms(code_points, build_indptr([len(field) for field in fields]), n_buckets)


def has_text(item: Item) -> bool:
    return any(_get_text_fields(item))


def _get_text_fields(item: Item | None) -> tuple[str, str, str]:
    """Return the title, description and tags, with a space after each word or tag."""
    if item is None:
        return "", "", ""
    descriptions, tags = [item.description or ""], []
    for name, value in _iter_attributes(item):
        if len(value) > _MAX_TAG_LENGTH:
            descriptions.append(value)
        else:
            tags.append(f"{name}={value}".casefold().replace(" ", "_") + " ")
    title, description = (
        (item.title or "")[:MAX_TITLE_LENGTH],
        " ".join(descriptions)[:MAX_DESCRIPTION_LENGTH],
    )
    return _normalize_words(title), _normalize_words(description), "".join(tags[:MAX_TAGS])


def _iter_attributes(item: Item) -> Iterator[tuple[str, str]]:
    for name, text in (("brand", item.brand), ("group", item.group)):
        if text:
            yield name, text
    for category in item.categories:
        path = _CATEGORY_SEPARATOR.split(category)
        yield from (("category", ">".join(path[: end + 1])) for end in range(len(path)))
    for name, value in sorted((item.attributes or {}).items()):
        if isinstance(value, list):
            yield from ((name, element) for element in value)
        elif isinstance(value, str | bool):  # Numbers, such as stock counts, are uninformative.
            yield name, str(value)


def _normalize_words(text: str) -> str:
    words = _NON_WORD_PATTERN.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()
    return f" {words} " if words else ""


@kernel
def _hash_terms(code_points: _CodePoints, bounds: Longs, n_buckets: int) -> Rows:
    indptr, buckets = (
        np.zeros(len(bounds) // 3 + 1, np.int64),
        np.empty(2 * len(code_points), np.int32),
    )
    n_tags, count = n_buckets // TAG_BUCKET_DIVISOR, 0
    for item in range(len(indptr) - 1):
        start, (title, description, tags, end) = count, bounds[3 * item : 3 * item + 4]
        count = _hash_character_ngrams(
            code_points[title:description], n_tags, n_buckets, buckets, count
        )
        count = _hash_word_ngrams(
            code_points[title:description], 2, n_tags, n_buckets, buckets, count
        )
        count = _hash_word_ngrams(code_points[title:tags], 1, n_tags, n_buckets, buckets, count)
        count = _hash_word_ngrams(code_points[tags:end], 1, 0, n_tags, buckets, count)
        terms = np.empty(count - start, np.int64)
        for index in range(len(terms)):
            terms[index] = buckets[start + index]
        count = start
        for index in argsort_ascending(terms):
            if count == start or terms[index] != buckets[count - 1]:
                buckets[count], count = terms[index], count + 1
        indptr[item + 1] = count
    return indptr, buckets[:count].copy()


@kernel
def _hash_character_ngrams(
    text: _CodePoints, low: int, high: int, buckets: Indexes, count: int
) -> int:
    """Append the character n-grams of each word, including its surrounding spaces, to `buckets`.
    Return the new `count`."""
    for start in range(len(text)):
        width, end = 0, start
        while (
            width < _NGRAM_WIDTH
            and end < len(text)
            and (end <= start + 1 or text[end - 1] != _SPACE)
        ):
            width += 2 if text[end] >= _FIRST_WIDE_CODE_POINT else 1
            end += 1
        if width >= _NGRAM_WIDTH:
            buckets[count] = _hash_to_bucket(text[start:end], 0, low, high)
            count += 1
    return count


@kernel
def _hash_word_ngrams(
    text: _CodePoints, n_words: int, low: int, high: int, buckets: Indexes, count: int
) -> int:
    """Append each sequence of `n_words` words to `buckets`. Return the new `count`."""
    for start in range(len(text)):
        if text[start] == _SPACE or (start and text[start - 1] != _SPACE):
            continue
        end, remaining_words = start, n_words
        while remaining_words and end < len(text):
            remaining_words -= int(text[end] == _SPACE)
            end += 1
        if not remaining_words:
            buckets[count] = _hash_to_bucket(text[start:end], n_words, low, high)
            count += 1
    return count


@kernel
def _hash_to_bucket(text: _CodePoints, salt: int, low: int, high: int) -> int:
    value = np.uint64(_HASH_SEED + salt)
    for code_point in text:
        value = (value ^ np.uint64(code_point)) * np.uint64(_HASH_PRIME)
        value ^= value >> np.uint64(29)
    return low + int(value % np.uint64(high - low))
