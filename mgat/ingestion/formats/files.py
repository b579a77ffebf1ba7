"""Selects a file's reader by its extension, or else by its first character."""

from collections.abc import Iterator
from pathlib import Path, PurePath

from mgat.errors import MgatError
from mgat.ingestion.formats.delimited import read_delimited
from mgat.ingestion.formats.frames import read_parquet
from mgat.ingestion.formats.markup import read_feed, read_json
from mgat.ingestion.formats.text import COMPRESSION_SUFFIXES, read_first_character
from mgat.ingestion.formats.workbooks import read_workbook
from mgat.ingestion.layouts import LayoutDetector
from mgat.ingestion.table import Table

_READERS_BY_EXTENSION = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xml", ".rss", ".atom"), read_feed),
}
_READERS_BY_FIRST_BYTE = {b"{": read_json, b"[": read_json, b"<": read_feed}
_WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")


def read_file(file: Path, name: str, detector: LayoutDetector, notes: list[str]) -> Iterator[Table]:
    extension = _get_extension(file)
    if extension == ".numbers":
        raise MgatError(f"{name} is a Numbers workbook. Export it as CSV or Excel and import that.")
    if extension in _WORKBOOK_EXTENSIONS:
        yield from read_workbook(file, name, detector, notes)
    elif extension in _READERS_BY_EXTENSION:
        yield _READERS_BY_EXTENSION[extension](file, name, detector)
    else:
        first_byte = read_first_character(file, name, detector.settings.encoding)
        yield _READERS_BY_FIRST_BYTE.get(first_byte, read_delimited)(file, name, detector)


def is_data_file(file: PurePath) -> bool:
    if file.name.lower().startswith(("readme", "license", "licence")):
        return False
    return (
        _get_extension(file) in (*_READERS_BY_EXTENSION, *_WORKBOOK_EXTENSIONS, ".txt")
        or file.suffix.lower() in COMPRESSION_SUFFIXES
    )


def _get_extension(file: PurePath) -> str:
    return (
        file.with_suffix("") if file.suffix.lower() in COMPRESSION_SUFFIXES else file
    ).suffix.lower()
