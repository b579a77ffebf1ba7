"""Every speed figure that needs no outside data, on synthetic logs.

python -m benchmarks DIRECTORY [SECTION...]

Homes are written to DIRECTORY, and must not exist yet for the requested sections. Serving,
exporting and cluster use the home that `large` creates. Needs wrk and Redis.
"""

import sys
from pathlib import Path

from benchmarks import catalogue, cluster, commands, exporting, importing, serving

SECTIONS = {
    "small": lambda directory: commands.main(directory / "small", 100_000),
    "large": lambda directory: commands.main(directory / "large", 4_200_000),
    "serving": lambda directory: serving.main(directory / "large"),
    "exporting": lambda directory: exporting.main(directory / "large"),
    "cluster": lambda directory: cluster.main(directory / "large"),
    "importing": lambda _: importing.main(),
    "catalogue": lambda directory: catalogue.main(directory / "catalogue"),
    "month": lambda directory: commands.main(directory / "month", 42_000_000),
}

if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(SECTIONS):
    sys.exit(f"{__doc__}\nSections: {', '.join(SECTIONS)}.")
for name in sys.argv[2:] or SECTIONS:
    print(f"\n## {name}", flush=True)
    SECTIONS[name](Path(sys.argv[1]).resolve())
