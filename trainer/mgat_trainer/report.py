"""A version's report. Nothing else writes to it."""

from dataclasses import asdict
from typing import Any

from mgat import clock
from mgat_trainer.evaluation.tables import Scores, build_report_summary
from mgat_trainer.gate.verdict import Verdict
from mgat_trainer.model_selection import ModelSelection
from mgat_trainer.pipeline import StageFit
from mgat_trainer.setup import Setup
from mgat_trainer.sources.registry import BASELINES
from mgat_trainer.splitting.split import compute_repeat_fraction

_MAX_IGNORED = 50


def build_report(
    setup: Setup,
    selection: ModelSelection,
    final: StageFit,
    scores: Scores,
    verdict: Verdict,
    start: str,
) -> dict[str, Any]:
    manifest, split = final.version.manifest, setup.split
    since = setup.contents.window_start or clock.UNTIMED
    cuts = {"validation_from": split.validation.cut, "test_from": split.test.cut}
    return {
        **build_report_summary(manifest, scores),
        "split": {
            "protocol": split.protocol,
            **{name: clock.format_iso(cut) for name, cut in cuts.items() if cut is not None},
        },
        "target_is_a_fallback": setup.target_is_a_fallback,
        "hide_purchased": manifest.hide_purchased,
        "index": final.fits["mgat"].notes["index"],
        "data": {
            "users": len(final.version.arrays["users.hashes"]),
            "items": len(final.version.arrays["items.hashes"]),
            "events": setup.counts,
            "left_out": setup.contents.excluded_count,
            "window_from": clock.format_iso(since) if since != clock.UNTIMED else None,
            "ignored": dict(list(setup.contents.ignored_counts.items())[:_MAX_IGNORED]),
            "repeat_purchase_share": round(compute_repeat_fraction(setup.log), 4),
        },
        "training": _build_training_section(setup, selection) | {"start": start},
        "verdict": asdict(verdict),
    }


def _build_training_section(setup: Setup, selection: ModelSelection) -> dict[str, Any]:
    fits, progress = selection.fits, setup.progress
    return {
        **fits["mgat"].settings,
        **{name: note for source_fit in fits.values() for name, note in source_fit.notes.items()},
        **selection.notes,
        "baselines": {name: fits[name].settings for name in BASELINES if name in fits},
        "device": str(setup.device),
        "seconds": round(progress.elapsed, 1),
        "stages": {name: round(seconds, 2) for name, seconds in progress.seconds.items()},
    }
