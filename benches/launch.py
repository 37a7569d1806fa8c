"""Starting jobs, against mpirun, Hydra and PRRTE."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from harness import REGATTA, ROOT, TOOLS, Row, available, compare, figure, interleave, run, timed

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]
TWO_HOSTS = ROOT / "tests/rigs/two-hosts"


def hello(scratch: Path) -> Path:
    run(["mpicc.openmpi", ROOT / "tests/programs/world.c", "-o", scratch / "hello"])
    return scratch / "hello"


def our_hints() -> dict[str, str]:
    """The variables by which regatta spares Open MPI's ranks their probing."""

    def variables(*flags: str) -> dict[str, str]:
        pairs = run([REGATTA, "run", "-n", "1", *flags, "env", "-0"]).split("\0")
        return dict(pair.split("=", 1) for pair in pairs if "=" in pair)

    plain = variables("--no-hints")
    return {name: value for name, value in variables().items() if name not in plain}


def bench_true(scratch: Path) -> Iterator[Row]:
    if available("launch.true", "mpirun.mpich"):
        job = ["-n", "4", "true"]
        ours, hydra = interleave(101, timed([REGATTA, "run", *job]), timed(["mpirun.mpich", *job]))
        yield compare("Start 4 ranks of true", ours, "Hydra", hydra, at_most=1)


def bench_hello(scratch: Path) -> Iterator[Row]:
    if not available("launch.hello", "mpicc.openmpi", "mpirun.openmpi"):
        return
    job = ["-n", "4", str(hello(scratch))]
    ours, plain, hinted = interleave(
        15,
        timed([REGATTA, "run", *job]),
        timed([*MPIRUN, *job]),
        timed([*MPIRUN, *job], env=our_hints()),
    )
    yield compare("Open MPI 4.1 hello, 4 ranks", ours, "mpirun", plain, at_most=0.35)
    yield compare("The same, mpirun given our hints", ours, "mpirun", hinted)


def bench_hosts(scratch: Path) -> Iterator[Row]:
    if not available("launch.hosts", "mpicc.openmpi", "mpirun.openmpi", "ip", root=True):
        return
    name = f"rb{os.getpid()}"
    first = [str(TWO_HOSTS), "exec", name, "0"]
    job = ["--mca", "plm_rsh_agent", str(TWO_HOSTS), "--bind-to", "none"]
    job += ["--host", "192.0.2.1,192.0.2.2", "-n", "2", str(hello(scratch))]
    env = {"TWO_HOSTS_SHELL": name}
    run([TWO_HOSTS, "up", name])
    try:
        ours, mpirun = interleave(
            11,
            timed([*first, REGATTA, "run", *job], env=env),
            # The hosts share their files, and mpirun's shared topology file would clash.
            timed([*first, *MPIRUN, "--mca", "rtc", "^hwloc", *job], env=env),
        )
    finally:
        run([TWO_HOSTS, "down", name])
    yield compare("Open MPI 4.1 hello on two hosts", ours, "mpirun", mpirun, at_most=0.5)


def unless_hung(words: list[str]) -> Callable[[], float]:
    """Times a command that now and then hangs, as prun does, leaving those attempts out."""

    def measure() -> float:
        for _ in range(5):
            start = time.perf_counter()
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    words, stdin=subprocess.DEVNULL, capture_output=True, timeout=2, check=True
                )
                return time.perf_counter() - start
        raise RuntimeError(f"{words} hangs")

    return measure


def bench_pool(scratch: Path) -> Iterator[Row]:
    prrte = TOOLS / "openmpi5/bin"
    if not available("launch.pool", prrte / "prte"):
        return
    uri, job = scratch / "dvm", ["-n", "2", "true"]
    dvm = [str(prrte / "prte"), "--allow-run-as-root", "--report-uri", str(uri)]
    prun = [str(prrte / "prun"), "--allow-run-as-root", "--dvm-uri", f"file:{uri}"]
    prun += ["--map-by", ":oversubscribe"]
    with subprocess.Popen(
        dvm, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as daemon:
        try:
            if not daemon.stdout or b"ready" not in daemon.stdout.readline():
                raise RuntimeError("prte did not start")
            run([REGATTA, "pool", "start", "bench"])
            times = interleave(
                61, timed([REGATTA, "run", "--pool", "bench", *job]), unless_hung([*prun, *job])
            )
        finally:
            daemon.terminate()
            run([REGATTA, "pool", "stop", "bench"])
    ours, theirs = ([1 / seconds for seconds in samples] for samples in times)
    yield compare("Short jobs in a pool", ours, "prun", theirs, unit="jobs/s", at_least=5)


def bench_runs(scratch: Path) -> Iterator[Row]:
    run([REGATTA, "run", "-n", "1", "true"])
    (first,) = Path(os.environ["REGATTA_HOME"], "runs").iterdir()
    for number in range(1, 10_000):
        shutil.copytree(
            first, first.with_name(f"20260101-000000-{number:08}"), copy_function=os.link
        )
    (times,) = interleave(5, timed([REGATTA, "runs"]))
    met = statistics.median(times) < 1
    yield Row("runs, with 10,000 records", figure(times), target="< 1 s", met=met)
