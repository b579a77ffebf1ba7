"""Scoring a stored version on the events that came after it."""

from typing import Any

import numpy as np

from mgat import clock
from mgat.errors import MgatError
from mgat.storage import registry
from mgat.storage.event_log import read_snapshot
from mgat.storage.store import Store
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.evaluation.tables import build_report_summary, score_models
from mgat_trainer.splitting.new_events import build_stage_after, get_added_mask


def score_on_newer_events(store: Store, version_id: str) -> dict[str, Any]:
    version = registry.load_version(store, version_id)
    manifest, contents = version.manifest, read_snapshot(store)
    stage = build_stage_after(version, contents.log, get_added_mask(version, contents.log))
    evaluation = Evaluation.from_stage(version, contents, stage)
    if not len(evaluation.scenarios.live.filter_eligible(manifest.hide_purchased)):
        raise MgatError(f"No new {manifest.target} event has come since version {version_id}.")
    scores = score_models(version, evaluation, lambda done, total: None)
    since = clock.format_iso(int(np.min(contents.log.time[stage.targets])))
    return {
        **build_report_summary(manifest, scores),
        "split": {"protocol": "time", "test_from": since},
    }
