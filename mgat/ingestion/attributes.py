"""Parses the cells of an item file: lists, categories, availability and custom attributes."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import polars as pl

from mgat.domain.ids import MAX_ID_LENGTH
from mgat.domain.items import FIELDS, MAX_ATTRIBUTE_LENGTH, MAX_VALUES
from mgat.errors import MgatError
from mgat.ingestion.numbers import NumberParser
from mgat.ingestion.table import LIST_SEPARATOR

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_AVAILABLE_WORDS = (
    "t y instock available instoreonly onlineonly limitedavailability lowstock preorder presale"
    " backorder onbackorder madetoorder active published publish enabled visible"
)
_UNAVAILABLE_WORDS = (
    "f n outofstock soldout unavailable notavailable notinstock nostock discontinued reserved"
    " inactive unpublished disabled draft archived hidden private unlisted deleted trash"
)
_AVAILABILITY_BY_WORD = (
    _BOOLEANS
    | dict.fromkeys(_AVAILABLE_WORDS.split(), True)
    | dict.fromkeys(_UNAVAILABLE_WORDS.split(), False)
)
_LIST_ATTRIBUTES = ("tags", "labels", "keywords")
_QUOTED_LIST = re.compile(r"""\[\s*(("[^"]*"|'[^']*')\s*,?\s*)*\]""")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14}|[1-9]\d{0,2}([.,\s]\d{3})+)?([.,]\d+)?(?<=\d)")


@lru_cache(maxsize=4096)
def parse_availability(text: str | None) -> bool | None:
    """Parse a status such as `out of stock` or schema.org's `OutOfStock`, or a stock count.

    A count above 0 means available. Return None if `text` is not recognized.
    """
    if text is None:
        return None
    if count := re.fullmatch(r"[>'+ ]*(-?)(\d[\d.,]*)\+?", text):
        return not count[1] and bool(count[2].strip("0.,"))
    word = text.lower().rpartition("schema.org/")[2]
    return _AVAILABILITY_BY_WORD.get(re.sub(r"[\W_]", "", word))


def split_list(text: str, separators: str = "|") -> list[str]:
    """Split a JSON or Python list literal, or values between `separators`, which `\\` escapes."""
    if LIST_SEPARATOR in text:
        values = text.split(LIST_SEPARATOR)
    elif _QUOTED_LIST.fullmatch(text):
        values = [element[1:-1] for element in re.findall(r""""[^"]*"|'[^']*'""", text)]
    else:
        tokens = re.split(rf"(?<!\\)[{separators}]", text)
        values = [re.sub(rf"\\([{separators}])", r"\1", token) for token in tokens]
    return [value for element in values if (value := element.strip())][:MAX_VALUES]


def split_categories(text: str, known_categories: Collection[str] = ()) -> list[str]:
    """Split `text` into categories.

    Commas and semicolons also occur within names, so they separate only `known_categories`.
    """
    names = []
    for name in split_list(text):
        candidates = split_list(name, ",;")
        names += (
            candidates if all(candidate in known_categories for candidate in candidates) else [name]
        )
    return [re.sub(r"[\x00-\x1f]", " ", name)[:MAX_ID_LENGTH] for name in names[:MAX_VALUES]]


@lru_cache(maxsize=4096)
def normalize_attribute_name(column: str) -> str:
    """Convert `column` to snake case: `Sleeve length (cm)` becomes `sleeve_length_cm`."""
    base_name = re.sub(r"^(attributes\.|g:)| \(product\.metafields\..*", "", column.lower())
    name = re.sub(r"[\W_]+", "_", base_name).strip("_")[:100]
    return f"other_{name}" if name in ("item_id", *FIELDS) else name


def parse_attribute_values(name: str, texts: Collection[str]) -> dict[str, Any]:
    """Map each of the distinct `texts` of attribute `name` to a value. All have the same type."""
    if all(text.lower() in _BOOLEANS for text in texts):
        return {text: _BOOLEANS[text.lower()] for text in texts}
    if (
        name not in _LIST_ATTRIBUTES
        and all(map(is_number, texts))
        and (numbers := _parse_numbers(list(texts)))
    ):
        return numbers
    is_list = name in _LIST_ATTRIBUTES or any(map(_is_list_literal, texts))
    separators = "|," if name in _LIST_ATTRIBUTES else "|"
    return {
        text: list(map(_truncate_text, split_list(text, separators)))
        if is_list or LIST_SEPARATOR in text
        else _truncate_text(text)
        for text in texts
    }


def is_number(text: str) -> bool:
    """Return whether `text` is numeric. A code with a leading zero or over 15 digits is not."""
    return bool(_NUMBER.fullmatch(text))


def _is_list_literal(text: str) -> bool:
    return bool(re.search(r"\S\|\S", text) or _QUOTED_LIST.fullmatch(text))


def _parse_numbers(texts: list[str]) -> dict[str, float] | None:
    """Parse `texts`, or return None if their decimal marks differ. Without commas, it is a
    point."""
    decimal_mark = None if any("," in text for text in texts) else "."
    try:
        values = NumberParser("", decimal_mark, typed=False).parse_column(pl.Series(texts))
    except MgatError:
        return None
    if values.has_nulls():
        return None
    return {
        text: int(number) if number.is_integer() else number
        for text, number in zip(texts, values, strict=True)
    }


def _truncate_text(text: str) -> str:
    return text.replace("\0", "")[:MAX_ATTRIBUTE_LENGTH]
