"""Each scorer's prior weights: a blend of its scenario's baselines."""

Prior = dict[str, tuple[float, float]]
"""A feature adds weight * log(1 + feature / scale); the pairs are (scale, weight)."""

_POPULARITY: Prior = {"item_reach": (0.3, 0.3), "item_sales_0.3": (0.5, 0.3)}
_CONTENT: Prior = {
    "reads_latest": (0.05, 0.3),
    "text_latest": (0.03, 0.4),
    "tags_latest": (0.05, 0.3),
}
_LATEST_COOCCURRENCE: Prior = {
    "order_latest_relative": (0.1, 0.5),
    "follows_latest_relative": (0.1, 0.2),
    "any_any_relative": (0.1, 0.2),
    "similar_visits_relative": (0.1, 0.2),
}
_REPURCHASE: Prior = {"frequency_0.9": (0.1, 0.7), "habit": (0.02, 0.5)}

PRIORS: dict[str, Prior] = {
    "next": {
        "touched": (1, 1.5),
        "wished": (1, 3),
        "fading": (0.2, 0.7),
        "follows_latest_relative": (0.1, 0.3),
        "follows_fading_relative": (0.1, 0.2),
        "any_any_relative": (0.1, 0.2),
        "similar_visits_relative": (0.1, 0.1),
        "two_hops_fading_relative": (0.1, 0.1),
        "folded_relative": (1, 0.2),
        "reads_fading": (0.05, 0.2),
        "text_fading": (0.03, 0.4),
        "tags_fading": (0.05, 0.3),
        **_REPURCHASE,
        **_POPULARITY,
    },
    "cart": {"touched": (1, 1), **_LATEST_COOCCURRENCE, **_CONTENT, **_REPURCHASE, **_POPULARITY},
    "together": {**_LATEST_COOCCURRENCE, **_CONTENT, **_POPULARITY},
    "similar": {
        "reads_latest": (0.05, 0.5),
        "text_latest": (0.03, 0.8),
        "tags_latest": (0.05, 0.8),
        "follows_latest_relative": (0.1, 0.2),
        "any_any_relative": (0.1, 0.2),
        "folded_relative": (1, 0.2),
    },
    "new": {"reads_fading": (0.05, 0.5), "text_fading": (0.03, 0.8), "tags_fading": (0.05, 0.6)},
}
