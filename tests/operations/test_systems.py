"""Emulated Windows and macOS."""

import ast
import gc
import sys
import zipfile
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from mgat import Shop
from mgat.cli.main import main
from mgat.errors import MgatError
from mgat.maintenance.backup import create_backup, restore_backup
from mgat.maintenance.erasure import erase_user
from mgat.settings import Settings
from mgat.storage import artifact_tracking, registry
from mgat.storage.artifacts import ArtifactStore
from mgat_trainer import openmp
from tests.operations.test_packaging import PACKAGES
from tests.support.fake_windows import emulate_windows_files
from tests.support.shops import SHOP, open_test_store, read_stored_events, republish_version


@pytest.fixture
def windows(monkeypatch):
    emulate_windows_files(monkeypatch)
    gc.disable()  # Files must be closed explicitly, not by the garbage collector.
    yield
    gc.enable()


def test_files_are_stored_replaced_and_removed_on_windows(shop_store, tmp_path, windows):
    shop, inbox = Shop.from_store(shop_store), tmp_path / "inbox"
    inbox.mkdir()
    events = SHOP.events.head(50).with_columns(user_id=SHOP.events["user_id"].head(50) + "-new")
    events.write_parquet(inbox / "a.parquet")
    events.write_csv(inbox / "b.csv")
    with zipfile.ZipFile(inbox / "c.zip", "w") as archive:
        archive.write(inbox / "b.csv", "c.csv")
    summary, stored = shop.import_events(inbox)
    assert summary.rows_read == 150
    inbox.rename(tmp_path / "done")
    erase_user(shop_store, "7")
    shop.undo(stored.id)
    republish_version(shop_store, registry.load_last_good(shop_store))
    for _ in range(2):
        assert shop.export(tmp_path / "lists.csv", ["1"], model="popular") == 10

    (tmp_path / "backup").mkdir()
    create_backup(shop_store, tmp_path / "backup")
    other = open_test_store(tmp_path / "other")
    for _ in range(2):
        restore_backup(other, tmp_path / "backup", replace=True)
    assert read_stored_events(other) == read_stored_events(shop_store)
    for store in (shop_store, other):
        with store.engine.connect() as connection:
            referenced_paths = {
                store.artifacts.root / key
                for key in artifact_tracking.read_referenced_keys(connection)
            }
        assert set(store.artifacts.root.glob("[iv]*/*")) <= referenced_paths
        assert not list(store.artifacts.root.glob("staging/tmp*"))


def test_mapped_version_is_removed_by_a_later_garbage_collection(shop_store, windows):
    store = open_test_store(shop_store.settings.home, keep_versions=1)
    version = registry.load_last_good(store)
    directory = store.artifacts.fetch_directory(f"versions/{version.manifest.id}")
    for _ in range(2):
        republish_version(store, version)
    assert registry.prune_versions(store) == [directory.name]
    assert directory.exists()
    del version
    artifact_tracking.collect_garbage(store)
    assert not directory.exists()


@pytest.mark.parametrize(("url", "root"), [("file:///C:/shop", "C:/shop"), ("file:///a", "/a")])
def test_a_file_url_may_name_a_drive(tmp_path, url, root):
    assert ArtifactStore(Settings(home=tmp_path, artifacts_url=url)).root.as_posix() == root


def test_text_file_calls_specify_an_encoding():
    encoding_index_by_method = {"read_text": 0, "write_text": 1}
    violations = []
    for file in (file for package in PACKAGES for file in package.rglob("*.py")):
        for call in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
                encoding_index = encoding_index_by_method.get(call.func.attr, -1)
                if len(call.args) + len(call.keywords) <= encoding_index:
                    violations.append(f"{file.name}:{call.lineno}")
    assert not violations


@pytest.fixture
def macos_openmp_path(monkeypatch, tmp_path):
    """Emulate macOS, and return the directory of torch's OpenMP runtime."""
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libomp.dylib").touch()
    system = SimpleNamespace(platform="darwin")
    monkeypatch.setattr(openmp, "sys", system)
    monkeypatch.setattr(openmp, "find_spec", lambda _: Mock(origin=tmp_path / "__init__.py"))
    monkeypatch.setenv("DYLD_LIBRARY_PATH", "/theirs")
    return tmp_path / "lib"


def test_training_command_on_macos_names_the_variable_to_export(macos_openmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["mgat", "train"])
    with pytest.raises(SystemExit, match=f"export DYLD_LIBRARY_PATH={macos_openmp_path}:/theirs"):
        main()
    monkeypatch.setenv("DYLD_LIBRARY_PATH", str(macos_openmp_path))
    openmp.require_one_runtime()


def test_on_macos_the_library_says_what_to_set_and_does_not_crash(macos_openmp_path, store):
    with pytest.raises(MgatError, match=f"export DYLD_LIBRARY_PATH={macos_openmp_path}"):
        Shop.from_store(store).train()
    (macos_openmp_path / "libomp.dylib").unlink()  # As under conda.
    openmp.require_one_runtime()
