"""Writes home.tar.xz and answers.json.gz: a synthetic home, and the service's responses for it.

It runs only on release 0.2.0, commit 4f5e1fc: `python write_home.py OUTPUT_DIRECTORY`.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from fastapi.testclient import TestClient

from mgat_service.app import create_app
from mgat_store import clock
from mgat_store.settings import load_settings
from mgat_store.store import open_store
from mgat_trainer.data.demo import demo_shop
from mgat_trainer.data.synthetic import END, synthetic_shop

SETTINGS = '[train]\ndim = 8\nepochs = 30\nsearch = false\nsequences = "off"\n'
KEY = "the-admin-key-of-this-test"
SHOP = demo_shop(synthetic_shop(n_users=400, n_items=100, n_views=9000, seed=3))
USERS = [str(index) for index in range(10, 40)]
PLACEMENTS = {
    "sale": {
        "kind": "for-you",
        "k": 6,
        "fields": ["title", "price"],
        "filter": {"price": {"max": 60}},
        "boost": [{"filter": {"brand": [SHOP.items["brand"][0]]}, "factor": 2}],
        "pin": [{"item": "7", "position": 2, "until": "2100-01-01"}],
    },
    "related": {"kind": "similar", "k": 5, "filter": {"category": {"same": True}}},
    "home": {"kind": "for-you", "k": 5, "fatigue": False},
}
ARMS = {"control": None, "mgat": {}, "bestsellers": {"model": "popular", "k": 3}}


def run_mgat(*arguments):
    subprocess.run([sys.executable, "-m", "mgat_cli", *arguments], check=True)


@contextmanager
def start_service():
    settings = load_settings({"access_log": False, "admin_key": KEY, "api_key": "another"})
    with TestClient(create_app(open_store(settings)), headers={"X-API-Key": KEY}) as client:
        yield (
            lambda method, path, body=None: (
                client.request(method, path, json=body).raise_for_status().json()
            )
        )


def post_event(send, user, item, behavior, **fields):
    send("POST", "/events", [{"user_id": user, "item_id": item, "behavior": behavior, **fields}])
    time.sleep(0.005)


def import_shop():
    shift = clock.now() - END - clock.DAY
    SHOP.events.with_columns(pl.col("timestamp") + shift).write_parquet("log.parquet")
    SHOP.items.write_parquet("items.parquet")
    run_mgat("import", "log.parquet", "--items", "items.parquet")


def simulate_shoppers(send):
    """Every user clicks and every second one orders. Returns a click that has no order yet."""
    for index, user in enumerate(USERS):
        for placement in ("home", "sale"):
            response = send("GET", f"/lists/{placement}?user={user}")
            item = response["items"][0]["item"] if response["items"] else "1"
            post_event(send, user, item, "view", list_id=response["list_id"])
            order = {"order_id": f"{placement}-{user}", "price": 19.99 + index}
            if index % 2 == 0:
                post_event(send, user, item, "buy", quantity=3, **order)
            if index % 6 == 0:
                post_event(send, user, item, "refund", quantity=1, **order)
    response = send("GET", "/lists/sale?user=visitor-1")
    item = response["items"][0]["item"]
    post_event(send, "visitor-1", item, "view", list_id=response["list_id"])
    send("POST", "/users/50/merge", {"visitor": "visitor-1"})
    return {"user_id": "50", "item_id": item}


def iter_paths():
    yield from ("/stats", "/stats?placement=sale", "/experiments/launch")
    yield from (f"/placements/{name}" for name in PLACEMENTS)
    yield "/items?item_id=7&item_id=20&item_id=unseen"
    for user in [*USERS[:8], "50"]:
        yield f"/users/{user}/history?k=1000"
        yield f"/users/{user}/lists"
    for user in [*USERS[:8], "50"]:
        yield f"/recommend/{user}?model=mgat"
        for placement in ("for-you", "buy-again", "recently-viewed", "sale", "home"):
            yield f"/lists/{placement}?user={user}"
    for item in range(5):
        yield from (f"/lists/{name}?item={item}" for name in ("similar", "related", "cart"))


def main(output_directory):
    home = Path(os.environ["MGAT_HOME"])
    home.mkdir()
    (home / "mgat.toml").write_text(SETTINGS)
    import_shop()
    run_mgat("train")
    with start_service() as send:
        for name, placement in PLACEMENTS.items():
            send("PUT", f"/placements/{name}", placement)
        send("PUT", "/items", [{"item_id": "20", "available": False}])
        send("PUT", "/items", [{"item_id": "unseen", "category": "tea", "title": "Né à Köln"}])
        send("PUT", "/experiments/launch", {"placement": "home", "arms": ARMS})
        open_click = simulate_shoppers(send)
        assert send("GET", "/stats")["revenue"] > 0
    # The archive comes first, because a request for a list is itself stored.
    shutil.make_archive(str(output_directory / "home"), "xztar", home)
    recording = {"now": clock.now(), "open_click": open_click}
    clock.now = lambda: recording["now"]
    with start_service() as send:
        recording["answers"] = {path: send("GET", path) for path in iter_paths()}
    compressed = gzip.compress(json.dumps(recording).encode(), mtime=0)
    (output_directory / "answers.json.gz").write_bytes(compressed)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["MGAT_HOME"] = f"{scratch}/home"
        main(output_directory)
