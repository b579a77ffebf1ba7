"""Commands that import events and items."""

import gc
import os
import sys
from typing import Annotated

import typer

from mgat import clock
from mgat.cli.context import open_configured_store, open_shop, parse_key_value_pairs
from mgat.cli.printing import print_table
from mgat.errors import MgatError


def _build_column_option(role: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="NAME", help=f"The column of the {role}.")  # type: ignore[no-any-return]


def import_files(
    paths: Annotated[
        list[str] | None, typer.Argument(help="Files, directories, globs, s3:// or database URLs.")
    ] = None,
    items: Annotated[list[str] | None, typer.Option(metavar="FILE", help="A catalogue.")] = None,
    sql: Annotated[
        str | None, typer.Option(metavar="QUERY", help="Run on the database URL.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Summarise; store nothing.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    user_column: Annotated[str | None, _build_column_option("user id")] = None,
    item_column: Annotated[str | None, _build_column_option("item id")] = None,
    behavior_column: Annotated[str | None, _build_column_option("behaviour")] = None,
    time_column: Annotated[str | None, _build_column_option("time")] = None,
    event_id_column: Annotated[str | None, _build_column_option("event id")] = None,
    order_column: Annotated[str | None, _build_column_option("order id")] = None,
    quantity_column: Annotated[str | None, _build_column_option("quantity")] = None,
    category_column: Annotated[str | None, _build_column_option("category")] = None,
    brand_column: Annotated[str | None, _build_column_option("brand")] = None,
    price_column: Annotated[str | None, _build_column_option("price")] = None,
    available_column: Annotated[str | None, _build_column_option("availability")] = None,
    title_column: Annotated[str | None, _build_column_option("title")] = None,
    group_column: Annotated[str | None, _build_column_option("product of a variant")] = None,
    role: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=NAME", help="Such as image=Photo.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="For a file without a header.")
    ] = None,
    behavior: Annotated[str | None, typer.Option(help="For rows that have none.")] = None,
    meanings: Annotated[
        list[str] | None, typer.Option("--map", metavar="CODE=NAME", help="Such as 4=buy.")
    ] = None,
    date_order: Annotated[str | None, typer.Option(help="day-first or month-first.")] = None,
    time_format: Annotated[
        str | None, typer.Option(help="A strftime pattern, epoch or excel.")
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="Of times without a zone [UTC].")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark of prices.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of files without a BOM [utf-8].")] = None,
) -> None:
    """Read event logs and catalogues. All of an import is stored, or none of it."""
    arguments = dict(locals())
    _tune_runtime_for_import()
    from mgat.cli.import_summary import print_summary
    from mgat.settings import ImportSettings
    from mgat_trainer.progress import Progress

    if not paths and not items:
        raise MgatError("Name a file or directory of events, or a catalogue with --items.")
    import_settings = {name: arguments.get(name) for name in ImportSettings.model_fields}
    behavior_mappings = [pair for text in meanings or [] for pair in text.split(",")]
    import_settings |= {
        "columns": columns.split(",") if columns else None,
        "behaviors": parse_key_value_pairs(behavior_mappings, "--map"),
        "roles": parse_key_value_pairs(role or [], "--role"),
    }
    shop = open_shop({"import": import_settings})
    with Progress(quiet=as_json).track_stage("Reading"):
        summary, stored_import = shop.import_events(paths, items=items, sql=sql, dry_run=dry_run)
    if as_json:
        print(summary.model_dump_json(indent=1))
    else:
        print_summary(shop.store, summary, stored_import)


def _tune_runtime_for_import() -> None:
    """Tune the allocator, the garbage collector and the GIL for an import.

    Each chunk reuses the memory of the previous one, which Polars' allocator would release after
    0.5 s. A large catalogue is millions of objects without cycles. Reader threads hold the GIL only
    briefly, so they should not wait the default 5 ms for it.
    """
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:5000")
    gc.disable()
    sys.setswitchinterval(0.0005)


def list_imports() -> None:
    """List the stored imports."""
    rows = [
        [
            record.id,
            clock.format_iso(record.created_at),
            f"{record.summary['rows_kept']:,}",
            f"{record.summary['items']:,}",
            ", ".join(source["name"] for source in record.summary["sources"][:3]),
        ]
        for record in open_shop().imports()
    ]
    print_table(["import", "time", "events", "items", "sources"], rows)


def undo_import(import_id: Annotated[str, typer.Argument(metavar="IMPORT")]) -> None:
    """Undo an import."""
    open_shop().undo(import_id)
    print(
        f"Import {import_id} is undone. If the current version was trained on it, its events leave"
        " the lists at the next `mgat train`."
    )


def migrate_database() -> None:
    """Create or update the database schema. Every other command does this too."""
    open_configured_store()
    print("The database is up to date.")
