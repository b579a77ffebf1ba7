"""Homes that earlier releases wrote, and comparison with their recorded responses."""

import gzip
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

import mgat_migrations
from mgat.storage.database import parse_database_url
from mgat_service.app import create_app
from tests.support.shops import open_test_store

RELEASES = Path(__file__).parents[1] / "release"
KEY = "the-admin-key-of-this-test"


def read_recording(release):
    return json.loads(gzip.decompress((RELEASES / release / "answers.json.gz").read_bytes()))


def unpack_home(release, home):
    shutil.unpack_archive(RELEASES / release / "home.tar.xz", home)
    return home


def open_home(home, **settings):
    train = {"dim": 16, "epochs": 30, "search": False, "sequences": "off"}
    return open_test_store(
        home, admin_key=KEY, api_key="another", access_log=False, train=train, **settings
    )


@contextmanager
def start_client(store):
    """Yield a function that sends a GET, or a POST if it has a `body`."""
    with TestClient(create_app(store), headers={"X-API-Key": KEY}) as client:

        def send_request(path, body=None):
            response = client.request("GET" if body is None else "POST", path, json=body)
            return response.raise_for_status().json()

        yield send_request


def move_to_postgresql(home, url, revision):
    """Copy the SQLite rows into a PostgreSQL database at schema `revision`."""
    source = sa.create_engine(f"sqlite:///{home}/mgat.db")
    target = sa.create_engine(parse_database_url(url))
    tables = sa.MetaData()
    tables.reflect(source)
    with source.connect() as source_connection, target.begin() as target_connection:
        mgat_migrations.upgrade(target_connection, revision)
        target_tables = sa.MetaData()
        target_tables.reflect(target_connection)
        for table in target_tables.sorted_tables:
            target_connection.execute(table.delete())
            if (
                rows := source_connection.execute(tables.tables[table.name].select())
                .mappings()
                .all()
            ):
                target_connection.execute(table.insert(), rows)
    source.dispose()
    target.dispose()
    (home / "mgat.db").unlink()


def assert_contains(actual, expected, path):
    """Everything in `expected` is in `actual`, which may have gained fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value, f"{path} {name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for position, (actual_value, expected_value) in enumerate(
            zip(actual, expected, strict=True)
        ):
            assert_contains(actual_value, expected_value, f"{path} {position}")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-4), path
    elif path.endswith("reason") and expected in ("co_visited", "popular"):
        assert actual in ("co_visited", "popular"), path  # Either is valid if both apply.
    else:
        assert actual == expected, path
