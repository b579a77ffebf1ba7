"""Plain-language summaries of a report's metrics."""

from typing import Any

SCENARIO_DESCRIPTIONS = {
    "live": "the next {event}",
    "all": "all later {event}s",
    "discovery": "items new to the user",
    "cart": "the rest of a cart",
    "together": "bought together",
    "similar": "similar items",
    "new": "items without events",
}
BASELINE_DESCRIPTIONS = {
    "history": "own items by intent, then best sellers",
    "frequent": "own items by frequency, then recent best sellers",
    "popular": "best sellers",
    "knn": "item neighbours",
    "covisits": "what the same users touched",
    "als": "ALS",
    "text": "TF-IDF of the items' text",
    "similar_visits": "similar visits",
    "orders": "same-order counts",
}


def get_event_name(target: str) -> str:
    return {"buy": "purchase", "fav": "favourite"}.get(target, target)


def describe_scenarios(
    scenarios: dict[str, dict[str, Any]], target: str
) -> dict[str, dict[str, Any]]:
    """Return `scenarios` in display order, with descriptions of each and of its baseline."""
    return {
        name: scenarios[name]
        | {
            "asks": description.format(event=get_event_name(target)),
            "rule": BASELINE_DESCRIPTIONS[scenarios[name]["specialist"]],
        }
        for name, description in SCENARIO_DESCRIPTIONS.items()
        if name in scenarios
    }


def build_conclusion(scenarios: dict[str, dict[str, Any]], target: str) -> list[str]:
    """Summarize the output of `describe_scenarios`, the first scenario in most detail."""
    if not scenarios:
        return [
            f"The log is too thin to hold out any {get_event_name(target)},"
            " so there are no figures."
        ]
    first, *others = scenarios.values()
    sentences = [_summarize_scenario(first)]
    for comparison in ("better than", "level with", "worse than"):
        if descriptions := [
            scenario["asks"] for scenario in others if _classify_lift(scenario) == comparison
        ]:
            noise = "Within noise" if comparison == "level with" else "Beyond noise"
            sentences.append(
                f"{noise}, it is {comparison} the best simple rule for: {'; '.join(descriptions)}."
            )
    return sentences


def _summarize_scenario(scenario: dict[str, Any]) -> str:
    start, rule, lift = (
        f"For {scenario['asks']}",
        f"the best simple rule ({scenario['rule']})",
        scenario["lift"],
    )
    if scenario["model"] == scenario["specialist"]:
        return f"{start}, nothing did better than {rule}, so that serves."
    if lift is None:
        return f"{start}, {scenario['requests']:,} requests are too few to compare it with {rule}."
    size = f"{abs(lift['value']):.0%} {'better' if lift['value'] >= 0 else 'worse'}"
    noise = "within" if _classify_lift(scenario) == "level with" else "beyond"
    return (
        f"{start}, `{scenario['model']}` ranks {size} than {rule}, which is {noise} noise"
        f" (NDCG@10; 95% interval {lift['low']:+.0%} to {lift['high']:+.0%})."
    )


def _classify_lift(scenario: dict[str, Any]) -> str:
    lift = scenario["lift"]
    if lift is None or lift["low"] <= 0 <= lift["high"]:
        return "level with"
    return "better than" if lift["low"] > 0 else "worse than"
