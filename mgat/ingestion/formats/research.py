"""Reads research datasets, in which each line has a user id followed by that user's item ids."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath

import polars as pl

from mgat.domain.behaviors import normalize_behavior
from mgat.ingestion.formats.text import iter_bounded_lines, open_text
from mgat.ingestion.layouts import Layout
from mgat.ingestion.table import LINE_COLUMN, Chunk, Table

_COLUMN_NAMES = ["user_id", "item_id", "behavior"]
_PURCHASE_FILE_STEMS = ("train", "buy", "valid", "validation", "test")


def is_research_file(file: PurePath, all_files: set[PurePath]) -> bool:
    return file.suffix == ".txt" and file.with_name("train.txt") in all_files


def is_behavior_file(file: PurePath, declared_behaviors: list[str]) -> bool:
    return file.stem in _PURCHASE_FILE_STEMS or normalize_behavior(file.stem) in declared_behaviors


def read_research(path: Path, name: str, encoding: str) -> Table:
    behavior = "buy" if path.stem in _PURCHASE_FILE_STEMS else path.stem

    layout = Layout("research folder", {role: [role] for role in _COLUMN_NAMES})

    def iter_chunks() -> Iterator[Chunk]:
        with open_text(path, name, encoding) as stream:
            lines = enumerate(iter_bounded_lines(stream, name), 1)
            while block := list(islice(lines, 5000)):
                tokens = pl.col("text").cast(pl.String).str.extract_all(r"\S+")
                rows = pl.DataFrame(block, schema=[LINE_COLUMN, "text"], orient="row").select(
                    LINE_COLUMN,
                    user_id=tokens.list.first(),
                    item_id=tokens.list.slice(1),
                    behavior=pl.lit(behavior),
                )
                yield Chunk(rows.explode("item_id").drop_nulls("item_id"), layout)

    return Table(
        name, _COLUMN_NAMES, layout, iter_chunks(), typed=True, held_out=path.stem == "test"
    )
