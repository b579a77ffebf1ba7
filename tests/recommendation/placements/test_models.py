"""`model` is applied or rejected, for every kind of list and on every interface."""

import pytest
from typer.testing import CliRunner

from mgat import Shop
from mgat.cli.main import app
from mgat.domain.rules import KINDS, Placement
from mgat.errors import QueryError
from mgat.recommendation.kinds import LIST_KINDS
from mgat.storage import placements, registry
from tests.support.processes import extract_item_ids
from tests.support.serving import start_service
from tests.support.shops import copy_store

UNSUPPORTED_MODELS = [
    *((kind, "nonsense") for kind in KINDS),
    *((kind, "popular") for kind in ("buy-again", "recently-viewed", "trending", "new")),
    ("similar", "history"),
]


@pytest.fixture(scope="module")
def api(trained_store, tmp_path_factory):
    with start_service(
        copy_store(trained_store, tmp_path_factory.mktemp("models") / "home")
    ) as api:
        yield api


@pytest.mark.parametrize(("kind", "model"), UNSUPPORTED_MODELS)
def test_unsupported_model_is_rejected_on_every_route(api, kind, model):
    rules, subject = {"kind": kind, "model": model}, {"user": "3", "item": ["5"]}
    storefront = subject | {"placement": kind}
    design = {"placement": kind, "arms": {"a": {}, "b": {"model": model}}}
    for method, path, body in [
        ("GET", f"/lists/{kind}?user=3&item=5&model={model}", None),
        ("GET", f"/explain?placement={kind}&item=5&candidate=7&model={model}", None),
        ("POST", f"/lists/{kind}", subject | {"model": model}),
        ("PUT", "/placements/rejected", rules),
        ("POST", "/placements/rejected/preview", rules),
        ("PUT", "/experiments/rejected", design),
        ("POST", "/dashboard/storefront", storefront | {"model": model}),
        ("POST", "/dashboard/storefront", storefront | {"rules": rules}),
        ("POST", "/dashboard/explain", storefront | {"model": model, "candidate": "7"}),
    ]:
        response = api.http.request(method, path, json=body, headers=api.admin_headers)
        assert (response.status_code, "model" in response.text) == (422, True), path


@pytest.mark.parametrize(("kind", "model"), UNSUPPORTED_MODELS)
def test_unsupported_model_is_rejected_by_the_library(api, tmp_path, kind, model):
    shop, options = Shop.from_store(api.store), {"placement": kind, "items": "5", "model": model}
    for call in [
        lambda: shop.recommend("3", **options),
        lambda: shop.export(tmp_path / "lists.csv", **options),
        lambda: shop.explain("7", "3", **options),
        lambda: shop.preview("rejected", {"kind": kind, "model": model}),
        lambda: shop.put_placements({"rejected": {"kind": kind, "model": model}}),
    ]:
        with pytest.raises(QueryError, match=model):
            call()
    assert not list(tmp_path.iterdir())


def test_unsupported_model_is_rejected_by_the_command_line(api, tmp_path):
    arguments = ["export", str(tmp_path / "a.csv"), "--placement", "new", "--model", "popular"]
    result = CliRunner().invoke(app, arguments, env={"MGAT_HOME": str(api.home)})
    assert "kind new takes no model" in str(result.exception)


@pytest.mark.parametrize(("kind", "model"), UNSUPPORTED_MODELS)
def test_unsupported_model_is_rejected_before_the_first_training(store, kind, model):
    Shop.from_store(store).put_placements({"accepted": {"kind": "similar", "model": "mgat"}})
    with pytest.raises(QueryError, match=model):
        Shop.from_store(store).put_placements({"rejected": {"kind": kind, "model": model}})


@pytest.mark.parametrize("kind", ["similar", "cart"])
@pytest.mark.parametrize("subject", [{"item": "5"}, {"item": "5,9"}, {"item": "5", "user": "3"}])
def test_model_ranks_item_anchored_lists(api, kind, subject):
    models = {"ranker", "mgat", "popular"} & {
        *LIST_KINDS[kind].list_models(registry.load_last_good(api.store))
    }
    responses = {model: api.get(f"/lists/{kind}", model=model, **subject) for model in models}
    assert all(response["model"] == model for model, response in responses.items())
    assert len({tuple(extract_item_ids(response)) for response in responses.values()}) == len(
        models
    )
    best_sellers = iter(extract_item_ids(api.get("/popular", k=100)))
    assert all(item in best_sellers for item in extract_item_ids(responses["popular"]))
    for model, expected in responses.items():
        api.send("PUT", "/placements/stored", {"kind": kind, "model": model})
        assert extract_item_ids(api.get("/lists/stored", **subject)) == extract_item_ids(expected)


@pytest.mark.parametrize("kind", ["similar", "cart"])
def test_mgat_list_depends_on_the_anchor_item(api, kind):
    first, second = (
        extract_item_ids(api.get(f"/lists/{kind}", item=item, model="mgat")) for item in "59"
    )
    assert set(first) - {"9"} != set(second) - {"5"}


@pytest.mark.parametrize(("kind", "model"), [("trending", "popular"), ("similar", "history")])
def test_stored_placement_with_unsupported_model_serves_the_default(api, kind, model):
    placements.write_changes(api.store, {"stored": Placement(kind=kind, model=model)})
    response = api.get("/lists/stored", item="5")
    assert (response["model"], extract_item_ids(response)) == (
        kind,
        extract_item_ids(api.get(f"/lists/{kind}", item="5")),
    )
