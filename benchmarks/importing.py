"""`mgat import` of a synthetic CSV in the shape of REES46, against a bare Polars conversion."""

import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.measure import measure_command, measure_mgat, print_header, print_row
from mgat_trainer.synthetic.shop import generate_synthetic_shop

CONVERT = "import sys, polars; polars.scan_csv(sys.argv[1]).sink_parquet(sys.argv[2])"


def write_large_shop(path: Path, rows: int, n_items: int | None = None) -> None:
    """A month with 14 events a user and heavy tails; at 42M rows, 3M users and 170k items."""
    n_items = n_items or int(170_000 * (rows / 42e6) ** 0.5)
    shop = generate_synthetic_shop(rows // 14, n_items, int(rows * 0.83), days=30, seed=5, skew=1.6)
    user, day = pl.col("user_id").cast(pl.Int64), pl.col("timestamp") // 86_400_000
    session = [(user * 100_000 + day).hash(seed).cast(pl.String) for seed in (1, 2)]
    events = shop.events.head(rows).lazy().join(shop.items.lazy(), "item_id", maintain_order="left")
    events.select(
        event_time=pl.from_epoch("timestamp", "ms").dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
        event_type=pl.col("behavior").replace({"buy": "purchase", "fav": "view"}),
        product_id=pl.col("item_id").cast(pl.Int64) + 1_000_000,
        category_id=pl.col("category").hash() % 10**9 + 2_053_013_550_000_000_000,
        category_code="goods.home." + pl.col("category"),
        brand="brand",
        price="price",
        user_id=user + 510_000_000,
        user_session=pl.concat_str(session).str.head(36),
    ).sink_csv(path)


def main(rows: int = 10_000_000) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_large_shop(file := directory / "events.csv", rows)
        print_header("Run", "Polars, CSV to Parquet", "mgat import", "Ratio")
        for attempt in range(3):
            polars_cost = measure_command(
                [sys.executable, "-c", CONVERT, file, directory / "bare.parquet"]
            )
            import_cost = measure_mgat(directory / f"home{attempt}", "import", file)
            print_row(
                attempt + 1,
                polars_cost,
                import_cost,
                f"{import_cost.seconds / polars_cost.seconds:.2f}x",
            )
        print(f"\n{file.stat().st_size / 1e9:.2f} GB\n{import_cost.output}")
