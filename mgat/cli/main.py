"""Registers the commands and reports their errors."""

import atexit
import gc
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from mgat.cli import data, exporting, maintenance, placements, serving, training, versions
from mgat.errors import MgatError
from mgat_trainer.environment import tune_libraries
from mgat_trainer.openmp import require_one_runtime

app = typer.Typer(
    help="Recommendations from a shop's views, carts and purchases. State lives in MGAT_HOME.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": serving.start_demo,
    "import": data.import_files,
    "imports": data.list_imports,
    "undo": data.undo_import,
    "train": training.train_model,
    "serve": serving.start_service,
    "report": versions.show_report,
    "compare": training.compare_models,
    "export": exporting.export_recommendations,
    "versions": versions.list_versions,
    "promote": versions.promote_version,
    "rollback": versions.roll_back_version,
    "schedule": training.schedule_training,
    "backup": maintenance.create_backup,
    "restore": maintenance.restore_backup,
    "migrate": data.migrate_database,
}
_TRAINING_COMMANDS = ("demo", "train", "compare", "schedule")
for name, command in COMMANDS.items():
    app.command(name)(command)
app.add_typer(placements.app, name="placements")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"mgat {version('mgat')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print mgat's version.")
    ] = False,
) -> None:
    pass


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # Its bindings would print every frozen object as a leak.
        gc.freeze()


def main() -> None:
    # Imports create a million long-lived objects. The garbage collector would scan them repeatedly,
    # and again at exit: a third of a short command's run time.
    gc.set_threshold(50_000)
    atexit.register(_skip_final_collection)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        if sys.argv[1:2] and sys.argv[1] in _TRAINING_COMMANDS:
            require_one_runtime()
            tune_libraries()
        app()
    except (MgatError, OSError) as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:  # The service's image has no training packages.
        sys.exit(f"Error: this command needs {error.name}, which is not installed here.")
    except Exception as error:
        from mgat.storage.database import UNAVAILABLE_ERRORS

        if not isinstance(error, UNAVAILABLE_ERRORS):
            raise
        sys.exit(f"Error: the database cannot be used: {getattr(error, 'orig', error)}")
