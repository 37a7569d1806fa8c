"""Starting jobs, against mpirun, Hydra and PRRTE."""

from __future__ import annotations

import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from harness import REGATTA, ROOT, TOOLS, Row, available, compare, figure, interleave, run, timed

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]
TWO_HOSTS = ROOT / "tests/rigs/two-hosts"
# What glibc and libnuma read in every process, whatever its launcher tells it.
READ_BY_EVERY_PROCESS = re.compile(
    r"sys/devices/system/(cpu(/online|/possible)?|node(/node\d+/(meminfo|cpumap))?)/?"
)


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
        job = ["-n", "128", "true"]
        ours, hydra = interleave(31, timed([REGATTA, "run", *job]), timed(["mpirun.mpich", *job]))
        yield compare("Start 128 ranks of true", ours, "Hydra", hydra, at_most=0.8)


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


def bench_no_hints(scratch: Path) -> Iterator[Row]:
    if not available("launch.no_hints", "mpicc.openmpi", "mpirun.openmpi", "strace"):
        return
    program = str(hello(scratch))
    unhinted = [REGATTA, "run", "--no-hints", "-n"]

    def opens_under_sys(ranks: str) -> list[float]:
        trace = scratch / "opens"
        strace = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=open,openat"]
        run([*strace, "-o", trace, *unhinted, ranks, program])
        paths = re.findall(r'"/?(sys/[^"]*)"', trace.read_text(errors="replace"))
        return [sum(not READ_BY_EVERY_PROCESS.fullmatch(path) for path in paths)]

    eight, one = opens_under_sys("8"), opens_under_sys("1")
    yield compare("--no-hints: /sys, 8 ranks", eight, "1 rank", one, unit="opens", at_most=1.5)
    ours, mpirun = interleave(
        11, timed([*unhinted, "8", program]), timed([*MPIRUN, "-n", "8", program])
    )
    yield compare("--no-hints: hello, 8 ranks", ours, "mpirun", mpirun, at_most=0.75)


def bench_torch(scratch: Path) -> Iterator[Row]:
    python = TOOLS / "torch/bin/python"
    if not available("launch.torch", python, "ip", root=True):
        return
    name = f"rb{os.getpid()}"
    on_host = [[str(TWO_HOSTS), "exec", name, host] for host in "01"]
    script = str(ROOT / "tests/programs/allreduce.py")
    job = ["--rsh", str(TWO_HOSTS), "--hosts", "192.0.2.1,192.0.2.2", str(python), script]
    env = {"TWO_HOSTS_SHELL": name, "GLOO_SOCKET_IFNAME": "wire"}
    torchrun = [str(python), "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=192.0.2.1"]

    def under_torchrun() -> float:
        start = time.perf_counter()
        commands = [[*on_host[node], *torchrun, f"--node-rank={node}", script] for node in (0, 1)]
        with ThreadPoolExecutor() as threads:
            printed = "".join(threads.map(lambda words: run(words, env=env), commands))
        if printed != "size 2 sum 1\n":
            raise RuntimeError(f"torchrun printed {printed}")
        return time.perf_counter() - start

    run([TWO_HOSTS, "up", name])
    try:
        ours, theirs = interleave(
            3, timed([*on_host[0], REGATTA, "run", *job], env=env), under_torchrun
        )
    finally:
        run([TWO_HOSTS, "down", name])
    yield compare("PyTorch all-reduce on two hosts", ours, "torchrun", theirs, at_most=1)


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
