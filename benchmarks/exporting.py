"""`mgat export --model mgat` beside a script around implicit's ALS, for the same users and items.

python -m benchmarks.exporting HOME [LARGER]        (trained homes)

With a second home, it compares the exports of the two instead.
"""

import os
import sys
import tempfile
from pathlib import Path

import polars as pl
import scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from benchmarks.measure import measure_command, measure_mgat, print_header, print_row
from mgat.storage import registry
from mgat.storage.event_log import read_snapshot
from mgat_trainer.splitting.stage_data import StageData
from tests.support.shops import open_test_store

THREAD_SETTINGS = {}, {"OPENBLAS_NUM_THREADS": "1"}
SCRIPT = """
import sys, numpy as np, polars as pl, scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
folder = sys.argv[1]
model, bought = AlternatingLeastSquares.load(f"{folder}/als.npz"), sp.load_npz(f"{folder}/buy.npz")
users, items = (pl.read_parquet(f"{folder}/{name}.parquet")["id"] for name in ("users", "items"))
rows = np.arange(len(users))
found, scores = model.recommend(rows, bought, N=10)
pl.DataFrame({
    "user_id": users.gather(rows.repeat(10)), "item_id": items.gather(found.ravel()),
    "rank": np.tile(np.arange(1, 11), len(rows)), "score": scores.ravel(),
}).write_parquet(f"{folder}/theirs.parquet")
"""


def main(home: Path) -> None:
    store = open_test_store(home)
    contents, version = read_snapshot(store), registry.load_last_good(store)
    log = contents.log
    data = StageData.from_contents(contents, ~log.held_out, len(store.settings.positive_behaviors))
    width = version.arrays["mgat.items"].shape[1]
    print_header("ALS's width", "The script", f"`mgat export`, {width} wide", "Ratio")
    with tempfile.TemporaryDirectory() as directory:
        for name in ("users", "items"):
            ids = getattr(data.log, name).series()
            pl.DataFrame({"id": ids}).write_parquet(f"{directory}/{name}.parquet")
        purchases = data.interactions[log.behaviors.index("buy")]
        sp.save_npz(f"{directory}/buy.npz", sp.csr_matrix(purchases), compressed=False)
        mgat_cost = measure_mgat(home, "export", f"{directory}/ours.parquet", "--model", "mgat")
        for factors in sorted({64, width}):
            with threadpool_limits(1, "blas"):
                model = AlternatingLeastSquares(factors, iterations=2, random_state=0)
                model.fit(sp.csr_matrix(sum(data.interactions)), show_progress=False)
            model.save(f"{directory}/als.npz")
            # implicit advises one BLAS thread. The script gets whichever is faster.
            script_cost = min(
                (
                    measure_command(
                        [sys.executable, "-c", SCRIPT, directory], os.environ | thread_setting
                    )
                    for thread_setting in THREAD_SETTINGS
                ),
                key=lambda cost: cost.seconds,
            )
            print_row(
                factors, script_cost, mgat_cost, f"{script_cost.seconds / mgat_cost.seconds:.2f}x"
            )


def compare_export_costs(*homes: Path) -> None:
    print_header("Home", "`mgat export --model mgat`", "Rows", "Against the first")
    with tempfile.TemporaryDirectory() as directory:
        costs = [
            measure_mgat(home, "export", f"{directory}/out.parquet", "--model", "mgat")
            for home in homes
        ]
    for home, cost in zip(homes, costs, strict=True):
        print_row(
            home.name, cost, cost.output.split()[1], f"{cost.seconds / costs[0].seconds:.1f}x"
        )


if __name__ == "__main__":
    (main if len(sys.argv) == 2 else compare_export_costs)(*map(Path, sys.argv[1:]))
