"""In-process helpers for stores and versions. This module must not import torch."""

import shutil
import subprocess

import polars as pl
import pytest

from mgat import clock
from mgat.domain.options import Query
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.recommendation.live import open_state
from mgat.recommendation.query import resolve_query
from mgat.settings import Settings
from mgat.storage import registry
from mgat.storage.event_log import read_snapshot
from mgat.storage.store import open_store
from mgat_trainer.synthetic.shop import generate_synthetic_shop

QUICK_TRAINING = {"search": False, "epochs": 24}
CPU_TRAINING = QUICK_TRAINING | {"device": "cpu"}
"""For fits that must be bitwise equal: a GPU's summation order is nondeterministic."""
MGAT_TRAINING = QUICK_TRAINING | {"model": "mgat"}
SHOP = generate_synthetic_shop(n_users=1600, n_items=500, n_views=48_000, seed=1)


def skip_unless_installed(is_installed, name):
    """Skip the test unless `is_installed`. In CI, conftest.py turns every skip into a failure."""
    if not is_installed:
        pytest.skip(f"{name} is not installed")


def open_test_store(home, **settings):
    return open_store(Settings(home=home, **{"train": QUICK_TRAINING, **settings}))


def copy_store(store, home, **settings):
    shutil.copytree(store.settings.home, home, ignore=shutil.ignore_patterns("*-shm"))
    return open_test_store(home, **settings)


def import_frames(store, events, items=None):
    paths = [store.settings.home / name for name in ("events.parquet", "items.parquet")]
    events.write_parquet(paths[0])
    if items is not None:
        items.write_parquet(paths[1])
    result = run_import(
        store, ImportRequest([str(paths[0])], [] if items is None else [str(paths[1])])
    )
    for path in paths:
        path.unlink(missing_ok=True)
    return result


def load_live_state(store):
    return open_state(store, registry.load_last_good(store))


def get_recommended_ids(shop, users, **query):
    lists = shop.recommender.recommend(
        shop.load_users(users), resolve_query(Query(**query), shop.manifest)
    )
    return [[shop.catalogue.get_item_id(item) for item in row if item >= 0] for row in lists.items]


def read_stored_events(store):
    """Return the events of `store` as sorted (user, item, behavior, time) tuples."""
    log = read_snapshot(store).log
    return sorted(
        (log.users[user], log.items[item], log.behaviors[behavior], int(time))
        for user, item, behavior, time in zip(
            log.user, log.item, log.behavior, log.time, strict=True
        )
    )


def find_files_containing(text, directory):
    def read_content(file):
        if file.suffix == ".parquet":
            return pl.read_parquet(file).write_json().encode()
        # Closing a file here would drop the locks that SQLite holds on it for this process.
        return subprocess.run(["cat", file], capture_output=True).stdout

    files = (file for file in directory.rglob("*") if file.is_file())
    return [file.name for file in files if text.encode() in read_content(file)]


def get_interacted_items(user, *behaviors):
    rows = SHOP.events.filter(pl.col("user_id") == user)
    return set((rows.filter(pl.col("behavior").is_in(behaviors)) if behaviors else rows)["item_id"])


def republish_version(store, version, promotion="always", **arrays):
    """Publish a copy of `version` under a new id, and return that id."""
    report = registry.read_report(store)
    version = version.with_updates(
        arrays, id=registry.generate_version_id(), created_at=clock.now()
    )
    registry.publish_version(
        store, version, report | {"version": version.manifest.id}, "passed", "A copy.", promotion
    )
    return version.manifest.id
