"""Predictions against published measurements of real clusters, which are not part of the project.

REGATTA_CLUSTERS names their folder; docs/benchmarks.md says what it holds.
"""

from __future__ import annotations

import csv
import itertools
import math
import os
import shlex
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import REGATTA, Row, run

from predict import predicted

SIZES = (8, 128, 2048, 32768, 524288)
MOST_RANKS = 512
# The assumed keys that matter most, each with a third of its usual value and three times it.
CANDIDATES = {
    "mpi.block_time": ("5ns", "15ns", "45ns"),
    "memory.copy": ("1.7GB/s", "5GB/s", "15GB/s"),
    "network.message_rate": ("4e6", "12e6", "36e6"),
    "network.congestion": ("0", "0.4", "0.7"),
}


@dataclass(frozen=True)
class Case:
    benchmark: str
    nodes: int
    ranks: int
    size: int
    seconds: float

    def trace(self, scratch: Path) -> Path:
        """Writes one call of the collective in SimGrid's format."""
        lines = (f"{rank} {self.benchmark} {self.size} 0\n" for rank in range(self.ranks))
        (scratch / "trace").write_text("".join(lines))
        return scratch / "trace"


def published(what: str) -> Path | None:
    folder = os.environ.get("REGATTA_CLUSTERS")
    if folder is None:
        print(f"skipped {what}: needs REGATTA_CLUSTERS", file=sys.stderr)
    return None if folder is None else Path(folder)


def clusters(what: str) -> list[Path]:
    folder = published(what)
    return sorted(file.parent for file in folder.glob("*/measured.csv")) if folder else []


def rows_of(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text().splitlines()))


def all_cases(cluster: Path) -> list[Case]:
    return [
        Case(r["benchmark"], int(r["nodes"]), int(r["ranks"]), int(r["bytes"]), float(r["seconds"]))
        for r in rows_of(cluster / "measured.csv")
    ]


def scored_cases(cluster: Path) -> list[Case]:
    return [case for case in all_cases(cluster) if case.ranks <= MOST_RANKS and case.size in SIZES]


def calibrate(cluster: Path, scratch: Path, *more: Path) -> Path:
    files = [*sorted((cluster / "calibration").iterdir()), *more]
    flags = shlex.split((cluster / "flags.txt").read_text())
    run([REGATTA, "calibrate", "--from", *files, "-o", scratch / "machine.toml", *flags])
    return scratch / "machine.toml"


def median_error(ratios: Sequence[float]) -> float:
    return statistics.median(abs(ratio - 1) for ratio in ratios)


def within_twice(ratios: Sequence[float]) -> float:
    return statistics.fmean(0.5 <= ratio <= 2 for ratio in ratios)


def summary(ratios: Sequence[float]) -> str:
    return f"{median_error(ratios):.0%} of {len(ratios)}; {within_twice(ratios):.0%} within 2x"


def score(
    title: str, chosen: dict[Path, list[Case]], scratch: Path, *, tuned: bool, target: float | None
) -> Iterator[Row]:
    everything, held = list[float](), list[bool]()
    for cluster, cases in chosen.items():
        if not cases:
            continue
        header, *rows = (cluster / "measured.csv").read_text().splitlines()
        small = [row for row in rows if int(row.split(",")[1]) <= 2]
        (scratch / "small.csv").write_text("\n".join([header, *small]) + "\n")
        machine = calibrate(cluster, scratch, *([scratch / "small.csv"] if tuned else []))
        ratios = []
        for case in cases:
            answer = predicted(case.trace(scratch), "--machine", machine)
            ratios.append(answer["predicted_s"] / case.seconds)
            held.append(answer["low_s"] <= case.seconds <= answer["high_s"])
        everything += ratios
        yield Row(f"{title}: {cluster.name}", summary(ratios))
    if everything:
        shown = f"{summary(everything)}; {statistics.fmean(held):.0%} in range"
        if target is None:
            yield Row(f"{title}: all", shown)
        else:
            met = median_error(everything) <= target and within_twice(everything) >= 0.75
            yield Row(f"{title}: all", shown, target=f"<= {target:.0%}; >= 75%", met=met)


def bench_calibrated(scratch: Path) -> Iterator[Row]:
    chosen = {cluster: scored_cases(cluster) for cluster in clusters("clusters.calibrated")}
    return score("From point-to-point times", chosen, scratch, tuned=False, target=0.3)


def bench_tuned(scratch: Path) -> Iterator[Row]:
    chosen = {
        cluster: [case for case in scored_cases(cluster) if case.nodes > 2]
        for cluster in clusters("clusters.tuned")
    }
    return score("Tuned on two nodes", chosen, scratch, tuned=True, target=0.2)


def bench_large(scratch: Path) -> Iterator[Row]:
    """Every job beyond those that are scored. One that has no answer is an error."""
    chosen = {
        cluster: [c for c in all_cases(cluster) if c.ranks > MOST_RANKS and c.size in (8, 32768)]
        for cluster in clusters("clusters.large")
    }
    return score("Beyond 512 ranks", chosen, scratch, tuned=False, target=None)


def bench_held_out(scratch: Path) -> Iterator[Row]:
    """For each cluster, the error with the assumed values that suit the other clusters best."""
    sweep = [f"{key}={','.join(values)}" for key, values in CANDIDATES.items()]
    combinations = list(itertools.product(*CANDIDATES.values()))
    ratios: dict[str, list[list[float]]] = {}
    for cluster in clusters("clusters.held_out"):
        machine = calibrate(cluster, scratch)
        ratios[cluster.name] = []
        for case in scored_cases(cluster):
            points = predicted(case.trace(scratch), "--machine", machine, "--sweep", *sweep)[
                "sweep"
            ]
            ratios[cluster.name].append([point["predicted_s"] / case.seconds for point in points])
    everything = []
    for name, own in ratios.items():
        others = [case for other, cases in ratios.items() if other != name for case in cases]
        misfits = [
            sum(abs(math.log(ratio)) for ratio in point) for point in zip(*others, strict=True)
        ]
        best = misfits.index(min(misfits))
        everything += [case[best] for case in own]
        chosen = ", ".join(combinations[best])
        yield Row(f"Held out: {name}", summary([case[best] for case in own]), f"with {chosen}")
    if everything:
        yield Row(
            "Held out: all", summary(everything), "", "", "<= 30%", median_error(everything) <= 0.3
        )


def bench_storage(scratch: Path) -> Iterator[Row]:
    """Writes to Cirrus's Lustre. Only those of one node are measured; its 14 servers are known."""
    folder = published("clusters.storage")
    if folder is None:
        return
    header, *rows = (folder / "storage.csv").read_text().splitlines()
    one_node = [row for row in rows if row.split(",")[1] == "1"]
    (scratch / "writes.csv").write_text("\n".join([header, *one_node]) + "\n")
    machine = calibrate(folder / "cirrus", scratch, scratch / "writes.csv")
    ratios = []
    for row in rows_of(folder / "storage.csv"):
        ranks = int(row["ranks"])
        (scratch / "write").mkdir(exist_ok=True)
        (scratch / "write/rank-0.trace").write_bytes(one_write(int(row["bytes"]) // ranks))
        servers = 14 if row["striping"] == "striped" else 1
        settings = [f"--set=job.copies={ranks}", f"--set=storage.servers={servers}"]
        answer = predicted(scratch / "write", "--machine", machine, *settings)
        ratios.append(answer["predicted_s"] / float(row["seconds"]))
    shown = f"{summary(ratios)}; {min(ratios):.2f} to {max(ratios):.2f} times"
    yield Row("Writes on Cirrus", shown, target="all within 2x", met=within_twice(ratios) == 1)


def one_write(size: int) -> bytes:
    """A recorded trace of one rank that writes so many bytes, as docs/traces.md describes it."""
    number = bytearray()
    while size >= 0x80:
        number.append(size & 0x7F | 0x80)
        size >>= 7
    header, write, end = b"RGTRACE\n\x01\x00\x01\x00", b"\x0c\x04", b"\x11"
    return header + write + bytes(number) + bytes([size]) + end


def bench_strong_scaling(_scratch: Path) -> Iterator[Row]:
    """From the two smallest sizes of each published series to its larger ones."""
    folder = published("clusters.strong_scaling")
    if folder is None:
        return
    rows = [row for file in sorted(folder.glob("scaling/*.csv")) for row in rows_of(file)]
    errors = []
    for system, series in itertools.groupby(rows, key=lambda row: row["system"]):
        first, second, *larger = sorted((int(r["ranks"]), float(r["seconds"])) for r in series)
        measured = [f"--measured={ranks}={seconds}" for ranks, seconds in (first, second)]
        shared = (first[1] - second[1]) / (1 / first[0] - 1 / second[0])
        for ranks, real in larger:
            (ours,) = predicted(*measured, f"--ranks={ranks}")["scaling"]
            amdahl = second[1] + shared * (1 / ranks - 1 / second[0])
            errors.append(abs(ours["predicted_s"] / real - 1))
            shown = "{predicted_s:.1f} s ({low_s:.1f} to {high_s:.1f})".format(**ours)
            ratio = f"{ours['predicted_s'] / real - 1:+.1%}; Amdahl {amdahl / real - 1:+.1%}"
            held = ours["low_s"] <= real <= ours["high_s"]
            yield Row(
                f"{system}, {ranks:,} ranks", shown, f"real {real} s", ratio, "in range", held
            )
    median, worst = statistics.median(errors), max(errors)
    shown, met = f"{median:.1%}; worst {worst:.1%}", median <= 0.1 and worst <= 0.35
    yield Row("Median error of strong scaling", shown, target="<= 10%; <= 35%", met=met)
