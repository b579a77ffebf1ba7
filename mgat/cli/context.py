"""Converts command-line flags to settings, and opens a store or shop with them."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mgat.errors import MgatError

if TYPE_CHECKING:
    from mgat import Shop
    from mgat.storage.store import Store

Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as dim=256 or target=cart."),
]


def open_configured_store(*flags: dict[str, Any]) -> Store:
    from mgat.settings import load_settings
    from mgat.storage.store import open_store

    return open_store(load_settings(*flags))


def open_shop(*flags: dict[str, Any]) -> Shop:
    from mgat import Shop

    return Shop.from_store(open_configured_store(*flags))


def parse_key_value_pairs(texts: list[str] | None, flag: str) -> dict[str, str]:
    for text in texts or []:
        if "=" not in text:
            raise MgatError(f"{flag} {text}: write it as {flag} KEY=VALUE.")
    return {key.strip(): value for key, _, value in (text.partition("=") for text in texts or [])}


def parse_assignments(texts: list[str] | None) -> list[dict[str, Any]]:
    """Convert `--set` values to settings layers. A key that is not top-level belongs to
    `[train]`."""
    from mgat.settings import Settings

    layers = []
    for key, text in parse_key_value_pairs(texts, "--set").items():
        try:
            value = json.loads(text)
        except ValueError:
            value = text.split(",") if key in ("positive", "negative") else text
        path = key.split(".")
        for name in reversed(path if path[0] in Settings.model_fields else ["train", *path]):
            value = {name: value}
        layers.append(value)
    return layers
