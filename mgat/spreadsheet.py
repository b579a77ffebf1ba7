"""Writing CSV that is safe to open in a spreadsheet."""

import polars as pl


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, except negative numbers."""
    text = pl.col(pl.String)
    escaped = text.str.replace(r"^(\s*[=+\-@]|[\t\r])", "'${1}")
    is_negative_number = text.str.contains(r"^-[0-9]+(\.[0-9]+)?$")
    return frame.with_columns(pl.when(is_negative_number).then(text).otherwise(escaped))
