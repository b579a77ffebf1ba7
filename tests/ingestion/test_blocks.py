"""The Polars fast path for CSV blocks agrees with Arrow's parser."""

from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mgat.errors import MgatError
from mgat.ingestion import item_attributes
from mgat.ingestion.formats import delimited, text
from mgat.ingestion.formats.blocks import parse_regular_block
from mgat.ingestion.layouts import LayoutDetector
from mgat.settings import ImportSettings

HEADER = "user_id,item_id,behavior\n" + "1,2,view\n" * 20
CELLS = st.sampled_from(["1", "42", "", "", " 7", "é", "NA", "#", "x^", "\0", "\ufeff", "a\rb"])
REGULAR_ROWS = st.lists(CELLS, min_size=3, max_size=3)
ROWS = st.one_of(
    REGULAR_ROWS, REGULAR_ROWS, REGULAR_ROWS, st.lists(CELLS | st.just('"a,\nb"'), max_size=5)
)
LINE_ENDINGS = st.sampled_from([["\n"], ["\r\n"], ["\n", "\r\n"], ["\n", "\r"]])


def read_all_rows(path):
    table = delimited.read_delimited(
        path, "a.csv", LayoutDetector(ImportSettings(), is_catalogue=False)
    )
    chunks = list(table.chunks)
    for chunk in chunks:
        for name in chunk.digit_columns:
            assert chunk.rows[name].str.contains("^[0-9]+$").all()
    rows = pl.concat(chunk.rows for chunk in chunks)
    return rows.rows(), [row for chunk in chunks for row in chunk.malformed_rows]


@settings(max_examples=200)
@example(rows=[["1"] * 3] * 2 + [["\ufeff", "1", "1"]], line_endings=["\n"], truncate=False)
@given(rows=st.lists(ROWS, max_size=30), line_endings=LINE_ENDINGS, truncate=st.booleans())
def test_fast_path_matches_arrow_rows_and_line_numbers(tmp_path, rows, line_endings, truncate):
    body = "".join(
        ",".join(row) + line_endings[index % len(line_endings)] for index, row in enumerate(rows)
    )
    (path := tmp_path / "a.csv").write_bytes((HEADER + body[: -1 if truncate else None]).encode())
    with patch.multiple(delimited, _BLOCKS_PER_CHUNK=1, _BLOCK_BYTES=60):
        actual = read_all_rows(path)
        with patch.object(delimited, "parse_regular_block", return_value=None):
            assert actual == read_all_rows(path)


@pytest.mark.parametrize(
    ("block", "regular"),
    [
        (b"a,b\n,\n", True),
        (b"a,b\r\nc,\r\n", True),
        (b"a,b,\nc\n", False),
        (b"a\nb,c,\n", False),
        (b"a,b\nc,d,\ne\n", False),
        (b"a,b\nc,d,e\nf\n", False),
        (b"a\r,b\nc,d\r\n", False),
        (b"a,b\n\n", False),
        (b"a," + b"b" * 100 + b"\n", False),
    ],
)
def test_ragged_blocks_are_irregular_even_if_lengths_cancel(block, regular):
    assert (parse_regular_block(block, 2, ",", 50) is not None) == regular


def test_incomplete_utf8_sequence_before_ascii_block_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 4)
    (path := tmp_path / "a.csv").write_bytes(b"abcdefg\xc3hijk\xa9")
    with pytest.raises(MgatError, match="not utf-8"), text.open_text(path, "a", "utf-8") as stream:
        stream.read()


def test_item_prices_survive_compaction_and_cache_collisions(monkeypatch):
    monkeypatch.setattr(item_attributes, "_CACHE_SLOT_COUNT", 2)
    monkeypatch.setattr(item_attributes, "_ROWS_BETWEEN_COMPACTIONS", 0)
    collector = item_attributes.ItemAttributeCollector()
    for time, price in enumerate([1.0, 1.0, 1.0, 2.0, 1.0, 1.0, 1.0]):
        rows = {"item_id": list("abc"), "timestamp": time, "price": [price, 5.0, None]}
        collector.add_rows(pl.DataFrame(rows).cast({"timestamp": pl.Int64}))
    actual = (
        collector.build_observations()
        .sort("item_id", "timestamp")
        .select("item_id", "timestamp", "value")
    )
    runs = [(0, "1.0"), (2, "1.0"), (3, "2.0"), (4, "1.0"), (6, "1.0")]
    assert actual.rows() == [*(("a", *run) for run in runs), ("b", 0, "5.0"), ("b", 6, "5.0")]
