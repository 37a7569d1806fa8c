"""Runs the benchmarks and prints one table: `run.py [PART[.NAME] ...]`.

Each other file here is a part. Its functions `bench_NAME(scratch: Path) -> Iterator[Row]` run in a
fresh folder with a fresh REGATTA_HOME.
"""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
import traceback
from pathlib import Path

from harness import Row

VERDICTS = {None: "", True: "met", False: "MISSED"}


def print_table(rows: list[Row]) -> None:
    lines = [["Benchmark", "regatta", "Peer", "Ratio (range)", "Target", ""]]
    lines += [[r.name, r.ours, r.peer, r.ratio, r.target, VERDICTS[r.met]] for r in rows]
    widths = [max(len(cell) for cell in column) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        print("| " + " | ".join(cells) + " |")


def main(wanted: list[str]) -> int:
    rows: list[Row] = []
    status = 0
    for path in sorted(Path(__file__).parent.glob("*.py")):
        part = path.stem
        if part == "run" or (wanted and part not in {name.split(".")[0] for name in wanted}):
            continue
        for name, bench in vars(importlib.import_module(part)).items():
            full = f"{part}.{name.removeprefix('bench_')}"
            if not name.startswith("bench_") or (wanted and not {part, full} & set(wanted)):
                continue
            print(f"measuring {full}", file=sys.stderr)
            with tempfile.TemporaryDirectory(prefix="rb") as scratch:
                os.environ["REGATTA_HOME"] = f"{scratch}/regatta-home"
                try:
                    rows.extend(bench(Path(scratch)))
                except RuntimeError:
                    traceback.print_exc()
                    status = 1
    print_table(rows)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
