"""NDCG@10 of each task of a shop, requested over HTTP after a default import and training.

python -m benchmarks.shops DIRECTORY... [--keep HOMES] [--model NAME]

A directory has events.csv.gz, optionally items.csv.gz, and TASK.jsonl.gz for each task. Each line
is a body of POST /recommend, or {"item": ...} for bought-together, with the targets as "answers".
"candidates": "new" expands to the ids in new.txt.
"""

import argparse
import gzip
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import import_shop, measure_mgat, print_header, print_row
from tests.support.processes import Service, extract_item_ids

GAINS = 1 / np.log2(np.arange(10) + 2)


def train_shop(directory: Path, home: Path) -> str:
    import_shop(home, directory)
    return str(measure_mgat(home, "train"))


def compute_ndcg(api: Service, directory: Path, model: str | None, line: str) -> float:
    body = json.loads(line)
    targets = set(body.pop("answers"))
    if "item" in body:
        response = api.get(f"/items/{body['item']}/bought-together")
    else:
        if "candidates" in body:
            body["candidates"] = (directory / "new.txt").read_text().split()
        response = api.send("POST", "/recommend", body | {"model": model, "k": 10})
    hits = [item in targets for item in extract_item_ids(response)]
    return GAINS[: len(hits)] @ hits / GAINS[: len(targets)].sum()


def main(directories: list[Path], homes: Path, model: str | None) -> None:
    print_header("Shop", "Task", "Requests", "NDCG@10", "Training")
    for directory in directories:
        home = homes / directory.name
        cost = "" if home.exists() else train_shop(directory, home)
        with Service(home, MGAT_ACCESS_LOG="false") as api, ThreadPoolExecutor(16) as pool:
            for task in sorted(directory.glob("*.jsonl.gz")):
                with gzip.open(task, "rt") as lines:
                    scores = list(pool.map(partial(compute_ndcg, api, directory, model), lines))
                name = task.name.split(".")[0]
                print_row(directory.name, name, f"{len(scores):,}", f"{np.mean(scores):.4f}", cost)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="keep the trained homes here, and reuse them")
    parser.add_argument("--model", help="ask this model, and not the default")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.directories, arguments.keep or Path(scratch), arguments.model)
