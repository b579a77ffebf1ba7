"""Columnar storage of one item attribute, for vectorised filtering."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from mgat.domain.filters import normalize_term
from mgat.kernels.arrays import Mask

_CATEGORY_SEPARATOR = re.compile(r">|(?<=\D)\.(?=\S)|\.(?=[^\s\d])")
"""Separates a category from its parent. The dots in `St. Louis` and `2.5 inch` do not match."""


def extract_terms(name: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(
        normalize_term(name, element) for element in (value if isinstance(value, list) else [value])
    )


class TermColumn:
    """A dictionary-encoded column, with an inverted index from each term to its codes."""

    def __init__(self, name: str, size: int) -> None:
        self._name, self.values = name, np.zeros(size, np.int32)
        self._codes: dict[tuple[str, ...], int] = {(): 0}
        self._codes_by_term: dict[str, list[int]] = defaultdict(list)

    def set_value(self, index: int, value: Any) -> None:
        terms = extract_terms(self._name, value)
        if terms not in self._codes:
            self._codes[terms] = len(self._codes)
            for term in terms:
                separators = _CATEGORY_SEPARATOR.finditer(term) if self._name == "category" else ()
                for prefix in (term, *(term[: separator.start()] for separator in separators)):
                    self._codes_by_term[prefix].append(self._codes[terms])
        self.values[index] = self._codes[terms]

    def grow_arrays(self, extra_count: int) -> None:
        self.values = np.pad(self.values, (0, extra_count))

    def match_any(self, terms: Iterable[str]) -> Mask:
        table = np.zeros(len(self._codes), bool)
        for term in terms:
            table[self._codes_by_term.get(term, [])] = True
        return table.take(self.values)


class NumericColumn:
    """A float column, with NaN for missing or non-numeric values. Numeric strings are parsed."""

    def __init__(self, name: str, size: int) -> None:
        self.values = np.full(size, np.nan)

    def set_value(self, index: int, value: Any) -> None:
        try:
            self.values[index] = math.nan if isinstance(value, bool) else float(value)
        except TypeError, ValueError:
            self.values[index] = math.nan

    def grow_arrays(self, extra_count: int) -> None:
        self.values = np.pad(self.values, (0, extra_count), constant_values=np.nan)
