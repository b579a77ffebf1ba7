"""`mgat train` beside that of another checkout, such as the last release's; then a nightly run.

python -m benchmarks.training CHECKOUT PATH... [--news FILE] [--keep HOMES]

A path is a shop's directory or an export. With --news, that export is imported next, and
`mgat train --warm` is timed. Both checkouts first train on a small log, to compile their kernels.
"""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

from benchmarks.measure import (
    Cost,
    get_checkout_program,
    import_shop,
    measure_mgat,
    print_header,
    print_row,
)
from mgat_trainer.synthetic.shop import generate_synthetic_shop

CURRENT_CHECKOUT = Path(__file__).parents[1]


def time_training(checkout: Path, home: Path, path: Path, *flags: str) -> Cost:
    program = get_checkout_program(checkout)
    import_shop(home, path, program)
    return measure_mgat(home, "train", *flags, program=program)


def read_report(home: Path) -> dict:
    return json.loads(measure_mgat(home, "report", "--json").output)


def main(
    other_checkout: Path, paths: list[Path], new_events_path: Path | None, homes: Path
) -> None:
    checkouts = {"other": other_checkout.resolve(), "this": CURRENT_CHECKOUT}
    with tempfile.TemporaryDirectory() as directory:
        shop, small = generate_synthetic_shop(1100, 1100, 12_000), Path(directory, "shop")
        small.mkdir()
        shop.events.write_csv(small / "events.csv.gz", compression="gzip")
        shop.items.write_csv(small / "items.csv.gz", compression="gzip")
        for (name, checkout), dim in product(checkouts.items(), (64, 128)):
            flags = "--set", f"dim={dim}", "--set", "search=false"
            time_training(checkout, Path(directory, f"{name}{dim}"), small, *flags)

    print_header("Log", "Checkout", "Cost", "Ratio")
    seconds = []
    for path in paths:
        home = homes / "this" / path.name
        current_cost = time_training(CURRENT_CHECKOUT, home, path)
        print_row(path.name, "this", current_cost, "")
        if new_events_path:
            warm = time_training(CURRENT_CHECKOUT, home, new_events_path, "--warm")
            start = read_report(home)["training"]["start"]
            print_row(
                f"and {new_events_path.name}",
                f"this, {start}",
                warm,
                f"{current_cost.seconds / warm.seconds:.2f}x",
            )
        # The first release must be told what to predict in a log without purchases.
        target = f"target={read_report(home)['target']}"
        baseline_cost = time_training(
            checkouts["other"], homes / "other" / path.name, path, "--set", target
        )
        print_row(
            path.name,
            "other",
            baseline_cost,
            f"{baseline_cost.seconds / current_cost.seconds:.2f}x",
        )
        seconds.append((current_cost.seconds, baseline_cost.seconds))
    current_seconds, baseline_seconds = map(sum, zip(*seconds, strict=True))
    print_row(
        "In all",
        "this; other",
        f"{current_seconds:.1f} s; {baseline_seconds:.1f} s",
        f"{baseline_seconds / current_seconds:.2f}x",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--news", type=Path)
    parser.add_argument("--keep", type=Path, help="keep the trained homes here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.checkout, arguments.paths, arguments.news, arguments.keep or Path(scratch))
