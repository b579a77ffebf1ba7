"""The configuration of a training run, resolved before any fit."""

from dataclasses import dataclass

import numpy as np
import torch

from mgat import clock
from mgat.errors import MgatError
from mgat.recommendation.sources.sequence import SEQUENCE_MODELS
from mgat.recommendation.users.profiles import get_intent_weights
from mgat.settings import Settings
from mgat.storage import registry
from mgat.storage.event_log import EventLog, StoreSnapshot
from mgat.storage.version import Manifest
from mgat_model.derive import Hyperparameters
from mgat_model.devices import choose_device
from mgat_trainer.options import TrainOptions
from mgat_trainer.progress import Progress
from mgat_trainer.splitting.split import MIN_TIMED_TARGETS, Split, split_log


@dataclass(frozen=True)
class Setup:
    contents: StoreSnapshot
    options: TrainOptions
    device: torch.device
    progress: Progress
    split: Split
    manifest: Manifest
    """The manifest fields common to all stages."""
    counts: dict[str, int]
    """The event count per declared behavior."""
    behaviors: list[str]
    """The behaviors in MGAT's graph."""
    hide_purchased: bool | None
    """The configured value. None lets validation decide."""
    target_is_a_fallback: bool
    """The log has no purchases, and no other target is set."""
    hyperparameters: Hyperparameters | None = None
    """MGAT's, if they are not to be searched."""

    @property
    def log(self) -> EventLog:
        return self.contents.log


def build_setup(
    contents: StoreSnapshot,
    settings: Settings,
    options: TrainOptions,
    progress: Progress,
    split: Split | None = None,
) -> Setup:
    log = contents.log
    try:
        device = choose_device(options.device)
    except ValueError as error:
        raise MgatError(str(error)) from error
    totals = np.bincount(log.behavior[~log.held_out], minlength=len(log.behaviors))
    counts = dict(zip(log.behaviors, totals.tolist(), strict=True))
    target = _resolve_target(settings, counts, contents.ignored_counts)
    split = split or split_log(log, settings.positive_behaviors.index(target), options.seed)
    if options.model in SEQUENCE_MODELS or options.sequences == "on":
        _require_times(log, split, target)
    first, second = split.validation.cut, split.test.cut
    manifest = Manifest(
        id=registry.generate_version_id(),
        created_at=clock.now(),
        log_seq=contents.seq,
        imports=contents.import_ids,
        positive=settings.positive_behaviors,
        negative=settings.negative,
        answered=[],
        target=target,
        hide_purchased=settings.hide_purchased is not False,
        horizon=clock.FOREVER if first is None or second is None else second - first,
        clock=0,
        until=0,
        sources=[],
        models=["mgat", "history", "popular"],
        default_model="mgat",
    )
    return Setup(
        contents=contents,
        options=options,
        device=device,
        progress=progress,
        split=split,
        manifest=manifest,
        counts=counts,
        behaviors=[name for name in settings.positive_behaviors if counts[name]],
        hide_purchased=settings.hide_purchased,
        target_is_a_fallback=target != settings.target,
    )


def _require_times(log: EventLog, split: Split, target: str) -> None:
    if split.protocol == "time":
        return
    timed = (log.behavior == log.behaviors.index(target)) & (log.time != clock.UNTIMED)
    raise MgatError(
        "ATRank and the GRU learn from the order of events, so they need a log with times"
        f" and without test.txt: most {target} events timed, and at least"
        f" {MIN_TIMED_TARGETS}. This log has {timed.sum():,}. Plain `mgat train` needs no times."
    )


def _resolve_target(settings: Settings, counts: dict[str, int], ignored: dict[str, int]) -> str:
    """Return the configured target or, without purchases, the behavior with the highest intent."""
    if counts[settings.target]:
        return settings.target
    present = [name for name in settings.positive_behaviors if counts[name]]
    if present and settings.target == "buy":
        return present[int(get_intent_weights(present).argmax())]
    nonzero_counts = {name: count for name, count in (counts | ignored).items() if count}
    if not nonzero_counts:
        raise MgatError("There are no events to train on. Run `mgat import` first.")
    listing = ", ".join(f"{name} ({count:,})" for name, count in list(nonzero_counts.items())[:10])
    other = next(
        (name for name in reversed(settings.positive_behaviors) if counts[name]),
        next(iter(nonzero_counts)),
    )
    raise MgatError(
        f"The log has no {settings.target} events, only {listing}. Import some, or recommend for"
        f" another behaviour with `mgat train --set target={other}`."
    )
