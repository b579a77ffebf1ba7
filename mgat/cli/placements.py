"""Commands that export placements to a JSON file and apply them from one."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from mgat.cli.context import open_shop
from mgat.cli.printing import print_sanitized
from mgat.errors import MgatError

app = typer.Typer(help="Keep placements in a JSON file.", no_args_is_help=True)


@app.command("export")
def export_placements(
    out: Annotated[Path | None, typer.Argument(help="[standard output]")] = None,
) -> None:
    """Write every placement, by name."""
    text = json.dumps(open_shop().placements(), indent=2, ensure_ascii=out is None)
    if out is None:
        print(text)
    else:
        out.write_text(text + "\n", "utf-8")
        print(f"Wrote {out}.")


@app.command("apply")
def apply_placements(
    file: Path,
    prune: Annotated[bool, typer.Option("--prune", help="Delete those not in the file.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what each change costs; store nothing.")
    ] = False,
) -> None:
    """Store a file's placements: all of them, or none."""
    from mgat.domain.rules import parse_placements
    from mgat.storage.placements import BUILT_IN_PLACEMENTS

    shop, file_placements = open_shop(), parse_placements(_read_json(file))
    stored_placements = shop.placements()
    requested_placements = {
        name: placement and placement.to_json_dict() for name, placement in file_placements.items()
    }
    if prune:
        requested_placements = dict.fromkeys(stored_placements) | requested_placements
    defaults = {
        str(name): placement.to_json_dict() for name, placement in BUILT_IN_PLACEMENTS.items()
    }
    changes = {
        name: placement
        for name, placement in requested_placements.items()
        if (placement or defaults.get(name)) != stored_placements.get(name)
    }
    if changes and not dry_run:
        shop.put_placements(changes)
    for name, placement in changes.items():
        if placement and dry_run:
            print_sanitized(f"{name}: {shop.preview(name, placement)['summary']}")
        else:
            print_sanitized(
                f"{name}: {'stored' if placement else 'to be deleted' if dry_run else 'deleted'}"
            )
    if dry_run or not changes:
        print("Dry run: nothing was stored." if changes else "Nothing differs from what is stored.")


def _read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise MgatError(f"{file} is not valid JSON: {error}") from None
