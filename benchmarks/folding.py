"""The quality loss from fitting MGAT on the most active users and folding in the rest.

python -m benchmarks.folding PATH...
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure_mgat, print_header, print_row
from benchmarks.quality import format_metrics
from mgat.storage.event_log import read_snapshot
from tests.support.shops import open_test_store

USER_FRACTIONS = (0.5, 0.1)


def main(paths: list[str]) -> None:
    print_header(
        "Data", "Users fitted", "`ranker` HR / NDCG@10", "Its discovery HR@50", "`mgat` @50"
    )
    for path in paths:
        with tempfile.TemporaryDirectory() as directory:
            home = Path(directory)
            measure_mgat(home, "import", path)
            n_users = len(read_snapshot(open_test_store(home)).log.users)
            for fraction in USER_FRACTIONS:
                max_users_setting = f"max_users={round(fraction * n_users)}"
                measure_mgat(home, "train", "--set", max_users_setting, "--set", "sequences=off")
                report = json.loads(measure_mgat(home, "report", "--json").output)
                models, discovery = report["models"], report["slices"]["discovery"]["models"]
                print_row(
                    Path(path).name,
                    f"{fraction:.0%}",
                    format_metrics(models["ranker"], 10),
                    f"{discovery['ranker']['hr@50']:.3f}",
                    format_metrics(models["mgat"], 50),
                )


if __name__ == "__main__":
    main(sys.argv[1:])
