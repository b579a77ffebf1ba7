"""Resolves a query against a version: its defaults, and the values that it accepts."""

from dataclasses import replace

from mgat.domain.behaviors import PURCHASE, normalize_behavior
from mgat.domain.options import Kind, Query
from mgat.errors import QueryError
from mgat.recommendation.kinds import LIST_KINDS
from mgat.storage.version import Manifest, Version

MULTI_BEHAVIOR_MODELS = ("mgat", "blend", "history", "popular")
"""The other models are trained for the target behaviour only."""


def validate_model(model: str | None, kind: Kind, version: Version | None) -> None:
    """Raise `QueryError` if `model` is set and cannot rank a list of `kind`."""
    if model is None or model in (allowed := LIST_KINDS[kind].list_models(version)):
        return
    if not allowed:
        message = f"A list of kind {kind} takes no model, but model is {model[:80]!r}. Remove it."
    else:
        prefix = "This version has" if version else "There is"
        message = (
            f"{prefix} no model {model[:80]!r} for kind {kind}. Allowed: {', '.join(allowed)}."
        )
    raise QueryError("model", message)


def resolve_query(query: Query, manifest: Manifest) -> Query:
    """Return `query` with defaults and canonical behaviour names. Raise `QueryError` if `manifest`
    does not support a value."""
    behavior = normalize_behavior(query.behavior) if query.behavior else manifest.target
    if behavior not in manifest.answered:
        raise _build_choice_error("behavior", behavior, manifest.answered)
    is_target_behavior = behavior == manifest.target
    models = [
        name for name in manifest.models if is_target_behavior or name in MULTI_BEHAVIOR_MODELS
    ]
    model = query.model
    if not model and LIST_KINDS[query.kind].accepts_model and query.scenario in ("next", "cart"):
        model = manifest.default_model if is_target_behavior else "mgat"
    if model and model not in models:
        raise _build_choice_error("model", model, models, f" for behavior {behavior}")
    return replace(
        query, behavior=behavior, model=model, exclude=_resolve_excluded_behaviors(query, manifest)
    )


def _resolve_excluded_behaviors(query: Query, manifest: Manifest) -> tuple[str, ...]:
    names = {normalize_behavior(name) for name in query.exclude or ()}
    for name in names - {"all", "none", *manifest.behaviors}:
        raise _build_choice_error("exclude", name, [*manifest.behaviors, "all", "none"])
    uses_default = query.candidates is None and not LIST_KINDS[query.kind].lists_history_items
    if manifest.hide_purchased and uses_default and "none" not in names:
        names.add(PURCHASE)
    return tuple(name for name in manifest.behaviors if name in names or "all" in names)


def _build_choice_error(
    parameter: str, value: str, allowed: list[str], qualifier: str = ""
) -> QueryError:
    return QueryError(
        parameter,
        f"This version has no {parameter} {value[:80]!r}{qualifier}. Allowed:"
        f" {', '.join(allowed)}.",
    )
