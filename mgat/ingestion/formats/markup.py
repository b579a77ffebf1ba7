"""JSON Lines, JSON arrays and XML product feeds."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast
from xml.etree import ElementTree

import ijson
import orjson

from mgat.errors import MgatError
from mgat.ingestion.formats.records import RECORDS_PER_CHUNK, Record, RecordBlock, read_records
from mgat.ingestion.formats.text import open_bytes, open_text, read_first_character
from mgat.ingestion.layouts import LayoutDetector
from mgat.ingestion.table import (
    MAX_ROW_BYTES,
    Table,
    build_long_row_error,
    build_malformed_file_error,
    exceeds_malformed_limit,
)

_BYTES_PER_CHUNK = 16 << 20
_NOT_AN_OBJECT = "not a JSON object"


class _BoundedStream:
    """A stream that raises an error when one record exceeds `MAX_ROW_BYTES`."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.stream, self.name = stream, name
        self.position = self.record_start = 0

    def read(self, size: int) -> bytes:
        return self._track_bytes(self.stream.read(size))

    def readline(self) -> bytes:
        return self._track_bytes(self.stream.readline(MAX_ROW_BYTES + 1))

    def _track_bytes(self, data: bytes) -> bytes:
        self.position += len(data)
        if self.position - self.record_start > MAX_ROW_BYTES:
            raise build_long_row_error(self.name)
        return data


ValueParser = Callable[[_BoundedStream], Iterator[Any]]
"""Yields one value per line or record: a dict, None if it is blank, or else the invalid content."""


def read_json(path: Path, name: str, detector: LayoutDetector) -> Table:
    encoding = detector.settings.encoding
    parse_values = (
        _parse_json_array
        if read_first_character(path, name, encoding) == b"["
        else _parse_json_lines
    )

    def iter_blocks() -> Iterator[RecordBlock]:
        with open_text(path, name, encoding) as stream:
            yield from _iter_record_blocks(_BoundedStream(stream, name), parse_values)

    return read_records(iter_blocks(), name, detector)


def read_feed(path: Path, name: str, detector: LayoutDetector) -> Table:
    """Read an RSS or Atom feed, in the encoding that the XML declares."""

    def iter_blocks() -> Iterator[RecordBlock]:
        with open_bytes(path, name) as stream:
            yield from _iter_record_blocks(_BoundedStream(stream, name), _parse_feed_entries)

    return read_records(iter_blocks(), name, LayoutDetector(detector.settings, is_catalogue=True))


def _iter_record_blocks(stream: _BoundedStream, parse_values: ValueParser) -> Iterator[RecordBlock]:
    block, block_start, malformed_count = RecordBlock(), 0, 0
    for line, value in enumerate(parse_values(stream), 1):
        stream.record_start = stream.position
        if type(value) is dict:
            block.records.append((line, value))
        elif value is not None:
            block.malformed_rows.append((line, _NOT_AN_OBJECT, str(value)[:1000]))
            if exceeds_malformed_limit(malformed_count := malformed_count + 1, line):
                raise build_malformed_file_error(stream.name, line, _NOT_AN_OBJECT)
        is_full = (
            len(block.records) >= RECORDS_PER_CHUNK
            or stream.position - block_start > _BYTES_PER_CHUNK
        )
        if is_full and block.records:
            yield block
            block, block_start = RecordBlock(), stream.position
    if block.malformed_rows and not block.records and not block_start:
        raise MgatError(f"{stream.name} is neither JSON Lines nor a JSON array of objects.")
    if block.records or block.malformed_rows:
        yield block


def _parse_json_lines(stream: _BoundedStream) -> Iterator[Any]:
    while line := stream.readline():
        try:
            yield orjson.loads(line)
        except orjson.JSONDecodeError:
            yield line.decode().strip() or None


def _parse_json_array(stream: _BoundedStream) -> Iterator[Any]:
    try:
        yield from ijson.items(stream, "item", multiple_values=True)
    except ijson.JSONError as error:
        raise MgatError(f"{stream.name} is not valid JSON: {str(error).splitlines()[0]}") from error


def _parse_feed_entries(stream: _BoundedStream) -> Iterator[Record]:
    try:
        parents = []
        for event, element in ElementTree.iterparse(cast(IO[bytes], stream), ("start", "end")):
            if event == "start":
                parents.append(element)
                continue
            parents.pop()
            if parents and _strip_namespace(element.tag) in ("item", "entry"):
                yield _parse_entry(element)
                parents[-1].remove(element)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise MgatError(f"{stream.name} is not valid XML: {error}") from error


def _parse_entry(entry: ElementTree.Element) -> Record:
    """Convert `entry` to a record. A field in Google's namespace overrides the same RSS field."""
    fields: dict[str, list[str]] = {}
    for child in entry:
        if text := (child.text or "").strip() or child.get("href"):
            fields.setdefault(child.tag, []).append(text)
    sorted_fields = sorted(fields.items(), key=lambda pair: "google" in pair[0])
    return {
        _strip_namespace(tag): texts if len(texts) > 1 else texts[0] for tag, texts in sorted_fields
    }


def _strip_namespace(tag: str) -> str:
    return tag.rpartition("}")[2]
