"""What stacks cost: `regatta stacks` beside gdb, and a job that is looked at or profiled."""

from __future__ import annotations

import json
import signal
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import REGATTA, ROOT, Row, Words, available, compare, figure, interleave, run, timed

PROGRAMS = ROOT / "benches/programs"
RANKS = 64


@contextmanager
def live_job(words: Words) -> Iterator[subprocess.Popen[str]]:
    """Keeps a job running, from its first line of output."""
    with subprocess.Popen([REGATTA, "run", *words], stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout is not None and job.stdout.readline()
            yield job
        finally:
            job.send_signal(signal.SIGINT)
            job.wait()


def processes_running(program: Path) -> list[str]:
    links = Path("/proc").glob("[0-9]*/exe")
    return [link.parent.name for link in links if link.exists() and link.resolve() == program]


def bench_capture(scratch: Path) -> list[Row]:
    if not available("stacks beside gdb", "mpicc.openmpi", "gdb"):
        return []
    program = scratch.resolve() / "waiting_ranks"
    run(["mpicc.openmpi", "-g", "-O2", "-o", program, PROGRAMS / "waiting_ranks.c"])
    with live_job(["-n", str(RANKS), "--oversubscribe", program]):
        ours = [timed([REGATTA, "stacks"])() for _ in range(5)]
        groups = json.loads(run([REGATTA, "stacks", "--json"]))["groups"]
        # gdb takes as long on one rank as on the next, so it is timed on two.
        gdb = ["gdb", "-batch", "-nx", "-ex", "thread apply all bt", "-p"]
        each = [timed([*gdb, pid])() for pid in processes_running(program)[:2]]
    if [len(group["ranks"]) for group in groups] != [RANKS]:
        raise RuntimeError("the ranks are not in one group")
    name = f"stacks of {RANKS} ranks"
    on_all = [RANKS * statistics.mean(each)] * len(ours)
    return [
        Row(name, figure(ours), "", f"first {figure(ours[:1])}", "<= 1 s", max(ours) <= 1),
        compare(name, ours, "gdb on each", on_all, at_most=0.1),
    ]


def spinner(scratch: Path) -> Path:
    program = scratch / "longest_gap"
    run(["cc", "-g", "-O2", "-o", program, PROGRAMS / "longest_gap.c"])
    return program


def bench_pause(scratch: Path) -> list[Row]:
    if not available("the pause of a capture", "cc"):
        return []
    with live_job(["-n", "1", spinner(scratch), "3"]) as job:
        for _ in range(50):
            run([REGATTA, "stacks"])
        assert job.stdout is not None
        longest = float(job.stdout.readline().split()[1])
    return [
        Row("longest stop in 50 captures", figure([longest]), "", "", "< 10 ms", longest < 0.01)
    ]


def bench_cost(scratch: Path) -> list[Row]:
    if not available("the cost of diagnosis and --profile", "cc"):
        return []
    spin: Words = [spinner(scratch), "1"]

    def wall_time(words: Words) -> Callable[[], float]:
        return lambda: float(run(words).split()[1])

    launch: Words = [REGATTA, "run", "-n", "1"]
    contenders = [spin, [*launch, *spin], [*launch, "--profile", *spin]]
    alone, launched, profiled = interleave(7, *map(wall_time, contenders))
    return [
        compare("a healthy job", launched, "alone", alone, at_most=1.01),
        compare("--profile", profiled, "alone", alone, at_most=1.03),
    ]
