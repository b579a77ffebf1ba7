import itertools
import shutil

import pytest

from mgat.ingestion.importer import ImportRequest, run_import
from mgat.storage import catalogue, imports
from mgat.storage.log_reader import read_tail
from tests.support.shops import open_test_store, read_stored_events


class ImportResult:
    def __init__(self, store, summary, stored_import):
        self.store, self.summary, self.stored_import = store, summary, stored_import
        self.events = read_stored_events(store)
        item_ids = [row.item_id for row in read_tail(store, 0).items]
        self.items = {
            item.pop("item_id"): item for item in catalogue.read_listed_items(store, item_ids)
        }
        self.rejected_counts = {rejection.reason: rejection.rows for rejection in summary.set_aside}
        self.notes = "\n".join(summary.notes)

    def get_rows(self, *columns):
        """Return `columns` of the stored rows, in file order."""
        return imports.scan_events(self.store, self.stored_import).select(columns).collect().rows()

    def get_item_fields(self, *names):
        return {
            item_id: tuple(item[name] for name in names) for item_id, item in self.items.items()
        }


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """A migrated home directory. Copying it is faster than running the migrations."""
    store = open_test_store(tmp_path_factory.mktemp("empty"))
    store.engine.dispose()
    return store.settings.home


@pytest.fixture
def import_file(tmp_path, empty_home):
    """A function that imports one file into a new home directory."""
    counter = itertools.count()

    def import_content(content, name="events.csv", items=False, catalogue=None, **import_settings):
        directory = tmp_path / str(next(counter))
        shutil.copytree(empty_home, directory)
        store = open_test_store(directory, **{"import": import_settings})
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        paths, item_paths = [directory / name], []
        if catalogue:
            (directory / "products.csv").write_text(catalogue)
            item_paths = [directory / "products.csv"]
        request = ImportRequest([], paths) if items else ImportRequest(paths, item_paths)
        return ImportResult(store, *run_import(store, request))

    return import_content
