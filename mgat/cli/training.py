"""The training commands."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from mgat.cli.context import Assignments, open_configured_store, open_shop, parse_assignments
from mgat.cli.printing import print_report, print_table

ModelOption = Annotated[str | None, typer.Option(help="mgat, atrank or gru [the whole pipeline].")]
DeviceOption = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N [auto].")]


def train_model(
    model: ModelOption = None,
    preset: Annotated[str | None, typer.Option(help="fast or paper [fast].")] = None,
    assignments: Assignments = None,
    device: DeviceOption = None,
    promote: Annotated[bool, typer.Option(help="Make the new version current.")] = True,
    warm: Annotated[bool, typer.Option("--warm", help="Resume from the current version.")] = False,
) -> None:
    """Fit on all stored events, report, and publish a version."""
    flags = {"train": {"model": model, "preset": preset, "device": device}}
    with _join_cluster():
        shop = open_shop(flags, *parse_assignments(assignments))
        report = shop.train(promote=promote, warm=warm, progress=True)
    print_report(report, detailed=False)
    is_current = any(
        version.current and version.id == report["version"] for version in shop.versions()
    )
    print(
        f"Version {report['version']} is {'now current' if is_current else 'stored, not promoted'}."
    )


def _join_cluster() -> AbstractContextManager[None]:
    """Under torchrun, rank 0 runs the pipeline, and the other ranks only take part in fitting
    MGAT."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return nullcontext()
    from mgat_model import cluster
    from mgat_trainer.allocator import reuse_freed_memory

    if os.environ["RANK"] != "0":
        reuse_freed_memory()
        cluster.run_worker()
        raise typer.Exit
    return cluster.run_as_leader()


def compare_models(
    out: Annotated[Path, typer.Argument(metavar="OUT_DIR")],
    models: Annotated[
        str | None, typer.Option(metavar="A,B", help="[all that suit the log]")
    ] = None,
    studies: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="subsets, balancers, ablations [the first two, without --models]"
        ),
    ] = None,
    preset: Annotated[str | None, typer.Option(help="fast or paper [fast].")] = None,
    assignments: Assignments = None,
    device: DeviceOption = None,
) -> None:
    """Score models, behaviour subsets and loss balancers on your own log. Repeat to resume."""
    from mgat_trainer.compare.run import DISPLAYED_METRICS, run_comparison
    from mgat_trainer.progress import Progress

    store = open_configured_store(
        {"train": {"preset": preset, "device": device}}, *parse_assignments(assignments)
    )
    rows = run_comparison(store, out, _split_names(models), _split_names(studies), Progress())
    print_table(
        ["model", *DISPLAYED_METRICS],
        [
            [row["model"], *(f"{row.get(name) or 0:.4f}" for name in DISPLAYED_METRICS)]
            for row in rows
        ],
    )
    print(f"Wrote results.csv and plots to {out}.")


def _split_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name]


def schedule_training(
    cron: Annotated[str | None, typer.Option(metavar="EXPR", help="In UTC: '0 3 * * *'.")] = None,
    model: ModelOption = None,
    assignments: Assignments = None,
    device: DeviceOption = None,
) -> None:
    """Retrain on a schedule, and run the jobs of POST /train and POST /eval."""
    from mgat.log_format import configure_json_logging
    from mgat_trainer.options import read_options
    from mgat_trainer.scheduler import run_schedule

    store = open_configured_store(
        {"train": {"model": model, "device": device}}, *parse_assignments(assignments)
    )
    read_options(store.settings)
    configure_json_logging()
    run_schedule(store, cron)
