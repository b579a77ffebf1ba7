"""Consecutive scheduled retrains over the last part of a timed log, and then broken feeds.

python -m benchmarks.gate FILE RUNS       (CSV with the plain columns; 2% of the events a run)
"""

import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.measure import print_header, print_row
from mgat.clock import DAY
from mgat.storage.store import Store
from tests.support.shops import copy_store, import_frames, open_test_store
from tests.support.training import train_store

STEP_FRACTION = 0.02


def build_broken_feeds(earlier: pl.DataFrame, latest: pl.DataFrame) -> dict[str, pl.DataFrame]:
    purchase, day = (
        pl.col("behavior") == "buy",
        DAY if earlier["timestamp"].max() > 1e11 else 86_400,
    )
    feeds = {
        "item ids gain a prefix": latest.with_columns(item_id="sku-" + pl.col("item_id")),
        "the log again, a day later": earlier.with_columns(pl.col("timestamp") + day),
    }
    if earlier["behavior"].n_unique() > 1:
        feeds |= {
            "only purchases": latest.filter(purchase),
            "no purchases": latest.filter(~purchase),
        }
    return feeds


def import_and_retrain(store: Store, name: object, export: pl.DataFrame) -> None:
    import_frames(store, export)
    run = train_store(store, "gated", may_warm=True)
    print_row(name, run.report["training"]["start"][:4], run.verdict.outcome, run.verdict.reason)


def main(path: str, runs: str) -> None:
    events = pl.read_csv(path, schema_overrides={"item_id": pl.String}).sort("timestamp")
    size = int(STEP_FRACTION * len(events))
    first = len(events) - int(runs) * size
    print_header("Run", "Start", "Verdict", "Reason")
    with tempfile.TemporaryDirectory() as directory:
        store = open_test_store(Path(directory, "home"), train={})
        import_and_retrain(store, 0, events.head(first))
        for run in range(1, int(runs) + 1):
            start = first + (run - 1) * size
            latest = events.slice(start, size)
            if run == int(runs):
                for name, export in build_broken_feeds(events.head(start), latest).items():
                    import_and_retrain(
                        copy_store(store, Path(directory, name), train={}), name, export
                    )
            import_and_retrain(store, run, latest)


if __name__ == "__main__":
    main(*sys.argv[1:])
