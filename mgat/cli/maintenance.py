"""The backup and restore commands."""

from pathlib import Path
from typing import Annotated

import typer

from mgat.cli.context import open_configured_store


def create_backup(folder: Annotated[Path, typer.Argument(help="A new directory.")]) -> None:
    """Save the database and its files as of one instant. The service can keep running."""
    from mgat.maintenance.backup import create_backup

    create_backup(open_configured_store(), folder.absolute())
    print(f"Wrote {folder}. It holds your users' events, so keep it private.")


def restore_backup(
    folder: Annotated[Path, typer.Argument(help="What `mgat backup` wrote.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard the database's current contents.")
    ] = False,
) -> None:
    """Restore a backup. Users who were deleted since then stay deleted."""
    from mgat.maintenance import backup

    store = open_configured_store()
    backup.restore_backup(store, folder.absolute(), replace=replace)
    print(f"Restored {folder}.")
    settings_path, backup_settings_path = (
        store.settings.home / "mgat.toml",
        folder / backup.SETTINGS_FILE,
    )
    if backup_settings_path.exists() and not settings_path.exists():
        print(
            f"Its settings are in {backup_settings_path}."
            f" Copy what still applies to {settings_path}."
        )
