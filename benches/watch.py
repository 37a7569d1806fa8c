"""What counting I/O costs: `run --report`, and `watch` beside a minimal probe and tracers."""

from __future__ import annotations

import json
import os
import platform
import sqlite3
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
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

MIB = 1 << 20
PROGRAMS = ROOT / "benches/programs"
Probe = Callable[[], AbstractContextManager[object]]


@contextmanager
def cgroup() -> Iterator[Path]:
    """A cgroup of our own, with a child named `job`."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    top = next(Path(fields[1]) for fields in mounts if fields[2] == "cgroup2")
    root = top / f"regatta-bench-{os.getpid()}"
    (root / "job").mkdir(parents=True)
    try:
        yield root
    finally:
        for child in filter(Path.is_dir, root.iterdir()):
            child.rmdir()
        root.rmdir()


@contextmanager
def running(words: Words, ready: str) -> Iterator[tuple[int, str]]:
    """Keeps a probe running. Gives its pid, and the line of its output that held `ready`."""
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            line = next((line for line in process.stdout or [] if ready in line), None)
            if line is None:
                raise RuntimeError(f"{words} did not start")
            yield process.pid, line
        finally:
            process.terminate()
            process.communicate()


def watch(scratch: Path, root: Path, *flags: str) -> AbstractContextManager[tuple[int, str]]:
    socket = f"REGATTA_WATCH_SOCKET={scratch}/watch.sock"
    where = ["--listen", "127.0.0.1:0", "--cgroup", str(root), "--hooks", "syscalls"]
    return running(["env", socket, REGATTA, "watch", *where, *flags], "serving")


def minimal(scratch: Path, root: Path, timing: bool) -> Probe:
    loader, probe = scratch / "attach", scratch / f"minimal-{timing}.o"
    run(["cc", "-o", loader, PROGRAMS / "attach.c", "-lbpf"])
    pread = {"x86_64": 17, "aarch64": 67}[platform.machine()]
    names = [f"ARCH_{platform.machine()}", f"CGROUP={(root / 'job').stat().st_ino}"]
    defines = [f"-D{name}" for name in [*names, f"PREAD={pread}", *["TIMED"] * timing]]
    folders = ["-I/usr/include/bpf", f"-I{ROOT}/crates/probe/bpf"]
    source = PROGRAMS / "minimal.bpf.c"
    run(["clang", "-target", "bpfel", "-O2", "-g", *defines, *folders, "-c", source, "-o", probe])
    return lambda: running([loader, probe], "attached")


def bpftrace(root: Path) -> AbstractContextManager[object]:
    job = (root / "job").stat().st_ino
    script = (
        f"tracepoint:syscalls:sys_exit_pread64 /cgroup == {job}/ {{ @ = sum(args->ret); }} "
        'interval:ms:50 { printf("attached\\n"); }'
    )
    # It needs tracefs, which gets mounted for it alone.
    mount = "mount -t tmpfs none /sys/kernel/debug && mkdir /sys/kernel/debug/tracing"
    mount += " && mount -t tracefs none /sys/kernel/debug/tracing"
    return running(
        ["unshare", "-m", "sh", "-c", f'{mount} && exec bpftrace -e "$0"', script], "attached"
    )


def loop(scratch: Path, call: str, size: int) -> list[str]:
    """The command that prints the nanoseconds of one call on a cached file."""
    program, data = scratch / "call_loop", scratch / "data"
    if not program.exists():
        run(["cc", "-O2", "-o", program, PROGRAMS / "call_loop.c"])
        data.write_bytes(bytes(16 * MIB))
    return [str(program), call, str(size), str(data)]


def inside(root: Path, words: Words) -> Words:
    return ["sh", "-c", 'echo $$ > "$0/job/cgroup.procs" && exec "$@"', root, *words]


def under(probe: Probe, words: Words) -> Callable[[], float]:
    def measure() -> float:
        with probe():
            return float(run(words))

    return measure


def speeds(size: int, nanoseconds: list[float]) -> list[float]:
    return [size / each for each in nanoseconds]


def bench_report(scratch: Path) -> list[Row]:
    if not available("the cost of --report", "cc", root=True):
        return []
    plain, report = [REGATTA, "run", "-n", "1"], [REGATTA, "run", "-n", "1", "--report"]
    with_it, without = interleave(21, timed([*report, "true"]), timed([*plain, "true"]))
    added = [a - b for a, b in zip(with_it, without, strict=True)]
    spread = f"{min(added) * 1000:.0f} to {max(added) * 1000:.0f} ms"
    met = statistics.median(added) <= 0.15
    reads = loop(scratch, "read", MIB)
    ours, bare = interleave(41, *(under(nullcontext, [*how, *reads]) for how in (report, plain)))
    ours, bare = speeds(MIB, ours), speeds(MIB, bare)
    return [
        Row("--report, fixed cost", figure(added), "", spread, "<= 150 ms", met),
        compare("--report, 1 MiB reads", ours, "without", bare, unit="GB/s", at_least=0.97),
    ]


def bench_page(scratch: Path) -> list[Row]:
    if not available("the page of 10,000 ranks", "chromium"):
        return []
    run([REGATTA, "run", "-n", "1", "--report", "true"])
    # One node may not have the descriptors for so many ranks, so the record's one is multiplied.
    (path,) = scratch.glob("regatta-home/runs/*/record.sqlite")
    with closing(sqlite3.connect(path)) as record, record:
        job = json.loads(
            record.execute("SELECT json FROM section WHERE name = 'job'").fetchone()[0]
        )
        job["ranks"] = [
            job["ranks"][0] | {"rank": n, "host": f"node{n // 64}", "user_s": n * 7919 % 1000}
            for n in range(10_000)
        ]
        record.execute("UPDATE section SET json = ? WHERE name = 'job'", [json.dumps(job)])
    run([REGATTA, "report", "-o", scratch / "page.html"])
    return page_rows("page of 10,000 ranks", scratch / "page.html")


def bench_transfers(scratch: Path) -> list[Row]:
    if not available("large transfers under watch", "cc", "clang", root=True):
        return []
    rows = []
    with cgroup() as root:
        for call, size in [("read", MIB), ("write", MIB), ("read", 16 * MIB), ("write", 16 * MIB)]:
            words = inside(root, loop(scratch, call, size))
            watched = under(lambda: watch(scratch, root), words)
            ours, bare = (
                speeds(size, ns) for ns in interleave(25, watched, under(nullcontext, words))
            )
            name = f"watch, {size // MIB} MiB {call}s"
            rows.append(compare(name, ours, "unwatched", bare, unit="GB/s", at_least=0.98))
        words = inside(root, loop(scratch, "read", MIB))
        probes: list[Probe] = [lambda: watch(scratch, root), minimal(scratch, root, timing=True)]
        ours, least = (speeds(MIB, ns) for ns in interleave(25, *(under(p, words) for p in probes)))
        rows.append(compare("watch, 1 MiB reads", ours, "minimal probe", least, unit="GB/s"))
    return rows


def added_by(rounds: int, words: Words, *probes: Probe) -> list[list[float]]:
    """The nanoseconds that each probe adds to a call, round by round."""
    measures = [under(probe, words) for probe in probes]
    bare, *probed = interleave(rounds, under(nullcontext, words), *measures)
    return [[each - statistics.median(bare) for each in samples] for samples in probed]


def bench_small(scratch: Path) -> list[Row]:
    if not available("small reads under watch", "clang", root=True):
        return []
    with cgroup() as root:
        counting, timing = (minimal(scratch, root, timing) for timing in (False, True))
        counts, least, times, least_timed = added_by(
            31,
            inside(root, loop(scratch, "read", 4096)),
            lambda: watch(scratch, root, "--no-latency"),
            counting,
            lambda: watch(scratch, root),
            timing,
        )
    name = "watch, added to a 4 KiB read"
    return [
        compare(f"{name}, counts", counts, "minimal probe", least, unit="ns", at_most=1.25),
        compare(f"{name}, latency", times, "minimal probe", least_timed, unit="ns", at_most=1.25),
    ]


def bench_peers(scratch: Path) -> list[Row]:
    if not available("watch beside tracers", "bpftrace", "strace", root=True):
        return []
    reads = loop(scratch, "read", 4096)
    with cgroup() as root:
        probes: list[Probe] = [lambda: watch(scratch, root), lambda: bpftrace(root)]
        ours, traced = added_by(5, inside(root, reads), *probes)
        name = "watch, added to a 4 KiB read"
        rows = [compare(name, ours, "bpftrace", traced, unit="ns")]
        strace = ["strace", "-c", "-o", "/dev/null", *reads]
        slowed, bare = interleave(5, under(nullcontext, strace), under(nullcontext, reads))
        added = [a - b for a, b in zip(slowed, bare, strict=True)]
        rows.append(compare(name, ours, "strace -c", added, unit="ns"))
        for call in ["read", "getppid"]:
            ours, traced = added_by(5, loop(scratch, call, 4096), *probes)
            name = f"watch, added to an unwatched {call}"
            rows.append(Row(name, figure(ours, "ns"), f"bpftrace {figure(traced, 'ns')}"))
    return rows


def bench_scrape(scratch: Path) -> list[Row]:
    if not available("a scrape of 1,000 jobs", root=True):
        return []
    # Each job reads, writes and stats on two file systems.
    work = "echo 1 > $file; read -r _ < $file; test -e $file.absent"
    script = f"""for job in $(seq 1000); do
        mkdir $0/$job; echo $$ > $0/$job/cgroup.procs
        for file in $1/$job /dev/shm/regatta-bench-$$; do {work}; done
    done; rm /dev/shm/regatta-bench-$$"""
    with cgroup() as root, watch(scratch, root) as (pid, line):
        run(["sh", "-c", script, root, scratch])
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        seconds = []
        for _ in range(21):
            start = time.perf_counter()
            text = direct.open(line.split()[-1]).read()
            seconds.append(time.perf_counter() - start)
            time.sleep(0.1)
        status = Path(f"/proc/{pid}/status").read_text()
    if text.count(b"\nregatta_job_info") != 1000:
        raise RuntimeError("the scrape lacks jobs")
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    series = text.count(b"\nregatta_")
    name, quick = (
        f"watch, scrape of 1,000 jobs ({series:,} series)",
        statistics.median(seconds) < 0.1,
    )
    spread = f"{min(seconds) * 1000:.0f} to {max(seconds) * 1000:.0f} ms"
    return [
        Row(name, figure(seconds), "", spread, "< 100 ms", quick),
        Row("watch, peak memory with 1,000 jobs", f"{peak:.0f} MB", "", "", "< 50 MB", peak < 50),
    ]
