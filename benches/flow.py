"""`regatta flow`: the cost of a task, of starting up, and of a million of them."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from harness import (
    REGATTA,
    ROOT,
    Row,
    Words,
    available,
    compare,
    figure,
    interleave,
    page_rows,
    run,
    timed,
)

TASKS = 10_000
# The peers take several times as long for each task.
PEER_TASKS = 2_000
RESUMED_TASKS = 100_000
JOBS = 12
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

TABLE = """type row { string id; string tissue; int lane; float dose; string reads; }
row rows[] = readData("sheet.csv");
assert(length(rows) == 1000000 && rows[999999].lane == 7);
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


# Each task sleeps for 0.1 s on 1, 2 or 4 cores of a node that claims to have 8.
MIXED_TASKS = 240
MIXED = """type file;
app (file o) work(int cores) { profile "cores" = cores; sh "-c" "sleep 0.1; touch $0" @o; }
int sizes[] = [1, 2, 4];
file out[] <simple_mapper; prefix="out", padding=1>;
foreach i in [1:toInt(arg("n"))] { out[i] = work(sizes[i %% 3]); }
"""

MIXED_HYPERQUEUE = HYPERQUEUE.replace(
    '["touch", f"out{i}"],',
    '["sh", "-c", f"sleep 0.1; touch out{i}"], resources=ResourceRequest(cpus=2 ** (i % 3)),',
).replace("import sys", "import sys\nfrom hyperqueue.ffi.protocol import ResourceRequest")

MILLION = """
CREATE TEMP TABLE first AS SELECT * FROM flow_attempt;
DELETE FROM flow_attempt;
WITH RECURSIVE
    rounds(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM rounds WHERE n < 999),
    shifts(n, by) AS (SELECT n, n * (SELECT max(ended) FROM first) FROM rounds)
INSERT INTO flow_attempt SELECT n * 1000 + task, app, site, host, 'slot ' || abs(random() % 2000),
    iif(task % 50, 'done', 'failed'), submitted + by, queued, started + by, ended + by, run_s,
    cpu_s, walltime_s, read_bytes, write_bytes, in_bytes, in_s, out_bytes, out_s,
    iif(task % 50, '', hex(randomblob(200))), peak_memory_bytes, cores, memory_bytes, gpus
FROM shifts, first;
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
    yield compare(f"{TASKS:,} touch apps", mine, "xargs -P", xargs, unit="/s", at_least=0.8)


def bench_peers(scratch: Path) -> Iterator[Row]:
    peers = {"HyperQueue": HYPERQUEUE, "Parsl": PARSL}
    commands = [[sys.executable, "-c", it, str(PEER_TASKS), str(CORES)] for it in peers.values()]
    contenders = [rate(scratch, PEER_TASKS, words) for words in commands]
    mine, *theirs = interleave(2, ours(scratch, PEER_TASKS), *contenders)
    for name, peer in zip(peers, theirs, strict=True):
        yield compare(f"{PEER_TASKS:,} touch apps", mine, name, peer, unit="/s")


def bench_mixed(scratch: Path) -> Iterator[Row]:
    (scratch / "mixed.swift").write_text(MIXED)
    (scratch / "mixed.conf").write_text("site.local.cores: 8")
    script: Words = ["-config", scratch / "mixed.conf", scratch / "mixed.swift"]
    mine, peer = interleave(
        2,
        rate(scratch, MIXED_TASKS, [REGATTA, "flow", *script, f"-n={MIXED_TASKS}"]),
        rate(scratch, MIXED_TASKS, [sys.executable, "-c", MIXED_HYPERQUEUE, str(MIXED_TASKS), "8"]),
    )
    yield compare("Tasks of 1, 2 and 4 cores", mine, "HyperQueue", peer, unit="/s", at_least=1)


def bench_conda(scratch: Path) -> Iterator[Row]:
    """The environment is empty, since its size does not matter once it has been activated."""
    (scratch / "env/conda-meta").mkdir(parents=True)
    (scratch / "conda.conf").write_text(f'app.ALL.conda: "{scratch / "env"}"')
    plain = ours(scratch, PEER_TASKS)
    script: Words = ["-config", scratch / "conda.conf", scratch / "touch.swift"]
    within = rate(scratch, PEER_TASKS, [REGATTA, "flow", *script, f"-n={PEER_TASKS}"])
    plain_rates, conda_rates = interleave(2, plain, within)
    added = 1000 * CORES * (1 / max(conda_rates) - 1 / max(plain_rates))
    yield Row("What conda adds to a task", f"{added:.1f} ms", target="< 5 ms", met=added < 5)


def bench_resume(scratch: Path) -> Iterator[Row]:
    """A graph that is wholly done: make compares times, and regatta what each task is."""
    (scratch / "chain.swift").write_text(CHAIN)
    pairs = RESUMED_TASKS // 2
    run([REGATTA, "flow", "chain.swift", f"-n={pairs}"], scratch)
    rules = [f"all: b/{n:04}\nb/{n:04}: a/{n:04}\n\tcp $< $@\n" for n in range(1, pairs + 1)]
    (scratch / "Makefile").write_text("".join(rules) + "a/%:\n\ttouch $@\n")
    resume = timed([REGATTA, "flow", "-resume", "last"], scratch)
    mine, make = interleave(3, resume, timed(["make", "--no-builtin-rules", "--question"], scratch))
    skipped = json.loads(run([REGATTA, "report", "--json"]))["tasks"]["skipped"]
    if skipped != RESUMED_TASKS:
        raise RuntimeError(f"the resume skipped {skipped} tasks of {RESUMED_TASKS}")
    name = f"Resuming {RESUMED_TASKS:,} finished tasks"
    yield Row(name, figure(mine), f"make {figure(make)}", target="< 5 s", met=sorted(mine)[1] < 5)


def bench_table(scratch: Path) -> Iterator[Row]:
    if not available("the table's memory", "/usr/bin/time"):
        return
    sheet = scratch / "sheet.csv"
    rows = (f"s{n:07},liver,{n % 8},0.25,reads/s{n:07}.fq\n" for n in range(1_000_000))
    sheet.write_text("id,tissue,lane,dose,reads\n" + "".join(rows))
    words: Words = ["/usr/bin/time", "-f", "%M", "-o", "peak", REGATTA, "flow", "-e", TABLE]
    (times,) = interleave(3, timed(words, scratch))
    yield Row("readData of 1,000,000 rows", figure(times), target="< 3 s", met=sorted(times)[1] < 3)
    factor = int((scratch / "peak").read_text()) * 1024 / sheet.stat().st_size
    yield Row("Its peak memory", f"{factor:.1f} x the file", target="<= 8 x", met=factor <= 8)


def refusal(words: Words, scratch: Path) -> Callable[[], float]:
    """The time in which a flow names the limit that it has passed, with 2 GB of address space."""
    capped: Words = ["sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh", REGATTA, "flow", *words]

    def measure() -> float:
        start = time.perf_counter()
        done = subprocess.run(capped, cwd=scratch, capture_output=True, text=True, check=False)
        names_limit = "the limit" in done.stderr or "at most" in done.stderr
        if done.returncode not in (1, 2) or not names_limit:
            raise RuntimeError(f"{words} exited with {done.returncode}:\n{done.stderr[-2000:]}")
        return time.perf_counter() - start

    return measure


def bench_limits(scratch: Path) -> Iterator[Row]:
    (scratch / "sheet.csv").write_text("id,tissue,lane,dose,reads\n" + "s,t,1,1,r\n" * 10_000_001)
    for depth in range(15):
        (scratch / f"{depth}.conf").write_text(f'include "{depth + 1}.conf"\n' * 4)
    (scratch / "15.conf").write_text("executionRetries: 1\n")
    cases: dict[str, Words] = {
        "a table of over 10,000,000 lines": ["-e", TABLE],
        "includes that multiply": ["-config", "0.conf", "-listconfig"],
    }
    for name, words in cases.items():
        (times,) = interleave(3, refusal(words, scratch))
        yield Row(f"Refusing {name}", figure(times), target="< 1 s", met=sorted(times)[1] < 1)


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

    large, small = interleave(2, dry(1_000_000), dry(100_000))
    yield compare("Dry run of 2,000,000 apps", large, "a tenth of it", small, at_most=12)
    peak = int((scratch / "peak1000000").read_text()) * 1024 / 1e6
    yield Row("Its peak memory", figure([peak], "MB"), target="< 500 MB", met=peak < 500)


def bench_why(scratch: Path) -> Iterator[Row]:
    """Asks about the oldest of 10,000 flows. The others are copies of a second one."""
    script = 'type f; app (f o) make() { touch @o; } f o <arg("o")> = make();'
    for name in ["first", "other"]:
        run([REGATTA, "flow", "-e", script, f"-o={name}"], scratch)
    other = latest_run()
    for number in range(9_998):
        copy = other.with_name(f"{other.name[:-8]}z{number:07}")
        shutil.copytree(other, copy, copy_function=os.link)
    (times,) = interleave(5, timed([REGATTA, "why", "first"], scratch))
    yield Row("why among 10,000 records", figure(times), target="<= 1 s", met=max(times) <= 1)


def latest_run() -> Path:
    name: str = json.loads(run([REGATTA, "report", "--json"]))["run"]
    return Path(os.environ["REGATTA_HOME"], "runs", name)


def bench_page(scratch: Path) -> Iterator[Row]:
    """The attempts of 1,000 tasks, repeated 1,000 times over 2,000 workers, one in 50 failing."""
    if not available("the page of a million tasks", "chromium"):
        return
    (scratch / "touch.swift").write_text(TOUCH)
    run([REGATTA, "flow", "touch.swift", "-n=1000"], scratch)
    with closing(sqlite3.connect(latest_run() / "record.sqlite")) as record:
        record.executescript(MILLION)
    page = scratch / "page.html"
    writing = timed([REGATTA, "report", "-o", page])()
    yield Row("Writing the page of 1,000,000 tasks", figure([writing]))
    yield from page_rows("page of 1,000,000 tasks", page)


def bench_slurm(scratch: Path) -> Iterator[Row]:
    """PyPI's HyperQueue has no separate workers, so its server and worker run inside one job."""
    if not available("Slurm", "sbatch", "slurmctld", root=True):
        return
    rig, cluster = ROOT / "tests/rigs/slurm-local", scratch / "slurm"
    run([rig, "up", cluster, "1"], env={"SLURM_LOCAL_CPUS": str(CORES)})
    (scratch / "touch.swift").write_text(TOUCH)
    (scratch / "jobs.conf").write_text("sites: [jobs], site.jobs.execution.type: slurm")
    slurm: Words = ["env", f"SLURM_CONF={cluster}/slurm.conf"]

    def flow(count: int, *flags: str | Path) -> Callable[[], float]:
        words: Words = [REGATTA, "flow", *flags, scratch / "touch.swift", f"-n={count}"]
        return rate(scratch, count, [*slurm, *words])

    worker = [sys.executable, "-c", HYPERQUEUE, str(PEER_TASKS), str(CORES)]
    try:
        pilots, jobs, hyperqueue = interleave(
            2,
            flow(PEER_TASKS, "-sites", "slurm"),
            flow(JOBS, "-config", scratch / "jobs.conf"),
            rate(scratch, PEER_TASKS, [*slurm, "srun", "-c", str(CORES), *worker]),
        )
    finally:
        run([rig, "down", cluster])
    name = f"{PEER_TASKS:,} touch apps in Slurm pilots"
    yield compare(name, pilots, "a job for each", jobs, unit="/s", at_least=20)
    yield compare(name, pilots, "HyperQueue", hyperqueue, unit="/s", at_least=1)
