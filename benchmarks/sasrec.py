"""`mgat train` beside RecTools' SASRec with a sampled softmax, in CPU seconds on one thread.

python -m benchmarks.sasrec PYTHON DIRECTORY

PYTHON belongs to an environment with `rectools[torch]`. DIRECTORY is a shop for `benchmarks.shops`
with one target per request in next.jsonl.gz. SASRec is scored on those requests after each epoch,
which is not timed. It has converged at the first epoch within 2% of its best.
"""

import gzip
import json
import os
import sys
import tempfile
import time
from pathlib import Path

ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "NUMBA")}
ONE_THREAD["POLARS_MAX_THREADS"] = "1"
SETTINGS = {"n_factors": 64, "n_heads": 1, "session_max_len": 20, "n_negatives": 64, "lr": 0.003}
PATIENCE, CONVERGENCE_RATIO = 3, 0.98


def fit_sasrec(directory: Path) -> None:
    """Print the CPU seconds and NDCG@10 of each epoch. Runs in the RecTools environment."""
    import numpy as np
    import pandas as pd
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    events = pd.read_csv(directory / "events.csv.gz")
    events = events.assign(datetime=pd.to_datetime(events["timestamp"], unit="s"), weight=1)
    data = Dataset.construct(events)
    with gzip.open(directory / "next.jsonl.gz", "rt") as lines:
        targets = {request["user"]: request["answers"][0] for request in map(json.loads, lines)}
    model = SASRecModel(loss="sampled_softmax", deterministic=True, **SETTINGS)
    curve, scoring_seconds = [], 0.0
    while len(curve) <= PATIENCE or max(curve[-PATIENCE:]) > max(curve[:-PATIENCE]):
        model.fit_partial(data, 1, 1)
        fit_end_time = time.process_time()
        recommendations = model.recommend(
            list(targets), data, 10, True, on_unsupported_targets="ignore"
        )
        ranks = recommendations["rank"][
            recommendations["user_id"].map(targets) == recommendations["item_id"]
        ]
        curve.append((1 / np.log2(ranks + 1)).sum() / len(targets))
        print(fit_end_time - scoring_seconds, curve[-1], flush=True)
        scoring_seconds += time.process_time() - fit_end_time


def main(python: str, directory: Path) -> None:
    from benchmarks import shops
    from benchmarks.measure import (
        import_shop,
        measure_command,
        measure_mgat,
        print_header,
        print_row,
    )

    result = measure_command(
        [python, "-P", __file__, "--child", directory], os.environ | ONE_THREAD
    )
    curve = [tuple(map(float, line.split())) for line in result.output.splitlines()]
    best = max(ndcg for _, ndcg in curve)
    print_header("SASRec's epoch", "CPU seconds", "NDCG@10")
    for epoch, (seconds, ndcg) in enumerate(curve, 1):
        print_row(epoch, f"{seconds:.0f}", f"{ndcg:.4f}")
    sasrec_seconds = next(seconds for seconds, ndcg in curve if ndcg >= CONVERGENCE_RATIO * best)
    with tempfile.TemporaryDirectory() as homes:
        import_shop(Path(homes, directory.name), directory)
        mgat_seconds = measure_mgat(Path(homes, directory.name), "train", **ONE_THREAD).cpu_seconds
        print(
            f"\nSASRec converges at {sasrec_seconds:.0f} s. mgat: {mgat_seconds:.0f} s,"
            f" {sasrec_seconds / mgat_seconds:.2f}x."
        )
        shops.main([directory], Path(homes), None)


if __name__ == "__main__":
    if sys.argv[1] == "--child":
        fit_sasrec(Path(sys.argv[2]))
    else:
        main(sys.argv[1], Path(sys.argv[2]))
