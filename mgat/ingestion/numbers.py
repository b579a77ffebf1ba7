"""Parses prices and quantities in any locale's format."""

import re
import unicodedata

import polars as pl
from price_parser import parse_price

from mgat.domain.fields import MAX_AMOUNT
from mgat.errors import MgatError

# A mark is the decimal mark if it follows the other mark or cannot be a thousands separator.
_DECIMAL_MARK_PATTERNS = {
    mark: (
        rf"[{other}].*[{mark}]|^[^{mark}]*[{mark}](\d{{0,2}}|\d{{4,}})$"
        rf"|^(0?|\d{{4,}})[{mark}]|[{other}]\d{{3}}[{other}]"
    )
    for mark, other in (".,", ",.")
}
_NEGATIVE_PATTERN = re.compile(r"^[^\d]*[-\u2212]|^\(.*\)$|\d-$")


class NumberParser:
    """Parses the numbers of one file, which share a decimal mark. Unparsable values become null."""

    def __init__(self, source: str, decimal_mark: str | None, *, typed: bool) -> None:
        self.source, self.decimal_mark, self.typed = source, decimal_mark, typed

    def parse_column(self, texts: pl.Series) -> pl.Series:
        numbers = texts.cast(pl.Float64, strict=False)
        point_is_decimal = self.typed or self.decimal_mark == "."
        if not point_is_decimal:
            numbers = numbers.set(texts.str.contains(".", literal=True).fill_null(False), None)
        if numbers.null_count() > texts.null_count():
            pending_texts = texts.filter(numbers.is_null()).drop_nulls().unique(maintain_order=True)
            formatted_numbers = texts.replace_strict(
                pending_texts, self._parse_formatted(pending_texts), default=None
            )
            numbers = numbers.fill_null(formatted_numbers)
        out_of_range = ~(numbers.abs() <= MAX_AMOUNT)
        return numbers.set(out_of_range, None) if out_of_range.any() else numbers

    def _parse_formatted(self, texts: pl.Series) -> pl.Series:
        digits = pl.Series([_extract_number(text) for text in texts], dtype=pl.String)
        decimal_mark = self._infer_decimal_mark(digits.drop_nulls())
        thousands = "," if decimal_mark == "." else "."
        # Indian numbers have groups of two: 1,23,456.
        digits = digits.str.replace(rf"^(\d+)[{thousands}](\d\d[{thousands}])", "${1}${2}")
        digits = digits.str.replace_all(rf"[{thousands}](\d{{3}})\b", "${1}")
        digits = digits.set(digits.str.contains(thousands, literal=True).fill_null(False), None)
        signs = pl.Series([-1.0 if _NEGATIVE_PATTERN.search(text) else 1.0 for text in texts])
        return digits.str.replace(",", ".").cast(pl.Float64, strict=False) * signs

    def _infer_decimal_mark(self, digits: pl.Series) -> str:
        with_separator = digits.filter(digits.str.contains("[.,]"))
        if self.decimal_mark is None and len(with_separator):
            matches_by_mark = {
                mark: with_separator.filter(with_separator.str.contains(pattern))
                for mark, pattern in _DECIMAL_MARK_PATTERNS.items()
            }
            examples = {
                mark: matches[0] for mark, matches in matches_by_mark.items() if len(matches)
            }
            if len(examples) != 1:
                raise MgatError(
                    f"{self.source}: numbers such as"
                    f" {' and '.join(examples.values()) or with_separator[0]}"
                    " have an ambiguous decimal mark. Specify it with --decimal . or"
                    " --decimal ,"
                )
            [self.decimal_mark] = examples
        return self.decimal_mark or "."


def _extract_number(text: str) -> str | None:
    """Return the number in `text` without its currency, or None if it has no number or several."""
    text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"[\d.,]+", text):
        return text
    if re.fullmatch(r"-?\d([.,]\d+)?[Ee][+-]?\d\d?", text):
        fixed_point = f"{abs(float(text.replace(',', '.'))):.12f}"
        return (
            fixed_point.replace(".", ",")
            if "," in text
            else fixed_point.removesuffix("." + "0" * 12)
        )
    amount_text = parse_price(text[:100]).amount_text or ""
    digits = re.sub(r"[^\d.,]", "", amount_text)
    return (
        digits
        if amount_text and re.sub(r"\D", "", text) == re.sub(r"\D", "", amount_text)
        else None
    )
