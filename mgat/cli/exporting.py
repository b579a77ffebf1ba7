"""The command that exports recommendations."""

from pathlib import Path
from typing import Annotated

import typer

from mgat.cli.context import open_shop


def export_recommendations(
    out: Annotated[Path, typer.Argument(help="A .csv or .parquet file.")],
    placement: Annotated[str | None, typer.Option(help="Its kind, rules and fields.")] = None,
    users: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An id a line, or a user_id column [all].")
    ] = None,
    fields: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Such as title,price,url.")
    ] = None,
    item: Annotated[list[str] | None, typer.Option(help="An anchor item id.")] = None,
    behavior: str | None = None,
    k: Annotated[
        int | None, typer.Option("-k", "--k", min=1, max=1000, help="Items per user [10].")
    ] = None,
    model: str | None = None,
    exclude: Annotated[
        str | None, typer.Option(help="Behaviours to hide too, all, or none.")
    ] = None,
) -> None:
    """Write users' lists: user_id, item_id, rank, score, and any fields."""
    row_count = open_shop().export(
        out,
        users,
        placement=placement,
        fields=[name.strip() for text in fields or [] for name in text.split(",") if name],
        items=item,
        behavior=behavior,
        k=k,
        model=model,
        exclude=exclude.split(",") if exclude else None,
    )
    print(f"Wrote {row_count:,} rows to {out}.")
