from playwright.sync_api import expect

from tests.support.browser import (
    click_button,
    get_displayed_item_ids,
    get_form_field,
    get_panel,
    open_dashboard,
)
from tests.support.catalogue import ITEMS
from tests.support.processes import extract_item_ids


def test_a_rule_is_previewed_and_then_saved(page, api):
    open_dashboard(page, api, "placements")
    get_form_field(page, "Name").fill("reds")
    click_button(page, "Create")
    click_button(page, "Add a condition")
    get_form_field(page, "Attribute").select_option("colour")
    get_form_field(page, "Value").fill("red, blue")
    click_button(page, "Preview the cost")
    rules = {"kind": "for-you", "k": 10, "filter": {"colour": ["red", "blue"]}}
    summary = api.send("POST", "/placements/reds/preview", rules)["summary"]
    summary = summary.replace('{"colour": ["red", "blue"]}', "“colour is one of red, blue”")
    expect(get_panel(page, "What would change")).to_contain_text(summary)
    assert {ITEMS[item]["attributes"]["colour"] for item in get_displayed_item_ids(page)} <= {
        "red",
        "blue",
    }
    assert len(get_displayed_item_ids(page)) == 10
    assert "reds" not in api.get("/placements")

    pinned = extract_item_ids(
        api.send("POST", "/recommend", {"filter": rules["filter"], "offset": 50})
    )[0]
    get_form_field(page, "Pin an item").fill(pinned)
    page.locator(".choices button").first.click()
    expect(get_panel(page, "What would change")).not_to_contain_text(summary)
    click_button(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert api.get("/placements/reds") == rules | {"pin": [{"item": pinned, "position": 1}]}


def test_form_preserves_every_rule_after_a_validation_error(page, api):
    rules = {
        "kind": "similar",
        "k": 4,
        "filter": {
            "brand": {"not": ['Ash, "Oak"', " Elm"]},
            "margin": {"min": 0.0, "max": 0.9},
            "colour": {"same": False},
        },
        "fields": ["title", "price"],
        "one_per_group": False,
        "fatigue": False,
        "diversity": 0.25,
        "boost": [{"filter": {"sizes": ["S", "M"]}, "factor": 0.5}],
        "pin": [{"item": "7", "position": 2, "until": "2030-01-01T10:20:30Z"}],
        "model": "mgat",
        "behavior": "cart",
        "exclude": ["view"],
    }
    api.send("PUT", "/placements/whole", rules)
    open_dashboard(page, api, "placements?name=whole")
    get_form_field(page, "Factor").fill("0")
    click_button(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("factor: Input should be greater than 0")
    get_form_field(page, "Factor").fill("0.5")
    get_form_field(page, "Length").fill("5")
    click_button(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert api.get("/placements/whole") == rules | {"k": 5}

    click_button(page, "Delete")
    click_button(page.get_by_role("dialog"), "Delete")
    expect(get_panel(page, "All placements")).to_be_visible()
    assert "whole" not in api.get("/placements")
