"""Planning the trials of a comparison."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from mgat.errors import MgatError

PAPER_BASELINES = ("bpr", "lightgcn", "mcbpr", "nmtr")
UNTIMED_MODELS = ("popular", "history", "knn", "als", *PAPER_BASELINES, "mgat", "ranker")
TIMED_MODELS: dict[str, dict[str, Any]] = {
    "gru-target": {"model": "gru", "gru_behaviors": "target"},
    "gru": {"model": "gru"},
    "atrank": {"model": "atrank"},
    "ranker-plain": {"sequences": "off"},
    "ranker-sequences": {"sequences": "on"},
}
STUDIES = ("subsets", "balancers", "ablations")
ABLATIONS: dict[str, dict[str, Any]] = {
    "dim-64": {"dim": 64},
    "layers-3": {"layers": 3},
    "message-dropout": {"message_dropout": 0.2},
    "constant-lr": {"lr": 0.01, "dense_lr": 0.01, "lr_schedule": "constant"},
    "xavier": {"init": "xavier"},
    "leaky-relu": {"activation": "leaky_relu"},
    "no-centring": {"centre": False},
    "no-l2": {"l2": 0},
    "no-edge-weights": {"edge_weights": False},
    "no-text": {"text_weight": 0},
    "no-attention": {"attention": False},
    "no-graph": {"layers": 0},
}
"""Each reverts one default or removes one component."""


@dataclass(frozen=True)
class Trial:
    name: str
    study: str
    options: dict[str, Any] = field(default_factory=dict)
    """Overrides of the user's training settings."""
    behaviors: list[str] | None = None
    """The behaviours in MGAT's graph, if not all."""


def plan_trials(
    models: list[str] | None,
    studies: list[str] | None,
    behaviors: list[str],
    target: str,
    timed: bool,
) -> list[Trial]:
    if studies is None:
        studies = list(STUDIES[:2]) if models is None else []
    if models is None:
        models = list(UNTIMED_MODELS)
        if timed:
            models += ["gru-target", "gru", "atrank"]
    for kind, requested, known in (
        ("model", models, [*UNTIMED_MODELS, *TIMED_MODELS]),
        ("study", studies, STUDIES),
    ):
        for name in set(requested) - set(known):
            raise MgatError(f"There is no {kind} {name!r}. Choose from: {', '.join(known)}.")
    options = {"mgat": {"model": "mgat"}, **TIMED_MODELS}
    names = dict.fromkeys([*models, "mgat"] if studies else models)
    trials = [Trial(name, "models", options.get(name, {})) for name in names]
    if "subsets" in studies:
        others = [name for name in behaviors if name != target]
        # Each other behaviour as the only one, and as the only one missing.
        for size in sorted({0, 1, len(others) - 1} & set(range(len(others)))):
            for subset in combinations(others, size):
                name = "mgat:" + "+".join([target, *subset])
                trials.append(Trial(name, "subsets", {"model": "mgat"}, [*subset, target]))
    if "balancers" in studies:
        equal = {"model": "mgat", "loss_weights": dict.fromkeys(behaviors, 1 / len(behaviors))}
        for name in ("equal", "dwa", "uwl", "gradnorm"):
            balancer = "fixed" if name == "equal" else name
            trials.append(Trial(f"mgat:{name}", "balancers", equal | {"balancer": balancer}))
    if "ablations" in studies:
        trials += [
            Trial(f"mgat:{name}", "ablations", {"model": "mgat", **overrides})
            for name, overrides in ABLATIONS.items()
        ]
    return trials
