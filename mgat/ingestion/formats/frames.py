"""Reads typed sources: Parquet, Polars and pandas frames, and SQL queries."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as parquet
import sqlalchemy as sa

from mgat.errors import MgatError
from mgat.ingestion.formats.records import RECORDS_PER_CHUNK, RecordBlock, read_records
from mgat.ingestion.layout_errors import build_unknown_layout_error
from mgat.ingestion.layouts import LayoutDetector
from mgat.ingestion.table import LINE_COLUMN, ROWS_PER_CHUNK, Chunk, Table
from mgat.storage.database import parse_database_url

BatchReader = Callable[..., Iterable[pa.RecordBatch]]
"""Called with the number of rows per batch, and the keyword argument `columns`."""


def read_parquet(path: Path, name: str, detector: LayoutDetector) -> Table:
    file = parquet.ParquetFile(path)
    return _read_arrow(file.schema_arrow, file.iter_batches, name, detector)


def read_frame(frame: Any, name: str, detector: LayoutDetector) -> Table:
    """Read a Polars or pandas frame, or any other object that `pa.table` accepts."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    try:
        table = frame.to_arrow() if isinstance(frame, pl.DataFrame) else pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise MgatError(
            f"{name} is neither a path nor a frame whose columns have one type each: {error}"
        ) from error
    table = table.select(
        [column for column in table.column_names if not column.startswith("__index_level")]
    )
    return _read_arrow(
        table.schema, lambda size, columns: table.select(columns).to_batches(size), name, detector
    )


def _read_arrow(
    schema: pa.Schema, read_batches: BatchReader, name: str, detector: LayoutDetector
) -> Table:
    root_by_path = {
        path: field.name for field in schema for path in _iter_paths(field.name, field.type)
    }
    names = list(root_by_path)
    if (layout := detector.detect_layout(names)) is None:
        raise build_unknown_layout_error(name, names, detector)
    columns = list(
        dict.fromkeys(root_by_path[path] for path in layout.select_required_columns(names))
    )
    if any(pa.types.is_nested(schema.field(column).type) for column in columns):
        records = (batch.to_pylist() for batch in read_batches(RECORDS_PER_CHUNK, columns=columns))
        return read_records(_number_records(records), name, detector)

    def iter_chunks() -> Iterator[Chunk]:
        first_line = 1
        for batch in read_batches(ROWS_PER_CHUNK, columns=columns):
            frame = pl.DataFrame(batch)
            line_numbers = pl.int_range(first_line, first_line + len(frame)).alias(LINE_COLUMN)
            yield Chunk(
                frame.select(*map(_cast_to_text, frame.schema.items()), line_numbers), layout
            )
            first_line += len(frame)

    return Table(name, names, layout, iter_chunks(), typed=True)


def _iter_paths(name: str, dtype: pa.DataType) -> Iterator[str]:
    if pa.types.is_struct(dtype):
        for field in dtype:
            yield from _iter_paths(f"{name}.{field.name}", field.type)
    elif pa.types.is_nested(dtype) and hasattr(dtype, "value_type"):
        yield from _iter_paths(name, dtype.value_type)
    else:
        yield name


def _cast_to_text(field: tuple[str, pl.DataType]) -> pl.Expr:
    """Convert a column like `table.to_text`. Datetimes keep their type, to avoid reparsing."""
    name, dtype = field
    column = pl.selectors.by_name(name).as_expr()
    if not dtype.is_float():
        return column if dtype == pl.Datetime else column.cast(pl.String)
    is_exact = (column == column.floor()) & (
        column.abs() <= (2**24 if dtype == pl.Float32 else 2**53)
    )
    float_text = column.fill_nan(None).cast(pl.String)
    exponent_text = pl.when(column.abs() > 2**24).then(float_text.str.replace(r"\.0$", "e+0"))
    integer_text = column.cast(pl.Int64, strict=False).cast(pl.String)
    return (
        pl.when(is_exact)
        .then(integer_text)
        .otherwise(pl.coalesce(exponent_text, float_text))
        .alias(name)
    )


def read_query(url: str, query: str, detector: LayoutDetector) -> Table:
    """Run `query` on the database at `url`, in a transaction that is never committed."""
    database_url = parse_database_url(url)
    name = database_url.render_as_string(hide_password=True).partition("?")[0]
    if (
        database_url.get_backend_name() == "sqlite"
        and not Path(database_url.database or "").is_file()
    ):
        raise MgatError(f"{name}: there is no such database file.")

    def iter_record_batches() -> Iterator[list[dict[str, Any]]]:
        try:
            with sa.create_engine(database_url, poolclass=sa.NullPool).connect() as connection:
                connection.execution_options(stream_results=True, no_parameters=True)
                result = connection.exec_driver_sql(query)
                names = list(result.keys())
                for rows in result.partitions(RECORDS_PER_CHUNK):
                    yield [dict(zip(names, row, strict=True)) for row in rows]
        except (sa.exc.SQLAlchemyError, ImportError) as error:
            raise MgatError(f"{name}: the query failed: {getattr(error, 'orig', error)}") from error

    return read_records(_number_records(iter_record_batches()), name, detector)


def _number_records(record_batches: Iterator[list[dict[str, Any]]]) -> Iterator[RecordBlock]:
    first_line = 1
    for records in record_batches:
        yield RecordBlock(list(enumerate(records, first_line)))
        first_line += len(records)
