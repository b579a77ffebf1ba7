import json
import tarfile
from pathlib import Path

from playwright.sync_api import expect

from mgat.cli import versions
from mgat.storage import registry
from mgat_service.dashboard.pages import render_report_page
from mgat_trainer.evaluation.conclusion import build_conclusion, describe_scenarios
from tests.support.browser import get_chart_series, get_form_field, get_panel, open_dashboard

RELEASED_HOME = Path(__file__).parents[1] / "release" / "v0_1" / "home.tar.xz"


def open_as_file(page, report, directory):
    (directory / "report.html").write_text(render_report_page(report), "utf-8")
    page.goto((directory / "report.html").as_uri())


def test_report_shows_conclusion_and_stores_view_in_url(page, api):
    report = api.get("/eval/report")
    open_dashboard(page, api, "report")
    expect(get_panel(page, "Conclusion")).to_contain_text(report["conclusion"][0].replace("`", ""))
    expect(get_panel(page, "Each job").get_by_role("row")).to_have_count(1 + len(report["jobs"]))
    get_form_field(page, "Job").select_option("discovery")
    get_form_field(page, "Metric").select_option("hr@50")
    page.reload()
    models, bars = (
        report["slices"]["discovery"]["models"],
        get_chart_series(page, "Hit rate (HR@50)"),
    )
    assert list(bars.values()) == sorted(
        (metrics["hr@50"] for metrics in models.values()), reverse=True
    )
    assert bars["Best sellers"] == models["popular"]["hr@50"]
    page.go_back()
    expect(get_form_field(page, "Metric")).to_have_value("ndcg@10")
    expect(get_form_field(page, "Job")).to_have_value("discovery")


def test_the_report_as_a_file_loads_nothing(page, trained_store, tmp_path, monkeypatch):
    monkeypatch.setenv("MGAT_HOME", str(trained_store.settings.home))
    versions.show_report(html=tmp_path / "report.html")
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_contain_text(registry.get_entry(trained_store).id)
    assert "Ranker" in get_chart_series(page, "by model")
    assert requested_urls == [page.url]


def test_carts_are_not_called_purchases(page, trained_store, tmp_path):
    report = registry.read_report(trained_store)
    jobs = describe_scenarios(report["jobs"], "cart")
    report |= {"target": "cart", "jobs": jobs, "conclusion": build_conclusion(jobs, "cart")}
    del report["data"]["events"]["buy"]
    open_as_file(page, report, tmp_path)
    expect(get_form_field(page, "Job")).to_contain_text("All later carts")
    assert "purchase" not in page.locator("main").inner_text().lower()


def test_report_without_metrics_states_insufficient_data(page, trained_store, tmp_path):
    empty_fields = {"requests": 0, "models": {}, "slices": {}, "jobs": {}, "metrics": None}
    report = (
        registry.read_report(trained_store)
        | empty_fields
        | {"conclusion": build_conclusion({}, "buy")}
    )
    open_as_file(page, report, tmp_path)
    expect(get_panel(page, "Conclusion")).to_contain_text("too thin")
    expect(get_panel(page, "Data and test")).to_be_visible()


def test_a_report_of_the_first_release_gets_a_conclusion(page, tmp_path):
    with tarfile.open(RELEASED_HOME) as home:
        name = next(name for name in home.getnames() if name.endswith("report.json"))
        report = json.load(home.extractfile(name))
    open_as_file(page, report, tmp_path)
    ndcg = {
        name: metrics["ndcg@10"] for name, metrics in report["slices"]["live"]["models"].items()
    }
    relative_difference = (
        ndcg["ranker"] / max(ndcg[name] for name in ("history", "popular", "knn", "als")) - 1
    )
    expect(get_panel(page, "Conclusion")).to_contain_text(f"ranks {abs(relative_difference):.0%}")
    assert sorted(get_chart_series(page, "by model").values()) == sorted(ndcg.values())
