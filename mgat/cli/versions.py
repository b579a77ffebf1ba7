"""Commands that inspect, promote and roll back versions."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mgat.cli.context import open_shop
from mgat.cli.printing import print_report, print_table


def show_report(
    version: Annotated[str | None, typer.Argument(help="[the current one]")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as HTML.")] = None,
) -> None:
    """Show a version's HR and NDCG beside the baselines."""
    from mgat_service.dashboard.pages import render_report_page

    version_report = open_shop().report(version)
    if html:
        html.write_text(render_report_page(version_report), "utf-8")
    if as_json:
        print(json.dumps(version_report, indent=1))
    elif html:
        print(f"Wrote {html}.")
    else:
        print_report(version_report)


def list_versions(
    as_json: Annotated[bool, typer.Option("--json", help="Print them as JSON.")] = False,
) -> None:
    """List the versions, newest first, with the gate's verdicts."""
    from mgat.storage import registry

    shop = open_shop()
    entries = shop.versions()
    if as_json:
        print(json.dumps([entry.model_dump() for entry in entries], indent=1))
        return
    rows = []
    for entry in entries:
        state = "rolled back" if entry.rolled_back else ""
        rows.append([entry.id, "current" if entry.current else state, entry.verdict, entry.reason])
    print_table(["version", "state", "verdict", "reason"], rows)
    if registry.is_promotion_held(shop.store):
        print(
            "After a rollback, scheduled runs promote nothing until `mgat promote` or `mgat train`."
        )


def promote_version(version: str) -> None:
    """Make a version current."""
    open_shop().promote(version)
    print(f"Version {version} is now current.")


def roll_back_version() -> None:
    """Go back to the version that served before, and keep scheduled runs from replacing it."""
    version = open_shop().rollback()
    print(f"Version {version} is now current, and stays so until `mgat promote` or `mgat train`.")
