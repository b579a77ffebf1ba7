"""A warm run reuses the rows of nearly unchanged items, and recomputes the others."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from mgat.clock import DAY
from mgat.storage.event_log import read_snapshot
from mgat_trainer.options import read_options
from mgat_trainer.progress import Progress
from mgat_trainer.setup import build_setup
from mgat_trainer.sources import covisits
from mgat_trainer.stages import fit_sources, prepare_stage
from mgat_trainer.synthetic.shop import END
from tests.support.shops import SHOP, import_frames, open_test_store

TIME, ITEM = pl.col("timestamp"), pl.col("item_id")
EARLY = SHOP.events.filter(TIME < END - DAY)
STEADY, RISING, FALLING = EARLY["item_id"].value_counts().sort("count", "item_id")["item_id"][-3:]


def fit_covisits(home, events, previous_fit=None):
    """Return the fit, and the (neighbor, score) row for each kind and item."""
    store = open_test_store(home)
    import_frames(store, events)
    options = read_options(store.settings)
    setup = build_setup(read_snapshot(store), store.settings, options, Progress(quiet=True))
    data, version = prepare_stage(setup, setup.split.everything)
    fits = fit_sources(setup, data, version, ["covisits"], {"covisits": previous_fit})[1]
    ids, arrays = data.log.items, fits["covisits"].arrays
    rows = {
        (kind, ids[item]): [
            (ids[neighbor], score) for neighbor, score in zip(*row, strict=True) if neighbor >= 0
        ]
        for kind, *table in zip(arrays["kinds"], arrays["items"], arrays["scores"], strict=True)
        for item, row in enumerate(zip(*table, strict=True))
    }
    return replace(fits["covisits"], arrays=arrays | {"item_hashes": ids.hashes}), rows


@pytest.fixture(scope="module")
def initial_fit(tmp_path_factory):
    return fit_covisits(tmp_path_factory.mktemp("first"), EARLY)


def build_views(items, n_users, time=END):
    users = EARLY["user_id"].unique().sort()[:n_users].to_frame()
    views = users.join(pl.DataFrame({"item_id": items}), how="cross")
    return views.with_columns(behavior=pl.lit("view"), timestamp=pl.lit(time, pl.Int64))


def test_rows_are_reused_or_exact_and_changed_items_are_exact(initial_fit, tmp_path):
    removed_item = EARLY["item_id"].value_counts().sort("count", "item_id")["item_id"][0]
    events = pl.concat([SHOP.events, build_views([RISING, "launch"], 300)], how="diagonal")
    events = events.filter(removed_item != ITEM, (ITEM != FALLING) | (TIME > END - 30 * DAY))
    old, exact = initial_fit[1], fit_covisits(tmp_path / "cold", events)[1]
    rows = fit_covisits(tmp_path / "warm", events, initial_fit[0])[1]
    assert rows.keys() == exact.keys()
    assert all(row in (exact[key], old.get(key)) for key, row in rows.items())
    assert not any(neighbor == removed_item for row in rows.values() for neighbor, _ in row)
    for item in (RISING, FALLING, "launch"):
        assert rows["any_any", item] == exact["any_any", item] != old.get(("any_any", item))
    assert np.mean([row != exact[key] for key, row in rows.items()]) > 0.3


def test_small_changes_accumulate_until_the_row_is_recomputed(initial_fit, tmp_path):
    fit, key, events, is_reused = initial_fit[0], ("any_any", STEADY), EARLY, []
    step = int(0.4 * covisits.MAX_CHANGE * EARLY.filter(ITEM == STEADY)["user_id"].n_unique())
    for night in range(3):
        new_events = build_views([STEADY], step, END + night * DAY)
        new_events = new_events.with_columns(pl.col("user_id") + f"-{night}")
        events = pl.concat([events, new_events], how="diagonal")
        fit, rows = fit_covisits(tmp_path / str(night), events, fit)
        is_reused.append(rows[key] == initial_fit[1][key])
    assert is_reused == [True, True, False]


def test_row_is_recomputed_when_its_users_are_replaced(initial_fit, tmp_path):
    """As under `window_days`, where their number stays the same."""
    moved = (ITEM == STEADY) & (pl.col("user_id").cast(int) % 2 == 0)
    events = EARLY.with_columns(
        user_id=pl.when(moved).then(pl.col("user_id") + "-new").otherwise("user_id"),
        timestamp=pl.when(moved).then(END).otherwise(TIME),
    )
    key, rows = ("any_any", STEADY), fit_covisits(tmp_path / "warm", events, initial_fit[0])[1]
    assert rows[key] == fit_covisits(tmp_path / "cold", events)[1][key] != initial_fit[1][key]
