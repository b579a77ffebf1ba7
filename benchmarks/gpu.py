"""Everything that needs a GPU: the CUDA tests, a step against GATConv, how long MGAT must be fitted
to reach a given HR@50 on PATH, and `mgat train` on each SHOP with the GPU and without.

python -m benchmarks.gpu PATH HR@50 [SHOP...]
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks import step
from benchmarks.measure import import_shop, measure_mgat, print_header, print_row
from mgat.storage import registry
from mgat.storage.event_log import read_snapshot
from mgat_model.devices import choose_device
from mgat_model.fit import FitHooks
from mgat_trainer.evaluation.evaluation import Evaluation
from mgat_trainer.options import TrainOptions
from mgat_trainer.progress import Progress
from mgat_trainer.setup import build_setup
from mgat_trainer.sources.base import FitTask
from mgat_trainer.sources.mgat_problem import MgatProblem, Readout
from mgat_trainer.sources.mgat_search import search_hyperparameters
from mgat_trainer.stages import prepare_stage
from tests.support.shops import open_test_store

CUDA_TESTS = [
    "tests/model",
    "tests/recommendation/test_gpu.py",
    "tests/trainer/test_mgat.py",
    "tests/trainer/test_ranker.py",
    "tests/trainer/test_sequences.py",
]
EPOCHS = (5, 10, 15, 20, 30, 60)


def time_fit_to_target(path: str, target_hit_rate: float, device: str) -> None:
    """The settings are searched on validation first. The time is that of the fit alone."""
    with tempfile.TemporaryDirectory() as directory:
        measure_mgat(Path(directory), "import", path)
        store, options = open_test_store(Path(directory)), TrainOptions(model="mgat", device=device)
        setup = build_setup(read_snapshot(store), store.settings, options, Progress(quiet=True))
    data, version = prepare_stage(setup, setup.split.validation.before)
    score = Evaluation.from_stage(version, setup.contents, setup.split.validation).build_scorer(
        version, "mgat"
    )
    task = FitTask("mgat", setup, data, version, lambda *_: None)
    search_result = search_hyperparameters(task, MgatProblem(task, options.max_users), score)
    data, version = prepare_stage(setup, setup.split.test.before)
    problem = MgatProblem(replace(task, data=data, version=version), options.max_users)
    config = problem.build_config(search_result.hyperparameters)
    problem.fit(replace(config, epochs=1), FitHooks())  # Puts the graph on the device.
    test = Evaluation.from_stage(version, setup.contents, setup.split.test)
    evaluator, requests = test.evaluator, test.scenarios.at_cut
    print_header("Epochs", "Fitting", "HR@50")
    for epochs in EPOCHS:
        started = time.perf_counter()
        network = problem.fit(replace(config, epochs=epochs), FitHooks())
        seconds = time.perf_counter() - started
        arrays = problem.build_arrays(network, Readout())
        lists = evaluator.recommend(version.with_source("mgat", arrays), requests, "mgat")
        hit_rate = evaluator.compute_metrics(lists, requests)["hr@50"].mean()
        print_row(epochs, f"{seconds:.3f} s", f"{hit_rate:.3f}")
        if hit_rate >= target_hit_rate:
            return
    sys.exit(f"HR@50 {target_hit_rate} was not reached.")


def time_training(shop: Path) -> None:
    """The first run compiles the kernels, and is not reported."""
    print_header(shop.name, "`mgat train`", "NDCG@10", "Longest stages")
    for run_index, device in enumerate(["cuda", "cuda", "cpu"]):
        with tempfile.TemporaryDirectory() as directory:
            home = Path(directory)
            import_shop(home, shop)
            cost = measure_mgat(home, "train", "--device", device)
            report = registry.read_report(open_test_store(home))
        if run_index:
            stages = Counter(report["training"]["stages"]).most_common(6)
            print_row(
                report["training"]["device"],
                cost,
                f"{report['metrics']['ndcg@10']:.4f}",
                "; ".join(f"{name} {seconds:.1f} s" for name, seconds in stages),
            )


def main(path: str, target_hit_rate: str, *shops: str) -> None:
    choose_device("cuda")  # Fails without a GPU, where the tests would pass on the CPU.
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "4", *CUDA_TESTS], check=True)
    step.main(path, "cuda")
    time_fit_to_target(path, float(target_hit_rate), "cuda")
    for shop in shops:
        time_training(Path(shop))


if __name__ == "__main__":
    main(*sys.argv[1:])
