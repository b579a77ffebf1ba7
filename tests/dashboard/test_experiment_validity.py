from playwright.sync_api import expect

from tests.support.browser import get_form_field, get_panel, open_dashboard


def test_the_result_warns_of_excluded_requests(page, api):
    api.send("PUT", "/placements/overridden", {"kind": "for-you"})
    design = {"placement": "overridden", "arms": {"a": {}, "b": {"model": "popular"}}}
    api.send("PUT", "/experiments/overridden", design)
    api.get("/lists/overridden", user="1", model="mgat")
    open_dashboard(page, api, "experiments?name=overridden")
    expect(get_panel(page, "Conclusion").locator(".warning")).to_contain_text(
        "1 request was excluded"
    )
    api.send("DELETE", "/experiments/overridden")


def test_the_placement_form_offers_only_the_models_of_its_kind(page, api):
    api.send("PUT", "/placements/modelled", {"kind": "for-you", "model": "popular"})
    open_dashboard(page, api, "placements?name=modelled")
    get_form_field(page, "Kind").select_option("similar")
    expect(get_form_field(page, "Model")).to_have_value("popular")
    get_form_field(page, "Kind").select_option("trending")
    expect(get_form_field(page, "Model").locator("option")).to_have_text(["Default"])
