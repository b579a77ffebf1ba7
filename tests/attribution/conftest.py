import itertools

import pytest

from tests.support.serving import start_service
from tests.support.shops import copy_store

_PLACEMENT_COUNTER = itertools.count()


@pytest.fixture(scope="module")
def api(trained_store, tmp_path_factory):
    with start_service(
        copy_store(trained_store, tmp_path_factory.mktemp("attribution") / "home")
    ) as api:
        yield api


@pytest.fixture
def placement(api):
    """A placement that no other test uses."""
    name = f"place{next(_PLACEMENT_COUNTER)}"
    api.send("PUT", f"/placements/{name}", {"kind": "for-you", "model": "mgat", "k": 4})
    return name
