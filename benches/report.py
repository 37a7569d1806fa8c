"""What `run --report` and `--trace` cost a user without privilege."""

from __future__ import annotations

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness import REGATTA, ROOT, Row, Words, available, compare, figure, interleave, run, timed

MELT = ["lmp", "-in", "/usr/share/lammps/examples/melt/in.melt", "-log", "none"]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def launcher(scratch: Path) -> list[str | Path]:
    """The words of `regatta run` for a user who has neither privilege nor a `regatta watch`."""
    scratch.chmod(0o777)
    copy = shutil.copy(REGATTA, scratch / "regatta")
    environment = ["env", f"HOME={scratch}", f"REGATTA_WATCH_SOCKET={scratch}/none"]
    return [*(NOBODY if os.geteuid() == 0 else []), *environment, copy, "run"]


def printed(words: Words, scratch: Path) -> Callable[[], float]:
    """A measurement that a program makes and prints itself."""
    return lambda: float(run(words, scratch))


def added(name: str, ours: Sequence[float], plain: Sequence[float], unit: str, most: float) -> Row:
    """A row with the median and range of what the report added, round by round."""
    extra = [a - b for a, b in zip(ours, plain, strict=True)]
    spread = f"{figure([min(extra)], unit)} to {figure([max(extra)], unit)}"
    target, met = f"<= {figure([most], unit)}", statistics.median(extra) <= most
    return Row(name, figure(extra, unit), f"unobserved {figure(plain, unit)}", spread, target, met)


def bench_read(scratch: Path) -> Iterator[Row]:
    start = launcher(scratch)
    source = ROOT / "benches/programs/read_loop.c"
    run(["cc", "-O2", "-o", "read_loop", source, "-ldl"], scratch)
    (scratch / "file").write_bytes(bytes(4096))
    words = [*start, "--report", "-n", "1", "./read_loop", "file"]
    rounds = [run(words, scratch).split() for _ in range(11)]
    ours, plain = ([float(both[way]) for both in rounds] for way in (0, 1))
    yield added("--report, added to a cached 4 KiB read", ours, plain, "ns", 100)


def bench_call(scratch: Path) -> Iterator[Row]:
    if not available("report.call", "mpicc.openmpi"):
        return
    start = launcher(scratch)
    run(["mpicc.openmpi", "-O2", "-o", "mpi_loop", ROOT / "benches/programs/mpi_loop.c"], scratch)
    job = ["-n", "1", "./mpi_loop", "1000000"]
    ours, plain = interleave(
        11, printed([*start, "--report", *job], scratch), printed([*start, *job], scratch)
    )
    yield added("--report, added to an MPI call", ours, plain, "ns", 50)


def bench_lammps(scratch: Path) -> Iterator[Row]:
    if not available("report.lammps", "lmp"):
        return
    start = launcher(scratch)

    def loop(flags: Words) -> Callable[[], float]:
        words = [*start, *flags, "-n", "2", *MELT]
        return lambda: float(run(words, scratch).split("Loop time of ")[1].split()[0])

    ours, plain = interleave(60, loop(["--report"]), loop([]))
    yield compare("--report, LAMMPS melt: its loop", ours, "unobserved", plain, at_most=1.01)


def bench_short(scratch: Path) -> Iterator[Row]:
    if not available("report.short", "mpicc.openmpi"):
        return
    start = launcher(scratch)
    run(["mpicc.openmpi", "-o", "world", ROOT / "tests/programs/world.c"], scratch)
    for name, program in [("true", "true"), ("an MPI hello", "./world")]:
        job = ["-n", "2", program]
        ours, plain = interleave(
            31, timed([*start, "--report", *job], scratch), timed([*start, *job], scratch)
        )
        yield added(f"--report, added to 2 ranks of {name}", ours, plain, "s", 0.02)


def bench_trace(scratch: Path) -> Iterator[Row]:
    if not available("report.trace", "mpicc.openmpi", "/usr/bin/time"):
        return
    start = launcher(scratch)
    run(["mpicc.openmpi", "-O2", "-o", "mpi_loop", ROOT / "benches/programs/mpi_loop.c"], scratch)
    measured = ["/usr/bin/time", "-f", "%M", "-o", "peak", *start]
    began = time.perf_counter()
    run([*measured, "--trace", "-n", "1", "./mpi_loop", "100000000"], scratch)
    took = f"{time.perf_counter() - began:.0f} s in all"
    peak = int((scratch / "peak").read_text()) * 1024 / 1e6
    name = "--trace of 100 million calls, the largest process"
    yield Row(name, f"{peak:.0f} MB", "", took, "< 200 MB", peak < 200)
