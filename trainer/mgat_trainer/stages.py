"""Fitting a set of sources on the events of one stage."""

from collections.abc import Iterable, Mapping

from mgat.kernels.arrays import Mask
from mgat.recommendation.sources.registry import MODELS, SOURCES
from mgat.storage.version import Version
from mgat_trainer.allocator import release_freed_memory
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.setup import Setup
from mgat_trainer.sources.base import FitTask, SourceFit
from mgat_trainer.sources.base_version import build_base_version
from mgat_trainer.sources.registry import FITS
from mgat_trainer.splitting.stage_data import StageData

Fits = dict[str, SourceFit]
CANDIDATE_COUNT, CANDIDATE_REDUCTION_PER_SOURCE = 200, 5
"""The total candidate count. More sources find a positive sooner and make each candidate costlier,
so each reduces the count."""


def prepare_stage(setup: Setup, keep: Mask) -> tuple[StageData, Version]:
    release_freed_memory()
    with setup.progress.track_stage("Indexing events"):
        data = StageData.from_contents(setup.contents, keep, len(setup.manifest.positive))
        return data, build_base_version(data, setup.manifest)


def prepare_validation(setup: Setup) -> tuple[StageData, Version, Evaluation]:
    """Return the validation stage's data, base version and requests."""
    stage = setup.split.validation
    data, version = prepare_stage(setup, stage.before)
    return data, version, Evaluation.from_stage(version, setup.contents, stage, setup.options.seed)


def fit_sources(
    setup: Setup,
    data: StageData,
    version: Version,
    names: Iterable[str],
    previous_fits: Mapping[str, SourceFit],
    validation: Evaluation | None = None,
) -> tuple[Version, Fits]:
    """Add the sources `names` to `version`, warm-starting each from `previous_fits`."""
    fits, requested = {}, set(names)
    for name in filter(requested.__contains__, FITS):
        score = validation.build_scorer(version, name) if validation else None
        with setup.progress.track_stage(f"Fitting {name.replace('_', ' ')}") as on_progress:
            task = FitTask(
                name, setup, data, version, on_progress, previous_fits.get(name), score, validation
            )
            source_fit = FITS[name](task)
        release_freed_memory()
        if source_fit is not None:
            fits[name], version = source_fit, version.with_source(name, source_fit.arrays)
    return assign_candidate_quotas(version), fits


def assign_candidate_quotas(version: Version) -> Version:
    present = version.manifest.sources
    quotas = {name: kind.quota for name, kind in SOURCES.items() if name in present and kind.quota}
    total, size = (
        sum(quotas.values()),
        max(CANDIDATE_COUNT - CANDIDATE_REDUCTION_PER_SOURCE * len(quotas), CANDIDATE_COUNT // 2),
    )
    return version.with_updates(shortlist={name: size * n // total for name, n in quotas.items()})


def get_available_models(version: Version) -> list[str]:
    """Return the models whose sources are all in `version`."""
    return [name for name, chain in MODELS.items() if set(chain) <= set(version.manifest.sources)]
