"""A bar chart per study."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def draw_plots(rows: list[dict[str, Any]], output_directory: Path) -> None:
    """Each study is drawn beside the default MGAT, with 95% intervals."""
    rows = [row for row in rows if "hr@50" in row]
    for study in dict.fromkeys(row["study"] for row in rows):
        study_rows = [row for row in rows if row["study"] == study or row["model"] == "mgat"]
        figure = Figure((9, 1 + 0.35 * len(study_rows)), layout="constrained")
        colours = ["#2563eb" if row["model"] == "mgat" else "#b4bcc9" for row in study_rows]
        names = [row["model"].replace("$", r"\$") for row in study_rows]
        for axes, metric in zip(
            figure.subplots(1, 2, sharey=True), ("hr@50", "ndcg@50"), strict=True
        ):
            errors = [
                [abs(row[f"{metric}_{end}"] - row[metric]) for row in study_rows]
                for end in ("low", "high")
            ]
            bars = axes.barh(names, [row[metric] for row in study_rows], xerr=errors, color=colours)
            axes.bar_label(bars, fmt="%.3f", padding=3)
            axes.set_title(metric.upper())
            axes.margins(x=0.15)
            axes.spines[["top", "right"]].set_visible(False)
        axes.invert_yaxis()
        figure.savefig(output_directory / f"{study}.png", dpi=100)
