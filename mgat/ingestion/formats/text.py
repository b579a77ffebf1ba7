"""Opens text files, decompressing them and transcoding them to UTF-8."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa
import webencodings

from mgat.errors import MgatError
from mgat.ingestion.table import MAX_ROW_BYTES, build_long_row_error

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst")
_BLOCK_BYTES = 1 << 20


@contextmanager
def open_text(path: Path, name: str, encoding: str) -> Iterator[IO[bytes]]:
    """Open `path` as a UTF-8 byte stream. A byte order mark overrides `encoding`."""
    if webencodings.lookup(encoding) is None:
        raise MgatError(f"Unknown encoding {encoding!r}. Usual ones: utf-8, windows-1252, gbk.")
    with open_bytes(path, name) as raw:
        try:
            yield open_block_stream(_transcode_to_utf8(raw, encoding))
        except UnicodeDecodeError as error:
            context = error.object[max(error.start - 20, 0) : error.end + 20]
            raise MgatError(
                f"{name} is not {error.encoding} text, near {context!r}. Save it as UTF-8 CSV, or"
                " name its encoding, such as --encoding windows-1252."
            ) from error


def iter_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_BLOCK_BYTES), b"")


def open_block_stream(blocks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_BlockStream(blocks), _BLOCK_BYTES)


def _transcode_to_utf8(raw: IO[bytes], encoding: str) -> Iterator[bytes]:
    decoder = webencodings.IncrementalDecoder(encoding, errors="strict")
    on_boundary = False
    for block in iter_blocks(raw):
        if on_boundary and block.isascii():  # Decoding would only copy it twice.
            yield block
        else:
            yield decoder.decode(block).encode()
            on_boundary = decoder.encoding is webencodings.UTF8 and block[-1:].isascii()
    yield decoder.decode(b"", final=True).encode()


def read_first_character(path: Path, name: str, encoding: str) -> bytes:
    with open_text(path, name, encoding) as stream:
        return stream.read(4096).lstrip()[:1]


def iter_bounded_lines(stream: IO[bytes], name: str) -> Iterator[bytes]:
    while line := stream.readline(MAX_ROW_BYTES + 1):
        if len(line) > MAX_ROW_BYTES:
            raise build_long_row_error(name)
        yield line


@contextmanager
def open_bytes(path: Path, name: str) -> Iterator[Any]:
    suffix = path.suffix.lower()
    if suffix == ".zst":
        with pa.input_stream(path, "zstd") as stream:
            yield stream
        return
    if suffix == ".zip":
        with path.open("rb") as file:
            archive = fsspec.filesystem("zip", fo=file, skip_instance_cache=True)
            members = [member for member in archive.find("") if not member.startswith("__MACOSX")]
            if len(members) != 1:
                raise MgatError(
                    f"{name} holds {len(members)} files. Extract it and import the directory."
                )
            with archive.open(members[0]) as stream:
                yield stream
        return
    compression = fsspec.utils.compressions.get(suffix[1:])
    with fsspec.filesystem("file").open(str(path), compression=compression) as stream:
        yield stream


class _BlockStream(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._pending = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._pending))
        buffer[:size], self._pending = self._pending[:size], self._pending[size:]
        return size
