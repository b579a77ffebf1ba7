"""A warm and a cold run after 2% new events, each scored on the 5% that come next.

python -m benchmarks.retraining FILE       (CSV with the plain columns, and times)
"""

import shutil
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.measure import measure_mgat, print_header, print_row
from benchmarks.quality import format_metrics
from mgat.storage import registry
from mgat_trainer.evaluation.rescoring import score_on_newer_events
from tests.support.shops import open_test_store

INITIAL_FRACTION, RETRAINING_FRACTION = 0.93, 0.95


def main(path: str) -> None:
    events = pl.read_csv(path).sort("timestamp")
    with tempfile.TemporaryDirectory() as name:
        directory, homes = Path(name), {mode: Path(name, mode) for mode in ("warm", "cold")}
        for file_name, fraction in {"past": INITIAL_FRACTION, "news": RETRAINING_FRACTION}.items():
            events.head(int(fraction * len(events))).write_csv(directory / f"{file_name}.csv")
        measure_mgat(homes["warm"], "import", directory / "past.csv")
        measure_mgat(homes["warm"], "train")
        measure_mgat(homes["warm"], "import", directory / "news.csv")
        shutil.copytree(homes["warm"], homes["cold"])
        print_header("Start", "Cost", "HR / NDCG@10", "Discovery HR@50", "`mgat`, HR / NDCG@50")
        for start, home in homes.items():
            cost = measure_mgat(home, "train", *(["--warm"] if start == "warm" else []))
            measure_mgat(home, "import", path)
            store = open_test_store(home)
            report = score_on_newer_events(store, registry.get_entry(store).id)
            discovery = report["slices"]["discovery"]["models"][report["model"]]["hr@50"]
            mgat_metrics = format_metrics(report["models"]["mgat"], 50)
            print_row(
                start, cost, format_metrics(report["metrics"], 10), f"{discovery:.3f}", mgat_metrics
            )


if __name__ == "__main__":
    main(sys.argv[1])
