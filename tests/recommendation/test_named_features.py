"""Trees read their features by name, so a source may change under a stored version."""

import pytest

from mgat.errors import BrokenVersionError
from mgat.recommendation.sources.history import History
from mgat.storage import registry
from mgat.storage.event_log import read_snapshot
from mgat_trainer import warm_start
from mgat_trainer.options import read_options
from mgat_trainer.progress import Progress
from mgat_trainer.setup import build_setup
from tests.support.shops import get_recommended_ids, load_live_state

USERS = [str(number) for number in range(40)]
FEATURES = History.compute_features


def test_an_inserted_feature_changes_no_list(trained_store, monkeypatch):
    def iter_features_with_extra(self, context, candidates):
        yield "another", candidates.items
        yield from FEATURES(self, context, candidates)

    before = get_recommended_ids(load_live_state(trained_store), USERS, model="ranker")
    monkeypatch.setattr(History, "compute_features", iter_features_with_extra)
    assert get_recommended_ids(load_live_state(trained_store), USERS, model="ranker") == before


def test_trees_that_miss_a_feature_neither_serve_nor_start_a_warm_run(trained_store, monkeypatch):
    def iter_features_without_age(self, context, candidates):
        return (feature for feature in FEATURES(self, context, candidates) if feature[0] != "age")

    options, version = read_options(trained_store.settings), registry.load_last_good(trained_store)
    setup = build_setup(
        read_snapshot(trained_store), trained_store.settings, options, Progress(quiet=True)
    )
    assert warm_start.get_cold_run_reason(setup, version) is None
    monkeypatch.setattr(History, "compute_features", iter_features_without_age)
    assert "another release" in warm_start.get_cold_run_reason(setup, version)
    with pytest.raises(BrokenVersionError, match="feature age"):
        get_recommended_ids(load_live_state(trained_store), USERS, model="ranker")
