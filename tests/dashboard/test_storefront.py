import re

from playwright.sync_api import expect

from tests.support.browser import (
    IMAGE_URL,
    click_button,
    get_displayed_item_ids,
    get_form_field,
    get_panel,
    open_dashboard,
    wait_until_loaded,
)
from tests.support.catalogue import ITEMS
from tests.support.processes import extract_item_ids

MARKUP = "<img src=x onerror=alert(1)></script>"


def post_event(api, user, item, behavior="cart"):
    api.send("POST", "/events", [{"user_id": user, "item_id": item, "behavior": behavior}])


def test_a_recent_user_sees_the_apis_list_with_titles_pictures_and_reasons(page, api):
    open_dashboard(page, api, "storefront")
    page.locator(".choices button").last.click()
    user = get_form_field(page, "User").input_value()
    served_count = api.get("/stats")["lists"]
    displayed_ids = get_displayed_item_ids(page)
    assert api.get("/stats")["lists"] == served_count
    assert displayed_ids == extract_item_ids(api.get("/lists/for-you", user=user))
    first = page.locator(".item-grid li").first
    expect(first).to_contain_text(ITEMS[displayed_ids[0]]["title"])
    expect(first.locator("img")).to_have_attribute("src", IMAGE_URL)
    assert not any(
        re.search("[_:]", reason) for reason in page.locator(".reason").all_inner_texts()
    )

    get_form_field(page, "Model").select_option("popular")
    assert (
        get_displayed_item_ids(page)
        == extract_item_ids(api.get("/lists/for-you", user=user, model="popular"))
        != displayed_ids
    )
    get_form_field(page, "Model").select_option("ranker")
    get_form_field(page, "Behaviour").select_option("cart")
    cart_ids = api.items(user, behavior="cart", one_per_group=True)
    assert get_displayed_item_ids(page) == cart_ids
    page.reload()
    assert get_displayed_item_ids(page) == cart_ids


def test_an_item_is_found_by_title_and_explained(page, api):
    [item, other] = api.items("42", k=2)
    open_dashboard(page, api, "storefront?user=42")
    page.locator(f"[data-item='{item}']").get_by_role("button", name="Why?").click()
    explanation_panel = get_panel(page, "Why is an item listed")
    expect(explanation_panel).to_contain_text("It is at 1, and the list has 10 places.")
    expect(explanation_panel.get_by_role("img", name="Effect by source")).to_be_visible()

    api.send("PUT", "/items", [{"item_id": "gone", "title": "Éclair tin", "available": False}])
    get_form_field(page, "Ask about any item").fill("TIN éclair")
    explanation_panel.get_by_role("button", name="Éclair tin").click()
    expect(explanation_panel).to_contain_text("It is not available.")

    get_form_field(page, "Or start from an item").fill(ITEMS[other]["title"])
    page.get_by_role("button", name=f"{ITEMS[other]['title']} id {other}", exact=True).click()
    assert get_displayed_item_ids(page) == extract_item_ids(
        api.get("/lists/similar", user="42", item=other)
    )


def test_show_button_refetches_and_reports_unknown_user(page, api):
    user = "a/é?#"
    api.send("PUT", "/items", [{"item_id": MARKUP, "title": MARKUP}])
    post_event(api, user, MARKUP)
    open_dashboard(page, api, "storefront")
    page.get_by_role("button", name=f"{user} (1 event)").click()
    expect(get_panel(page, "Their history")).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0

    post_event(api, user, "7", "view")
    click_button(page, "Show")
    expect(get_panel(page, "Their history")).to_contain_text("2 events")

    api.send("DELETE", "/users/a%2Fé%3F%23", params={"wait": False})
    for unknown_user in (user, "42 "):
        get_form_field(page, "User").fill(unknown_user)
        click_button(page, "Show")
        expect(page.get_by_role("alert")).to_contain_text(f"There is no user “{unknown_user}”")
        assert get_displayed_item_ids(page) == []
    expect(page.locator(".choices").first).not_to_contain_text(user)


def test_remote_images_load_only_after_opt_in(page, api):
    image_url, requested_urls = f"{api.url}/shops-own/picture.svg", []
    api.send("PUT", "/items", [{"item_id": "pictured", "image": image_url}])
    post_event(api, "looker", "pictured")
    page.on("request", lambda request: requested_urls.append(request.url))
    open_dashboard(page, api, "storefront?user=looker")
    wait_until_loaded(page)
    assert image_url not in requested_urls
    with page.expect_request(image_url):
        page.get_by_label("Load pictures").check()
