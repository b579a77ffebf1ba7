"""Warm-starting from an earlier run's model selection, where that is valid.

A version stores the validation and final fits of the last cold run. A warm run resumes from those,
never from another warm run, which prevents drift and keeps the test split out of the tested fit.
"""

from dataclasses import dataclass, replace
from typing import Any

from mgat import clock
from mgat.domain.ids import compute_digest
from mgat.domain.options import Query
from mgat.errors import BrokenVersionError
from mgat.recommendation.query import resolve_query
from mgat.recommendation.recommender import Recommender
from mgat.recommendation.state.catalogue import Catalogue
from mgat.recommendation.state.snapshot import Snapshot
from mgat.recommendation.users.histories import Users
from mgat.storage.deletion_journal import read_deletions
from mgat.storage.store import Store
from mgat.storage.version import Arrays, Version, add_prefix
from mgat_trainer.model_selection import ModelSelection
from mgat_trainer.setup import Setup
from mgat_trainer.sources.base import SourceFit
from mgat_trainer.sources.mgat import filter_user_state
from mgat_trainer.sources.registry import FITS
from mgat_trainer.splitting.new_events import CurrentVersion, build_stage_after
from mgat_trainer.splitting.split import MAX_USER_WEIGHT, TARGET_EVENT_COUNT
from mgat_trainer.splitting.stage_data import find_latest_pairs
from mgat_trainer.stages import Fits

MAX_GROWTH = 1.25
MAX_AGE = 7 * clock.DAY
Origin = dict[str, Any]


@dataclass(frozen=True)
class ColdRun:
    choices: ModelSelection
    final: Fits
    """The fits of the version that the run published."""
    origin: Origin


def build_origin(setup: Setup) -> Origin:
    """Return the inputs on which a cold run's model selection depends."""
    manifest = setup.manifest
    return {
        "fits": list(FITS),
        "setup": {
            "options": setup.options.model_dump(exclude={"device"}),
            "behaviors": setup.behaviors,
            "protocol": setup.split.protocol,
            **manifest.model_dump(include={"positive", "negative", "target"}),
            "hide_purchased": setup.hide_purchased,
        },
        "imports": manifest.imports,
        "events": len(setup.log),
        "test_from": setup.split.test.cut or 0,
        "created_at": manifest.created_at,
    }


def get_cold_run_reason(setup: Setup, previous: Version | None) -> str | None:
    """Return why a run cannot warm-start from `previous`, or None."""
    if previous is None:
        return "no version is current"
    previous_origin, current_origin = previous.manifest.training["origin"], build_origin(setup)
    if previous_origin.get("fits") != current_origin["fits"] or not _can_serve(previous):
        return "the current version comes from another release of mgat"
    reasons = {
        "the settings or the behaviours have changed": previous_origin["setup"]
        != current_origin["setup"],
        "held-out purchases change as a log grows": setup.split.protocol == "held-out",
        "an import was undone": not set(previous_origin["imports"])
        <= set(current_origin["imports"]),
        "the test split would start earlier": current_origin["test_from"]
        < previous_origin["test_from"],
        "the log has grown by more than a quarter": current_origin["events"]
        > MAX_GROWTH * previous_origin["events"],
        "the last cold run is over a week old": current_origin["created_at"]
        - previous_origin["created_at"]
        > MAX_AGE,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def split_on_new_events(setup: Setup, current: CurrentVersion) -> Setup | None:
    """Return `setup` with the events newer than `current` as its test split, or None if too few.
    That version is then the tested fit, so only the final stage is fitted."""
    log = setup.log
    if setup.split.protocol != "time":
        return None
    test = build_stage_after(current.version, log, current.added)
    if len(find_latest_pairs(log, test.targets, MAX_USER_WEIGHT)) < TARGET_EVENT_COUNT:
        return None
    return replace(setup, split=replace(setup.split, test=test))


def reuse_covisit_tables(recipe: ModelSelection, previous: Version) -> ModelSelection:
    """Return `recipe` with the co-visit tables of `previous`, most of whose rows are reusable."""
    arrays = previous.get_arrays("covisits")
    if "until" not in arrays:
        return recipe
    arrays["item_hashes"] = previous.arrays["items.hashes"]
    covisits = replace(recipe.fits["covisits"], arrays=arrays)
    return replace(recipe, fits=recipe.fits | {"covisits": covisits})


def save_checkpoint(version: Version, cold: ColdRun, gate: dict[str, Any]) -> Version:
    """Return `version` with the cold run's state and the `gate` record."""
    selection = cold.choices
    arrays: Arrays = add_prefix("warm.ranker", selection.ranker)
    training = {"sources": selection.sources, "notes": selection.notes, "origin": cold.origin}
    for stage, fits in {"first": selection.fits, "final": cold.final}.items():
        training[stage] = {
            name: {"settings": fit.settings, "notes": fit.notes} for name, fit in fits.items()
        }
        for name, source_fit in fits.items():
            if name not in selection.unserved_baselines:
                arrays |= add_prefix(f"warm.{stage}.{name}", source_fit.state)
    return version.with_updates(arrays, training=training | {"gate": gate})


def load_checkpoint(store: Store, setup: Setup, previous: Version) -> ColdRun:
    """Load the cold run stored in `previous`, without users deleted since."""
    manifest, users = previous.manifest, setup.log.users
    training, present = manifest.training, users.hashes
    with store.engine.connect() as connection:
        deleted = read_deletions(connection, manifest.log_seq)
    if deleted:
        present = present[
            [compute_digest(user_id) not in deleted for user_id in users.to_series().to_list()]
        ]

    def load_fits(stage: str) -> Fits:
        fits = {
            name: SourceFit(state=previous.get_arrays(f"warm.{stage}.{name}"), **stored)
            for name, stored in training[stage].items()
        }
        return fits | {"mgat": filter_user_state(fits["mgat"], present)}

    selection = ModelSelection(
        sources=training["sources"],
        fits=load_fits("first"),
        default_model=manifest.default_model,
        hide_purchased=manifest.hide_purchased,
        ranker=previous.get_arrays("warm.ranker"),
        notes=training["notes"],
        later_ranker=previous.get_arrays("ranker"),
    )
    return ColdRun(selection, load_fits("final"), training["origin"])


def _can_serve(version: Version) -> bool:
    """Whether every feature that its trees read is still computed."""
    snapshot = Snapshot(version)
    query = resolve_query(Query(model=version.manifest.models[0]), version.manifest)
    try:
        Recommender(snapshot, Catalogue(snapshot.items)).recommend(
            Users.from_indexes([0], [[]]), query
        )
    except BrokenVersionError:
        return False
    return True
