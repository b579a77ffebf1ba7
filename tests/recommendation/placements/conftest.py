import pytest

from mgat.storage.catalogue import put_items
from tests.support.catalogue import ITEMS
from tests.support.shops import copy_store, load_live_state


@pytest.fixture(scope="session")
def merchandised_store(trained_store, tmp_path_factory):
    """The trained shop, with attributes and variants. Tests that write take `shop_store`."""
    store = copy_store(trained_store, tmp_path_factory.mktemp("merchandised") / "home")
    put_items(store, ITEMS.values())
    return store


@pytest.fixture(scope="session")
def live(merchandised_store):
    return load_live_state(merchandised_store)


@pytest.fixture
def shop_store(merchandised_store, tmp_path):
    return copy_store(merchandised_store, tmp_path / "shop")
