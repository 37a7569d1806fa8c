"""`regatta flow`: the cost of a task, of starting up, and of a million of them."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import REGATTA, Row, Words, available, compare, figure, interleave, run, timed

TASKS = 10_000
# The peers take several times as long for each task.
PEER_TASKS = 2_000
CORES = len(os.sched_getaffinity(0))

TOUCH = """type file;
app (file o) make() { touch @o; }
file out[] <simple_mapper; prefix="out", padding=1>;
foreach i in [1:toInt(arg("n"))] { out[i] = make(); }
"""

CHAIN = """type file;
app (file o) first(int i) { touch arg("flag", "unused") @o; }
app (file o) second(file i) { cp @i @o; }
file a[] <simple_mapper; location="a">;
file b[] <simple_mapper; location="b">;
foreach i in [1:toInt(arg("n"))] { a[i] = first(i); b[i] = second(a[i]); }
"""

PARSL = """import sys, parsl
from parsl.executors import ThreadPoolExecutor
parsl.load(parsl.Config(executors=[ThreadPoolExecutor(max_threads=int(sys.argv[2]))]))
touch = parsl.bash_app(lambda i: f"touch out{i}")
for future in [touch(i) for i in range(int(sys.argv[1]))]:
    future.result()
parsl.dfk().cleanup()
"""

HYPERQUEUE = """import sys
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster() as cluster:
    cluster.start_worker(WorkerConfig(cores=int(sys.argv[2])))
    client, job = cluster.client(), Job()
    for i in range(int(sys.argv[1])):
        job.program(["touch", f"out{i}"], stdout=None, stderr=None)
    client.wait_for_jobs([client.submit(job)])
"""


def rate(scratch: Path, count: int, words: Words) -> Callable[[], float]:
    """Files made a second, start-up included, in a new directory each time."""

    def measure() -> float:
        directory = Path(tempfile.mkdtemp(dir=scratch))
        seconds = timed(words, directory)()
        if (made := len(list(directory.glob("out*")))) != count:
            raise RuntimeError(f"{words} made {made} files of {count}")
        return count / seconds

    return measure


def ours(scratch: Path, count: int) -> Callable[[], float]:
    (scratch / "touch.swift").write_text(TOUCH)
    return rate(scratch, count, [REGATTA, "flow", scratch / "touch.swift", f"-n={count}"])


def bench_touch(scratch: Path) -> Iterator[Row]:
    line = f"seq -f out%.0f {TASKS} | xargs -n 1 -P {CORES} touch"
    mine, xargs = interleave(3, ours(scratch, TASKS), rate(scratch, TASKS, ["sh", "-c", line]))
    yield compare(f"{TASKS:,} touch apps", mine, "xargs -P", xargs, unit="/s", at_least=0.7)


def bench_peers(scratch: Path) -> Iterator[Row]:
    for name, program in [("HyperQueue", HYPERQUEUE), ("Parsl", PARSL)]:
        words = [sys.executable, "-c", program, str(PEER_TASKS), str(CORES)]
        mine, peer = interleave(3, ours(scratch, PEER_TASKS), rate(scratch, PEER_TASKS, words))
        yield compare(f"{PEER_TASKS:,} touch apps", mine, name, peer, unit="/s")


def bench_start(scratch: Path) -> Iterator[Row]:
    (scratch / "touch.swift").write_text(TOUCH)
    script = timed([REGATTA, "flow", "touch.swift", "-n=1"], scratch)
    mine, alone = interleave(21, script, timed(["touch", "alone"], scratch))
    extra = sorted(a - b for a, b in zip(mine, alone, strict=True))
    added = f"+{figure(extra)}"
    peer = f"touch {figure(alone)}"
    yield Row("One-app script", figure(mine), peer, added, "<= +50 ms", extra[10] <= 0.05)


def first_app(scratch: Path) -> float:
    flag = scratch / "flag"
    words = [REGATTA, "flow", "chain.swift", "-n=1000000", f"-flag={flag}"]
    start = time.perf_counter()
    with subprocess.Popen(words, cwd=scratch, stderr=subprocess.DEVNULL) as flow:
        while not flag.exists():
            if flow.poll() is not None:
                raise RuntimeError("the flow ended before its first app")
            time.sleep(0.001)
        seconds = time.perf_counter() - start
        flow.terminate()
    flag.unlink()
    return seconds


def bench_million(scratch: Path) -> Iterator[Row]:
    (scratch / "chain.swift").write_text(CHAIN)
    waits = [first_app(scratch) for _ in range(3)]
    yield Row("First of 2,000,000 apps", figure(waits), target="<= 1 s", met=max(waits) <= 1)
    if not available("the dry run", "/usr/bin/time"):
        return

    def dry(count: int) -> Callable[[], float]:
        flow = [REGATTA, "flow", "-dryrun", "chain.swift", f"-n={count}"]
        return timed(["/usr/bin/time", "-f", "%M", "-o", f"peak{count}", *flow], scratch)

    large, small = interleave(3, dry(1_000_000), dry(100_000))
    yield compare("Dry run of 2,000,000 apps", large, "a tenth of it", small, at_most=12)
    peak = int((scratch / "peak1000000").read_text()) * 1024 / 1e6
    yield Row("Its peak memory", figure([peak], "MB"), target="< 500 MB", met=peak < 500)


def bench_why(scratch: Path) -> Iterator[Row]:
    """Asks about the oldest of 10,000 flows, each of which made another file."""
    script = 'type f; app (f o) make() { touch @o; } f o <arg("o")> = make();'
    (scratch / "one.swift").write_text(script)
    run([REGATTA, "flow", "one.swift", "-o=first"], scratch)
    line = f'seq -f-o=out%.0f 9999 | xargs -n 1 -P {2 * CORES} "$0" flow -ui none one.swift'
    run(["sh", "-c", line, REGATTA], scratch)
    (times,) = interleave(5, timed([REGATTA, "why", "first"], scratch))
    yield Row("why among 10,000 records", figure(times), target="<= 1 s", met=max(times) <= 1)
