"""Rendering of the dashboard and of a report file, each as one self-contained HTML page."""

import base64
import hashlib
import json
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

# A page's files are joined into one script, so each may use what those before it define.
_REPORT_SCRIPTS = ("dom", "formatting", "charts", "components/report", "components/training")
_DASHBOARD_SCRIPTS = (
    *_REPORT_SCRIPTS,
    "url_state",
    "api",
    "panel",
    "components/health",
    "components/items",
    "components/explanation",
    "components/editors",
    "components/rule_formatting",
    "components/rules_form",
    "components/experiment_form",
    "screens/overview",
    "screens/revenue",
    "screens/storefront",
    "screens/placements",
    "screens/experiments",
    "screens/report",
    "screens/versions",
    "router",
)


@cache
def render_dashboard_page() -> str:
    """Return the dashboard's HTML. Its policy allows remote images, which the page loads from the
    shop's hosts only after the user opts in."""
    return _render_page(_DASHBOARD_SCRIPTS, "connect-src 'self'; img-src data: https: http:", None)


def render_report_page(report: dict[str, Any]) -> str:
    return _render_page((*_REPORT_SCRIPTS, "standalone"), "img-src data:", report)


def _render_page(scripts: tuple[str, ...], csp_directives: str, data: dict[str, Any] | None) -> str:
    library = _read_static_file("vendor/chart.umd.min.js")
    script = "".join(_read_static_file(f"{name}.js") for name in scripts)
    return Template(_read_static_file("page.html")).substitute(
        policy=(
            f"script-src {_compute_csp_hash(library)} {_compute_csp_hash(script)}; {csp_directives}"
        ),
        style=_read_static_file("style.css"),
        library=library,
        script=script,
        data=json.dumps(data).replace("<", "\\u003c"),
    )


def _compute_csp_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _read_static_file(name: str) -> str:
    return files(__package__).joinpath(f"static/{name}").read_text("utf-8")
