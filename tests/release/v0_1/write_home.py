"""Writes home.tar.xz and answers.json.gz: a synthetic home, and what the service said about it.

It runs only on release 0.1.0, commit 53eeb90: `python write_home.py OUTPUT_DIRECTORY`.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from fastapi.testclient import TestClient
from mgat_trainer.synthetic import END, synthetic_shop

from mgat_service.app import create_app
from mgat_store.settings import load_settings
from mgat_store.store import open_store

SETTINGS = '[train]\ndim = 8\nepochs = 30\nsearch = false\nsequences = "off"\n'
USERS = [*map(str, range(30)), "newcomer", "visitor-1", "visitor-2", "nobody"]
ITEMS = [*map(str, range(8)), "unseen"]
MINUTE = 60_000


def mgat(*arguments):
    command = [sys.executable, "-m", "mgat_cli", *map(str, arguments)]
    subprocess.run(command, check=True)


def service(**settings):
    app = create_app(open_store(load_settings({"access_log": False, **settings})))
    return TestClient(app, base_url="http://127.0.0.1", client=("127.0.0.1", 1))


def event(user, item, behavior, minute, **more):
    time = END + minute * MINUTE
    return {"user_id": user, "item_id": item, "behavior": behavior, "timestamp": time, **more}


def change(*requests):
    with service() as http:
        for method, path, body in requests:
            http.request(method, path, json=body).raise_for_status()


def import_shop():
    shop = synthetic_shop(n_users=800, n_items=100, n_views=16_000, seed=3)
    # Items 0 to 4 are not in the item file: their categories and prices come from event rows.
    shown = shop.items["item_id"].is_in(list(map(str, range(5))))
    values = shop.items.filter(shown).select("item_id", "category", "price")
    shop.events.join(values, on="item_id", how="left", maintain_order="left").write_csv("log.csv")
    shop.items.filter(~shown).write_csv("items.csv")
    mgat("import", "log.csv", "--items", "items.csv")
    # A second import changes a price, so that there is something to undo.
    pl.DataFrame([event("7", "9", "view", -5)]).write_csv("more.csv")
    pl.DataFrame({"item_id": ["9"], "price": [999.0]}).write_csv("prices.csv")
    mgat("import", "more.csv", "--items", "prices.csv")


def paths():
    for user in USERS:
        yield f"/users/{user}/history?k=1000"
        yield f"/recommend/{user}"
        for model in ("mgat", "history", "popular"):
            yield f"/recommend/{user}?model={model}"
    for user in USERS[:5]:
        yield f"/recommend/{user}?behavior=view"
        yield f"/recommend/{user}?exclude=all"
        yield f"/recommend/{user}?category=coffee&max_price=15"
    for item in ITEMS:
        yield f"/items/{item}/similar"
        yield f"/items/{item}/bought-together"
    yield "/popular"
    yield "/items?" + "&".join(f"item_id={item}" for item in [*ITEMS, "9", "20"])


def main(out):
    home = Path(os.environ["MGAT_HOME"])
    home.mkdir()
    (home / "mgat.toml").write_text(SETTINGS)
    import_shop()
    change(
        ("POST", "/events", [event("1", "30", "cart", 1, event_id="e1")]),
        ("POST", "/events", [event("visitor-1", "31", "view", 2)]),
        ("POST", "/users/2/merge", {"visitor": "visitor-1"}),
        ("DELETE", "/users/3", None),
    )
    mgat("train")
    change(
        ("POST", "/events", [event("4", "32", "buy", 3), event("newcomer", "33", "cart", 4)]),
        ("POST", "/events", [event("visitor-2", "34", "fav", 5)]),
        ("POST", "/users/5/merge", {"visitor": "visitor-2"}),
        ("DELETE", "/users/6", None),
        ("PUT", "/items", [{"item_id": "20", "available": False}]),
        ("PUT", "/items", [{"item_id": "unseen", "category": "tea", "title": "Né à Köln"}]),
    )
    with service(new_item_every=0) as http:
        answers = {path: http.get(path).raise_for_status().json() for path in paths()}
    assert answers["/recommend/0"]["model"] == "ranker"
    (out / "answers.json.gz").write_bytes(gzip.compress(json.dumps(answers).encode(), mtime=0))
    shutil.make_archive(str(out / "home"), "xztar", home)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["MGAT_HOME"] = f"{scratch}/home"
        main(folder)
