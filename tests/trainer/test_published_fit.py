"""The gate's comparison of the published fit with the tested fit."""

import numpy as np
import polars as pl
import pytest

from mgat.clock import DAY, MINUTE
from mgat_trainer import run
from mgat_trainer.gate.verdict import decide_verdict
from mgat_trainer.synthetic.shop import END
from tests.support.shops import QUICK_TRAINING, import_frames, open_test_store
from tests.support.training import train_store


def build_view_then_buy_events(user_count=800, item_count=600, views_per_user=12):
    """A synthetic log in which a third of the views lead to a purchase 15 minutes later."""
    random = np.random.default_rng(0)
    items = [random.choice(item_count, views_per_user, replace=False) for _ in range(user_count)]
    views = pl.DataFrame(
        {
            "user_id": np.arange(user_count).repeat(views_per_user).astype(str),
            "item_id": np.concatenate(items).astype(str),
            "behavior": "view",
            "timestamp": END - random.integers(40 * DAY, size=user_count * views_per_user),
        }
    )
    purchases = views.gather_every(3).with_columns(
        pl.col("timestamp") + 15 * MINUTE, behavior=pl.lit("buy")
    )
    return pl.concat([views, purchases])


@pytest.fixture(scope="module")
def judge_arguments(tmp_path_factory):
    """The `setup`, `findings` and `final` of a training run on that log."""
    store = open_test_store(
        tmp_path_factory.mktemp("home"), train=QUICK_TRAINING | {"sequences": "off"}
    )
    import_frames(store, build_view_then_buy_events())
    calls = []

    def record_and_judge(*arguments):
        calls.append(arguments)
        return decide_verdict(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "decide_verdict", record_and_judge)
        train_store(store, "gated")
    [arguments] = calls
    return arguments


def test_healthy_fit_passes_when_purchases_follow_recent_views(judge_arguments):
    setup, findings, final = judge_arguments
    assert final.manifest.default_model == "ranker"
    assert len(findings.requests) > 500
    verdict = decide_verdict(setup, findings, final)
    assert verdict.outcome == "passed", verdict.reason


def test_fit_with_inverted_ranker_is_held(judge_arguments):
    setup, findings, final = judge_arguments
    outputs = [f"ranker.next.{name}" for name in ("weights", "leaves", "network.last")]
    broken = final.with_updates(
        {name: -final.arrays[name] for name in outputs if name in final.arrays}
    )
    verdict = decide_verdict(setup, findings, broken)
    assert verdict.outcome == "worse"
    assert "for its own tested fit" in verdict.reason
