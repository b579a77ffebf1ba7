import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgat import clock
from mgat.domain.ids import IdMap
from mgat.errors import BrokenVersionError, ConflictError, MgatError, NotFoundError
from mgat.settings import load_settings
from mgat.storage import registry
from mgat.storage.id_encoding import build_fingerprints, encode_ids
from mgat.storage.version import Manifest, Version
from tests.support.shops import open_test_store, republish_version


@given(st.sets(st.text(st.characters(codec="utf-8"), min_size=1), max_size=30))
def test_ids_round_trip_independently_of_input_order(names):
    names = [*names - {"absent"} | {"007", "7", "NA", "a/b", "é", "1515915625519429853"}]
    frame = pl.concat([pl.LazyFrame({"id": batch}) for batch in (names[:4], names * 2)])
    ids, rows = encode_ids(frame, frame.select(build_fingerprints("id")).collect().to_series())
    assert [ids[row] for row in rows] == names[:4] + names * 2
    reversed_ids, _ = IdMap.build_with_indexes(pl.Series(names[::-1]))
    assert [ids[ids.find_index(name)] for name in names] == names
    assert ids.find_index("absent") == -1
    assert ids.to_series().to_list() == reversed_ids.to_series().to_list()


@pytest.fixture
def versioned_store(store):
    """A store with one promoted version. The registry reads no array, so none is trained."""
    manifest = Manifest(
        id=registry.generate_version_id(),
        created_at=clock.now(),
        log_seq=0,
        imports=[],
        positive=["buy"],
        negative=[],
        answered=["buy"],
        target="buy",
        hide_purchased=False,
        clock=0,
        until=0,
        sources=["mgat"],
        models=["mgat"],
        default_model="mgat",
    )
    version = Version(manifest, {"mgat.items": np.ones((3, 2)), "events.times": np.arange(5)})
    registry.publish_version(store, version, {}, "passed", "The first version.", "always")
    return store


def set_newer_format(directory):
    manifest = json.loads((directory / "manifest.json").read_text())
    (directory / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))


def flip_bit(directory):
    content = bytearray((directory / "mgat.items.npy").read_bytes())
    content[-1] ^= 1
    (directory / "mgat.items.npy").write_bytes(content)


@pytest.mark.parametrize(
    "corrupt",
    [
        set_newer_format,
        flip_bit,
        lambda directory: (directory / "events.times.npy").unlink(),
        lambda directory: (directory / "manifest.json").write_text('{"format": 1, "id'),
    ],
)
def test_corrupt_version_is_never_loaded(versioned_store, corrupt):
    valid_version = registry.load_last_good(versioned_store)
    corrupt_id = republish_version(versioned_store, valid_version)
    corrupt(versioned_store.artifacts.fetch_directory(f"versions/{corrupt_id}"))
    assert registry.load_last_good(versioned_store).manifest.id == valid_version.manifest.id
    with pytest.raises(BrokenVersionError, match=corrupt_id):
        registry.promote_version(versioned_store, corrupt_id)


def test_rollback_restores_earlier_versions_and_blocks_gated_promotion(versioned_store):
    version = registry.load_last_good(versioned_store)
    second, third = (
        republish_version(versioned_store, version),
        republish_version(versioned_store, version),
    )
    assert registry.roll_back_version(versioned_store) == second
    assert registry.roll_back_version(versioned_store) == version.manifest.id
    with pytest.raises(ConflictError):
        registry.roll_back_version(versioned_store)
    republish_version(versioned_store, version, "gated")
    assert registry.get_entry(versioned_store).id == version.manifest.id
    registry.promote_version(versioned_store, third)
    assert (
        republish_version(versioned_store, version, "gated")
        == registry.get_entry(versioned_store).id
    )


def test_pruning_keeps_versions_in_use(versioned_store):
    store = open_test_store(versioned_store.settings.home, keep_versions=1)
    version = registry.load_last_good(store)
    unused, previous, current = (republish_version(store, version) for _ in range(3))
    newest = republish_version(store, version, "never")
    registry.mark_in_use(store, "a-slow-worker", version.manifest.id)
    assert registry.prune_versions(store) == [unused]
    remaining_ids = {
        directory.name for directory in store.artifacts.fetch_directory("versions").iterdir()
    }
    assert remaining_ids == {version.manifest.id, previous, current, newest}
    with pytest.raises(NotFoundError, match=current):
        registry.read_report(store, unused)


def test_settings_come_from_the_file_then_variables_then_flags(tmp_path, monkeypatch):
    (tmp_path / "mgat.toml").write_text(
        'port = 1\nworkers = 2\ntarget = "Add To Cart"\n[train]\ndim = 8'
    )
    for name, value in {
        "HOME": tmp_path,
        "PORT": 3,
        "WORKERS": 4,
        "API_KEY": 123,
        "REDIS_URL": "",
        "TRAIN__SEED": 7,
    }.items():
        monkeypatch.setenv(f"MGAT_{name}", str(value))
    settings = load_settings({"port": 5, "workers": None})
    assert (settings.port, settings.workers, settings.target) == (5, 4, "cart")
    assert (settings.train, settings.redis_url) == ({"dim": 8, "seed": "7"}, None)
    assert "123" not in repr(settings.api_key)
    (tmp_path / "mgat.toml").write_text("prot = 1")
    with pytest.raises(MgatError, match="prot"):
        load_settings()
