"""The gate passes healthy runs, and holds bad versions and broken feeds with the cause."""

import numpy as np
import polars as pl
import pytest

from mgat import clock
from mgat.clock import DAY, HOUR
from mgat.domain.events import Event
from mgat.errors import MgatError
from mgat.storage import imports, registry
from mgat.storage.event_log import read_snapshot
from mgat.storage.log_writer import append_events
from mgat_trainer.evaluation.rescoring import score_on_newer_events
from mgat_trainer.gate import feed
from mgat_trainer.options import TrainOptions
from mgat_trainer.pipeline import refit_on_all_data
from mgat_trainer.progress import Progress
from mgat_trainer.setup import build_setup
from mgat_trainer.sources.base_version import build_base_version
from mgat_trainer.splitting.new_events import get_added_mask, get_recent_mask
from mgat_trainer.splitting.stage_data import StageData
from mgat_trainer.synthetic.shop import END
from tests.support.homes import build_cached_store
from tests.support.shops import (
    MGAT_TRAINING,
    QUICK_TRAINING,
    SHOP,
    copy_store,
    import_frames,
    open_test_store,
)
from tests.support.training import train_store

TIME = pl.col("timestamp")
EARLY, LATE = (SHOP.events.filter((TIME < END - 3 * DAY) == side) for side in (True, False))
PURCHASE = pl.col("behavior") == "buy"


def train_until_three_days_ago(store):
    import_frames(store, EARLY)
    train_store(store)


@pytest.fixture
def stale_store(tmp_path):
    return build_cached_store(train_until_three_days_ago, tmp_path / "behind", train=MGAT_TRAINING)


def detect_feed_faults(store, *exports):
    """Return the gate's messages for the last of `exports`, given a version built on the others."""
    for export in exports[:-1]:
        import_frames(store, export)
    setup = build_setup(read_snapshot(store), store.settings, TrainOptions(), Progress(quiet=True))
    data = StageData.from_contents(
        setup.contents, setup.split.everything, len(setup.manifest.positive)
    )
    version = build_base_version(data, setup.manifest)
    import_frames(store, exports[-1])
    log = read_snapshot(store).log
    added = get_added_mask(version, log)
    return " ".join(feed.detect_feed_faults(log, added, get_recent_mask(version, log, added)))


def prefix_item_ids(events):
    return events.with_columns(item_id="sku-" + pl.col("item_id"))


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        (LATE.filter(PURCHASE), "view events have all but stopped"),
        (LATE.filter(~PURCHASE), "buy events have all but stopped"),
        (prefix_item_ids(LATE), "item ids seem to have changed"),
        (prefix_item_ids(SHOP.events), "item ids seem to have changed"),
        (EARLY.with_columns(TIME + DAY), "come again with new times"),
        (pl.concat([EARLY, LATE]).with_columns(TIME + HOUR), "come again with new times"),
    ],
)
def test_broken_feed_is_reported_with_its_cause(store, export, cause):
    assert cause in detect_feed_faults(store, EARLY, export)


@pytest.mark.parametrize(
    "exports",
    [
        (EARLY, LATE),
        (EARLY, SHOP.events),
        (EARLY, LATE.head(5)),
        (EARLY, LATE.with_columns(user_id="campaign-" + pl.col("user_id"))),
        (EARLY, LATE.filter(~PURCHASE | (TIME % 2 == 0))),
        (SHOP.events.filter(~PURCHASE | (TIME > END - 30 * DAY)), SHOP.events),
        (EARLY.drop("timestamp"), LATE.drop("timestamp")),
    ],
    ids=["days", "overlap", "a moment", "new users", "a slow week", "older orders", "no times"],
)
def test_healthy_feed_has_no_faults(store, exports):
    assert detect_feed_faults(store, *exports) == ""


def test_a_scheduled_run_on_a_broken_feed_is_held(stale_store):
    import_frames(stale_store, LATE.filter(PURCHASE))
    run = train_store(stale_store, "gated")
    assert (run.verdict.outcome, run.promoted) == ("worse", False)
    assert "Held, because view events have all but stopped" in run.verdict.reason


def test_a_worse_version_is_held_but_not_a_manual_run(stale_store):
    good = registry.get_entry(stale_store).id
    import_frames(stale_store, LATE)
    untrained = open_test_store(
        stale_store.settings.home, train=MGAT_TRAINING | {"epochs": 1, "lr": 1e-9, "layers": 0}
    )
    run = train_store(untrained, "gated")
    assert (run.verdict.outcome, run.promoted) == ("worse", False)
    assert "for the current version" in registry.get_entry(stale_store, run.version).reason
    assert registry.get_entry(stale_store).id == good
    assert train_store(untrained).promoted


def test_one_event_ahead_of_the_exports_hides_no_later_purchase(store):
    store = open_test_store(store.settings.home, train=MGAT_TRAINING)
    import_frames(store, EARLY)
    append_events(store, [[Event("7", "7", "view", clock.now() + HOUR)]])
    first = train_store(store)
    assert registry.load_version(store, first.version).manifest.clock < END - 3 * DAY
    import_frames(store, LATE)
    request_count = score_on_newer_events(store, first.version)["slices"]["live"]["requests"]
    assert request_count > 0.9 * len(LATE.filter(PURCHASE))
    run = train_store(store, "gated", may_warm=True)
    assert run.promoted
    assert "for the current version" in run.verdict.reason


def test_a_catalogue_that_turns_over_is_compared_on_equal_freshness(tmp_path):
    """Each item is replaced by a successor every 20 days, on a day of its own."""
    generation = (TIME // DAY + pl.col("item_id").cast(int)) // 20
    events = SHOP.events.with_columns(item_id=pl.format("{}-{}", "item_id", generation))
    store = open_test_store(tmp_path, train=MGAT_TRAINING)
    import_frames(store, events.filter(TIME < END - 2 * DAY))
    train_store(store)
    import_frames(store, events)
    verdict = train_store(store, "gated").verdict
    assert verdict.outcome == "passed"
    assert "for the current version" in verdict.reason


def test_run_without_enough_test_data_fails_if_the_previous_had_enough(stale_store, tmp_path):
    store = copy_store(stale_store, tmp_path / "thin", train=MGAT_TRAINING)
    with store.engine.connect() as connection:
        [only] = imports.list_imports(connection)
    imports.undo_import(store, only.id)
    import_frames(store, EARLY.tail(400))
    verdict = train_store(store, "gated").verdict
    assert (verdict.outcome, "cannot be judged" in verdict.reason) == ("worse", True)


def test_a_version_that_is_not_finite_is_never_promoted(tmp_path):
    store = open_test_store(tmp_path, train=QUICK_TRAINING | {"lr": 1e30, "dense_lr": 1e30})
    import_frames(store, SHOP.events.head(5000))
    run = train_store(store)
    assert (run.verdict.outcome, run.promoted) == ("broken", False)
    with pytest.raises(MgatError, match="broken"):
        registry.promote_version(store, run.version)


def test_repeated_purchases_by_one_user_do_not_affect_training(tmp_path):
    times = END - np.arange(1000) * 150_000
    bot = pl.DataFrame({"user_id": "bot", "item_id": "7", "behavior": "buy", "timestamp": times})
    results = []
    for name, events in {"once": bot.head(1), "often": bot}.items():
        store = open_test_store(tmp_path / name, train=MGAT_TRAINING)
        import_frames(store, pl.concat([SHOP.events, events]))
        run = train_store(store)
        results.append((run.report, registry.load_version(store, run.version)))
    (report, version), (other_report, other) = results
    assert report["split"] == other_report["split"]
    assert report["hide_purchased"] == other_report["hide_purchased"]
    assert version.manifest.clock == other.manifest.clock
    assert np.array_equal(version.arrays["popular.counts"], other.arrays["popular.counts"])
    for table in (report, other_report):
        table["figure"] = table["slices"]["live"]["models"]["mgat"]["ndcg@50"]
    assert other_report["figure"] == pytest.approx(report["figure"], rel=0.05)


def test_published_fit_with_shuffled_embeddings_is_held(stale_store, monkeypatch):
    def fit_with_shuffled_embeddings(*arguments):
        final = refit_on_all_data(*arguments)
        items = np.random.default_rng(0).permutation(final.version.arrays["mgat.items"])
        return final._replace(version=final.version.with_updates({"mgat.items": items}))

    monkeypatch.setattr("mgat_trainer.run.refit_on_all_data", fit_with_shuffled_embeddings)
    run = train_store(stale_store, "gated", may_warm=True)
    assert (run.verdict.outcome, run.promoted) == ("worse", False)
    assert "for its own tested fit" in run.verdict.reason
