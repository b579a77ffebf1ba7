"""The serve and demo commands."""

import os
import subprocess
import sys
import tempfile
from typing import Annotated

import typer

from mgat.cli.context import open_configured_store, open_shop

PortOption = Annotated[int | None, typer.Option(help="[8000]")]
_DEMO_TRAINING_ARGUMENTS = ("train", "--set=search=false", "--set=sequences=off")


def start_service(
    host: Annotated[str | None, typer.Option(help="[127.0.0.1]")] = None,
    port: PortOption = None,
    workers: Annotated[int | None, typer.Option(help="Processes [1].")] = None,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Require no API key. Loopback only, with no proxy.")
    ] = False,
) -> None:
    """Serve the API and the dashboard. The first start generates the keys."""
    from mgat_service.server import run_server

    flags = {"host": host, "port": port, "workers": workers, "no_auth": no_auth or None}
    run_server(open_configured_store(flags))


def start_demo(port: PortOption = None) -> None:
    """Import, train and serve a synthetic shop, in a temporary home of its own."""
    for name in [name for name in os.environ if name.upper().startswith("MGAT_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="mgat-demo-", ignore_cleanup_errors=True) as home:
        os.environ["MGAT_HOME"] = home
        _run_demo(home, port)


def _run_demo(home: str, port: int | None) -> None:
    from mgat.cli.demo.shop import EXAMPLE_USER_ID, generate_demo_data
    from mgat.cli.demo.shoppers import EXPERIMENT, ShopperSimulator
    from mgat_service.server import run_server

    shop, data = (
        open_shop({"port": port, "access_log": False, "no_auth": True}),
        generate_demo_data(),
    )
    shop.import_events(data.events, items=data.items)
    print(f"Imported {len(data.events):,} synthetic events into {home}.")
    print("mgat", *_DEMO_TRAINING_ARGUMENTS, flush=True)
    # Train in a child process, so that the serving process never loads torch.
    if exit_code := subprocess.call([sys.executable, "-m", "mgat", *_DEMO_TRAINING_ARGUMENTS]):
        raise typer.Exit(exit_code)
    simulator = ShopperSimulator(shop, data.events, data.items)
    simulator.backfill_experiment()
    base_url = f"http://localhost:{shop.store.settings.port}"
    print(f"\nTry: curl '{base_url}/lists/for-you?user={EXAMPLE_USER_ID}&fields=title,price'")
    print("Synthetic shoppers click and order, and have been in an experiment for two weeks:")
    print(f"     curl {base_url}/experiments/{EXPERIMENT}", flush=True)
    with simulator.simulate_in_background():
        run_server(shop.store)
