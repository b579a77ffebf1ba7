"""The Python API, and the export command that is built on it."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import mgat
from mgat.cli.main import app
from mgat.domain.events import Event
from mgat.storage import registry
from mgat.storage.catalogue import put_items
from mgat.storage.log_writer import append_events, delete_user, merge_visitor
from mgat_trainer.synthetic.shop import END, generate_synthetic_shop
from tests.support.shops import SHOP, get_recommended_ids, load_live_state, republish_version

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(shop_store):
    return mgat.Shop(shop_store.settings.home)


def test_documentation_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MGAT_TRAIN", '{"search": false, "epochs": 5, "sequences": "off"}')
    dataset = generate_synthetic_shop(n_users=200, n_items=100, n_views=4000)
    dataset.events.write_csv("events.csv")
    dataset.items.write_csv("items.csv")
    page = (Path(__file__).parents[2] / "docs/library.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 5
    exec("\n".join(examples), {})


def test_import_loads_no_heavy_library_and_recommend_loads_no_torch(shop):
    program = f"""
import sys, mgat
assert not {{"numpy", "polars", "sqlalchemy", "pydantic"}} & set(sys.modules)
assert len(mgat.Shop({str(shop.store.settings.home)!r}).recommend("1")) == 10
assert not {{"torch", "lightgbm", "fastapi"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_shop_synchronizes_with_external_writes(shop, shop_store):
    top_item = shop.recommend(7)["item_id"][0]
    append_events(
        shop_store, [[Event(user, top_item, "buy", END) for user in ("cookie", "newcomer")]]
    )
    merge_visitor(shop_store, "7", "cookie")
    delete_user(shop_store, "8")
    all_lists = shop.recommend(k=3)
    assert set(all_lists["user_id"]) == set(SHOP.events["user_id"]) - {"8"} | {"newcomer"}
    assert len(all_lists) == 3 * all_lists["user_id"].n_unique()
    users = ["7", "9", "newcomer"]
    actual = [all_lists.filter(user_id=user)["item_id"].to_list() for user in users]
    assert actual == get_recommended_ids(load_live_state(shop_store), users, k=3)
    assert top_item not in actual[0]
    original_version = registry.load_last_good(shop_store)
    republish_version(shop_store, original_version.with_updates(default_model="popular"))
    assert set(shop.recommend("9")["reason"]) == {"popular"}
    assert shop.rollback() == original_version.manifest.id
    assert shop.recommend("9", 3)["item_id"].to_list() == actual[1]


def test_users_argument_accepts_any_container(shop):
    expected = shop.recommend(["1", "2"])
    for users in ((1, 2), np.array([1, 2]), pl.Series(["1", "2"]), [np.int64(1), "2"], range(1, 3)):
        assert shop.recommend(users).equals(expected)
    assert shop.recommend([]).schema == expected.schema


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda shop: shop.recommend("1", k=0), "k: "),
        (lambda shop: shop.recommend([1.5]), "users"),
        (lambda shop: shop.recommend("1", colour="red"), "Options: "),
        (lambda shop: shop.recommend("1", placement="home"), "for-you"),
        (lambda shop: shop.recommend("1", fields="colour"), "No item has"),
        (lambda shop: shop.embeddings("brands"), "'items'"),
        (lambda shop: shop.train(epoch=3), "epochs"),
        (lambda shop: shop.import_events("a.csv", user_colum="u"), "user_colum"),
        (lambda shop: shop.export("lists.xlsx"), ".parquet"),
    ],
)
def test_invalid_argument_error_names_the_problem(shop, call, message):
    with pytest.raises(mgat.MgatError, match=message):
        call(shop)


def test_export_preserves_ids_in_parquet_and_escapes_formulas_in_csv(store, tmp_path):
    unusual_ids = [
        "007",
        "Na.",
        "a/b",
        "é",
        "1515915625519429853",
        "=1+1",
        "@cmd",
        '-2,"x"',
        " padded ",
    ]
    shop = mgat.Shop.from_store(store)
    shop.import_events(
        pl.DataFrame({"user_id": unusual_ids, "item_id": unusual_ids, "behavior": "buy"})
    )
    shop.train()
    for name in ("out.parquet", "out.csv"):
        assert shop.export(tmp_path / name, k=20) == len(unusual_ids) * (len(unusual_ids) - 1)
    parquet_rows = pl.read_parquet(tmp_path / "out.parquet")
    csv_rows = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert parquet_rows.columns == csv_rows.columns == ["user_id", "item_id", "rank", "score"]
    assert set(parquet_rows["user_id"]) == set(parquet_rows["item_id"]) == set(unusual_ids)
    escaped_ids = {"'" * (raw_id[0] in "=@-") + raw_id for raw_id in unusual_ids}
    assert set(csv_rows["user_id"]) == set(csv_rows["item_id"]) == escaped_ids


@pytest.mark.parametrize(
    "text",
    [
        "7\n007\n7\n",
        "\ufeffUser ID\r\n7\r\n\r\n007",
        'email;customer_id\n"a;b@example.com";7\nc@example.com;007\n',
    ],
)
def test_export_command_writes_placement_and_fields_for_user_file(shop, tmp_path, text):
    shop.put_placements({"mail": {"kind": "for-you", "k": 2, "fields": ["title"]}})
    top_item = shop.recommend("7", placement="mail")["item_id"][0]
    item_fields = {"title": "=cmd", "attributes": {"sizes": ["S", "M"]}}
    put_items(shop.store, [{"item_id": top_item, **item_fields}])
    (users := tmp_path / "users.csv").write_bytes(text.encode())
    command = ["export", tmp_path / "mail.csv", "--placement", "mail", "--users", users]
    command += ["--fields", "price,sizes"]
    variables = {"MGAT_HOME": str(shop.store.settings.home)}
    CliRunner().invoke(app, list(map(str, command)), env=variables, catch_exceptions=False)
    rows = pl.read_csv(tmp_path / "mail.csv", schema_overrides={"user_id": str, "item_id": str})
    assert rows.columns[4:] == ["reason", "title", "price", "sizes"]
    assert rows["user_id"].to_list() == ["7", "7", "007", "007"]
    price = SHOP.items.filter(item_id=top_item)["price"].item()
    assert rows.select("item_id", "title", "price", "sizes").row(0) == (
        top_item,
        "'=cmd",
        price,
        "S|M",
    )
