"""The fast path for regular CSV blocks, which Polars parses three times as fast as Arrow.

Polars can neither skip a ragged row nor report a short one, so a block is accepted only if the
lengths of its cells and separators add up to its length.
"""

import numpy as np
import polars as pl
import pyarrow as pa

_CR, _LF = b"\r\n"


def parse_regular_block(
    block: bytes, width: int, delimiter: str, max_line_bytes: int
) -> pl.DataFrame | None:
    """Parse the complete lines of `block` into columns "0", "1" and so on.

    Return None unless every line has `width` cells, no quote, fewer than `max_line_bytes` bytes and
    the same line ending.
    """
    step = max_line_bytes // 2
    if b'"' in block or any(
        block.find(b"\n", offset, offset + step) < 0 for offset in range(0, len(block), step)
    ):
        return None
    schema = {str(position): pl.String for position in range(width)}
    try:
        rows = pl.read_csv(
            block, has_header=False, separator=delimiter, quote_char=None, schema=schema
        )
    except pl.exceptions.PolarsError, OSError:
        return None
    separators_per_row = width
    if b"\r" in block:
        text, separators_per_row = np.frombuffer(block, np.int8), width + 1
        cr_offsets = np.flatnonzero(text == _CR)
        if len(cr_offsets) != len(rows) or (text[cr_offsets + 1] != _LF).any():
            return None
    cell_bytes = sum(rows.select(pl.all().str.len_bytes().sum()).row(0))
    return rows if cell_bytes + separators_per_row * len(rows) == len(block) else None


def classify_columns(columns: pa.Table) -> tuple[frozenset[str], frozenset[str]]:
    """Return the values of `Chunk.clean_columns` and `Chunk.digit_columns` for `columns`."""
    clean_columns, digit_columns = [], []
    for name, column in zip(columns.column_names, columns.columns, strict=True):
        # As signed bytes, all characters that need checks are at most `+`, as are non-ASCII bytes.
        buffers = [np.frombuffer(chunk.buffers()[2], np.int8) for chunk in column.chunks]
        min_byte = min((buffer.min(initial=127) for buffer in buffers), default=127)
        if min_byte > ord("+"):
            clean_columns.append(name)
        if min_byte >= ord("0") and all(buffer.max(initial=0) <= ord("9") for buffer in buffers):
            digit_columns.append(name)
    return frozenset(clean_columns), frozenset(digit_columns)
