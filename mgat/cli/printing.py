"""Summaries and reports as plain text."""

from typing import Any

from mgat_trainer.evaluation.conclusion import SCENARIO_DESCRIPTIONS, get_event_name

_METRICS = ("hr@10", "ndcg@10", "hr@50", "ndcg@50", "recall@50", "coverage@10")
_TABLE_TITLES = SCENARIO_DESCRIPTIONS | {
    "seen_before": "items seen before",
    "short_history": "users with little history",
    "long_history": "users with much history",
}
_LEGEND = """
HR@k: the share of lists with a chosen item among the first k. NDCG@k: 1 if the chosen items lead,
0 if none is among the first k. RECALL@k: the share of the chosen items that are. COVERAGE@k: the
share of the catalogue that is in anyone's first k."""
_PROTOCOL_DESCRIPTIONS = {
    "time": "{target} events from {test_from} on",
    "held-out": "one held-out {target} event a user",
    "published": "the purchases of test.txt",
}


def print_sanitized(text: str) -> None:
    """Print `text` with unprintable characters replaced: imported names may have escape codes."""
    print("".join(char if char.isprintable() or char == "\n" else "?" for char in text))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print_sanitized(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def print_report(report: dict[str, Any], *, detailed: bool = True) -> None:
    """Print the conclusion and one row per scenario. With `detailed`, also print every table."""
    _print_setup(report)
    if conclusion := report.get("conclusion"):  # The first release's reports have none.
        print_sanitized("\n" + "\n".join(conclusion))
    if scenarios := report.get("jobs"):
        print()
        header = ["job", "requests", "NDCG@10", "best simple rule", "NDCG@10", "lead (95%)"]
        print_table(header, [_format_scenario_row(scenario) for scenario in scenarios.values()])
    if detailed and report["requests"]:
        print_sanitized(_LEGEND)
    tables = {"all": report, **report["slices"]}
    for name in dict.fromkeys([*_TABLE_TITLES, *tables]):
        if detailed and (table := tables.get(name)) and table["requests"]:
            title = _TABLE_TITLES.get(name, name).format(event=get_event_name(report["target"]))
            print_sanitized(f"\n{title.capitalize()}: {table['requests']:,} requests")
            rows = [_format_model_row(model, metrics) for model, metrics in table["models"].items()]
            print_table(["model", *map(str.upper, _METRICS), "NDCG@10, 95%"], rows)
    print_sanitized(f"\nGate: {report['verdict']['outcome']}. {report['verdict']['reason']}")
    print_sanitized(
        f"Trained in {report['training']['seconds']:.0f} s ({report['training']['start']})."
    )
    if not detailed:
        print_sanitized("`mgat report` has every model's figures.")


def _print_setup(report: dict[str, Any]) -> None:
    target, data = report["target"], report["data"]
    print_sanitized(
        f"Version {report['version']} serves `{report['model']}`, for {get_event_name(target)}s."
    )
    if report.get("target_is_a_fallback"):
        print_sanitized(
            f"The log has no purchases, so it predicts its strongest behaviour: {target}."
        )
    test_description = _PROTOCOL_DESCRIPTIONS[report["split"]["protocol"]].format(
        target=target, **report["split"]
    )
    print_sanitized(f"Tested on {test_description}, over the whole catalogue.")
    if data["events"].get("buy"):
        print_sanitized(
            f"Earlier purchases are {'hidden' if report['hide_purchased'] else 'shown'} by default."
        )
    if data.get("left_out"):
        print_sanitized(
            f"{data['left_out']:,} older events were left out (window_days, or lack of memory)."
        )
    if report["index"]["kind"] == "approximate":
        print_sanitized(
            f"Search is approximate, with recall@100 {report['index']['recall@100']:.3f}."
        )
    if ignored_counts := data["ignored"]:
        print_sanitized(
            "Not learned from: "
            + ", ".join(f"{name} ({count:,})" for name, count in ignored_counts.items())
        )


def _format_scenario_row(scenario: dict[str, Any]) -> list[str]:
    lift = (
        "{value:+.1%} ({low:+.1%} to {high:+.1%})".format(**scenario["lift"])
        if scenario["lift"]
        else ""
    )
    model_ndcg, baseline_ndcg = (
        f"{scenario['ndcg@10']:.4f}",
        f"{scenario['specialist_ndcg@10']:.4f}",
    )
    return [
        scenario["asks"],
        f"{scenario['requests']:,}",
        model_ndcg,
        scenario["specialist"],
        baseline_ndcg,
        lift,
    ]


def _format_model_row(model: str, metrics: dict[str, Any]) -> list[str]:
    interval = "{:.4f}-{:.4f}".format(*metrics["intervals"]["ndcg@10"])
    return [model, *(f"{metrics[column]:.4f}" for column in _METRICS), interval]
