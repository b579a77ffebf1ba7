"""Quality and cost of `mgat train --model mgat` and of `mgat train`, with default settings.

python -m benchmarks.quality PATH...
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure_mgat, print_header, print_row


def main(paths: list[str]) -> None:
    for path in paths:
        with tempfile.TemporaryDirectory() as directory:
            home = Path(directory)
            measure_mgat(home, "import", path)
            mgat_cost = measure_mgat(home, "train", "--model", "mgat")
            mgat_metrics = json.loads(measure_mgat(home, "report", "--json").output)["metrics"]
            pipeline_cost = measure_mgat(home, "train")
            report = json.loads(measure_mgat(home, "report", "--json").output)
        print(f"\n{Path(path).name}: {report['requests']:,} requests; serves {report['model']}")
        print(f"--model mgat: {mgat_cost}; HR / NDCG@50 {format_metrics(mgat_metrics, 50)}")
        print(f"whole: {pipeline_cost}; {pipeline_cost.seconds / mgat_cost.seconds:.2f}x")
        print_header(
            "Model", "HR / NDCG@10", "HR / NDCG@50", "Discovery HR@50", "Live HR / NDCG@10"
        )
        slices = report["slices"]
        for model, metrics in report["models"].items():
            live = format_metrics(slices["live"]["models"][model], 10) if "live" in slices else ""
            discovery = f"{slices['discovery']['models'][model]['hr@50']:.3f}"
            print_row(
                model, format_metrics(metrics, 10), format_metrics(metrics, 50), discovery, live
            )


def format_metrics(metrics: dict[str, float], k: int) -> str:
    return f"{metrics[f'hr@{k}']:.3f} / {metrics[f'ndcg@{k}']:.3f}"


if __name__ == "__main__":
    main(sys.argv[1:])
