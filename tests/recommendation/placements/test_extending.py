"""The recipes of docs/extending.md, applied to a copy of the package and used over HTTP."""

import re
import shutil
from pathlib import Path

import pytest

import mgat
from mgat.domain.rules import KINDS
from mgat.recommendation.kinds import LIST_KINDS
from tests.support.catalogue import ITEMS
from tests.support.processes import Service, extract_item_ids
from tests.support.shops import copy_store

PACKAGE = Path(mgat.__file__).parent
RECIPES = (PACKAGE.parent / "docs/extending.md").read_text()


def insert_before(path, anchor, text):
    source = path.read_text()
    assert source.count(anchor) == 1, (path, anchor)
    path.write_text(source.replace(anchor, text + anchor))


def write_documented_module(root, path):
    (root / path).write_text(re.search(rf"```python\n# {path}\n(.*?)```", RECIPES, re.DOTALL)[1])


def add_kind(root):
    insert_before(root / "mgat/domain/options.py", '"for-you", "similar"', '"cheapest", ')
    write_documented_module(root, "mgat/recommendation/kinds/cheapest.py")
    registry = root / "mgat/recommendation/kinds/__init__.py"
    insert_before(registry, "LIST_KINDS:", "from .cheapest import Cheapest\n")
    insert_before(registry, '"new":', '"cheapest": Cheapest(),\n')


def add_rule(root):
    option = re.search(r"sort_by_price: .*", RECIPES)[0]
    insert_before(root / "mgat/domain/options.py", "    diversity:", f"    {option}\n")
    write_documented_module(root, "mgat/recommendation/rules/sort_by_price.py")
    registry = root / "mgat/recommendation/rules/__init__.py"
    insert_before(registry, "RULES:", "from .sort_by_price import SortByPrice\n")
    insert_before(registry, "Slots(),", "SortByPrice(),\n")


@pytest.fixture(scope="module")
def api(merchandised_store, tmp_path_factory):
    root = tmp_path_factory.mktemp("extended")
    shutil.copytree(PACKAGE, root / "mgat")  # With the compiled kernels.
    add_kind(root)
    add_rule(root)
    store = copy_store(merchandised_store, root / "home")
    with Service(store.settings.home, PYTHONPATH=str(root), PYTHONSAFEPATH="1") as service:
        yield service


def get_list(api, placement, **parameters):
    response = api.http.get(f"/lists/{placement}", params=parameters).raise_for_status()
    return extract_item_ids(response.json()), response.headers["x-cache"]


def test_every_kind_name_has_a_class():
    assert tuple(LIST_KINDS) == KINDS


def test_added_kind_is_served_cached_and_invalidated(api):
    api.send("PUT", "/placements/deals", {"kind": "cheapest", "k": 5, "one_per_group": False})
    by_price = sorted((item["price"], key) for key, item in ITEMS.items() if item["available"])
    listed_items, cache_status = get_list(api, "deals")
    assert [ITEMS[item]["price"] for item in listed_items] == [price for price, _ in by_price[:5]]
    assert (cache_status, get_list(api, "deals")) == ("miss", (listed_items, "hit"))
    most_expensive = by_price[-1][1]
    api.send("PUT", "/items", [{"item_id": most_expensive, "price": 0}])
    assert get_list(api, "deals") == ([most_expensive, *listed_items[:4]], "miss")
    assert get_list(api, "cheapest", k=1)[0] == [most_expensive]
    assert api.http.get("/lists/cheapest?model=mgat").status_code == 422
    api.send("PUT", "/items", [{"item_id": "unpriced"}])
    explanation = api.get("/explain", placement="deals", candidate="unpriced")
    assert (explanation["removed_by"], explanation["why"]) == ("kind", "It has no price.")


def test_added_rule_is_applied_cached_explained_and_previewed(api):
    base_rules = {"kind": "for-you", "model": "mgat", "k": 3, "fields": ["price"]}
    api.send("PUT", "/placements/sorted", base_rules)
    top = api.get("/lists/sorted", user="7", k=20)["items"]
    expected = [entry["item"] for entry in sorted(top, key=lambda entry: entry["price"])]
    assert get_list(api, "sorted", user="7")[0] != expected[:3]
    rules = base_rules | {"sort_by_price": 20}
    assert api.send("POST", "/placements/sorted/preview", rules)["places_changed"] > 0.5
    assert api.send("PUT", "/placements/sorted", rules) == rules
    assert get_list(api, "sorted", user="7") == (expected[:3], "miss")
    assert get_list(api, "sorted", user="7") == (expected[:3], "hit")
    last_item = top[-1]["item"]
    api.send("PUT", "/items", [{"item_id": last_item, "price": 0}])
    listed_items, cache_status = get_list(api, "sorted", user="7")
    assert (last_item in listed_items, cache_status) == (True, "miss")
    message = api.get("/explain", placement="sorted", user="7", candidate=last_item)["why"]
    assert f"SortByPrice moves it from 20 to {listed_items.index(last_item) + 1}." in message
    invalid = rules | {"sort_by_price": 101}
    assert (
        api.http.put("/placements/sorted", json=invalid, headers=api.admin_headers).status_code
        == 422
    )
