"""Predictions against real runs on two network namespaces joined by a shaped link. Needs root."""

from __future__ import annotations

import os
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import REGATTA, ROOT, Row, Words, available, figure, run

from predict import LAMMPS, MELT, TRACE, example, predicted, span

RIG = ROOT / "tests/rigs/two-hosts"
NAME = f"accuracy{os.getpid()}"
# The rig's rate counts 66 bytes of headers with each 1,448 of data.
GOODPUT = 1448 / 1514
SHORTEST_JUDGED_S = 0.2
# The rig's own token bucket, in bytes.
BURST = 3028

TRANSFER = """
import socket, statistics, sys, time
size = int(sys.argv[1])
if sys.argv[2] == "0":
    link = socket.create_server(("192.0.2.1", 5001)).accept()[0]
else:
    while (link := socket.socket()).connect_ex(("192.0.2.1", 5001)):
        time.sleep(0.01)
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
data, times = bytearray(size), []
for _ in range(7):
    time.sleep(0.01 if sys.argv[2] == "0" else 0)
    start = time.perf_counter()
    if sys.argv[2] == "0":
        link.sendall(data), link.recv(1)
    else:
        link.recv_into(data, size, socket.MSG_WAITALL), link.send(b"!")
    times.append(time.perf_counter() - start)
if sys.argv[2] == "0":
    print(statistics.median(times))
"""


@contextmanager
def two_hosts(
    mbit: int, scratch: Path, burst: int = BURST
) -> Iterator[Callable[[str, Words], str]]:
    """Yields a way to run a regatta command with one rank on each host, each on its own core."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    core = f"case $1 in *.1) core={first} ;; *) core={second} ;; esac"
    (scratch / "rsh").write_text(f'{core}\nexec taskset -c "$core" "{RIG}" "$@"\n')
    env = {"TWO_HOSTS_SHELL": NAME, "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self"}

    def across(command: str, words: Words) -> str:
        hosts = ["--hosts", "192.0.2.1:1,192.0.2.2:1", "--rsh", f"sh {scratch}/rsh"]
        return run([RIG, "exec", NAME, "0", REGATTA, command, *hosts, *words], scratch, env)

    run([RIG, "up", NAME, f"{mbit}mbit"], env={"BURST": str(burst)})
    try:
        yield across
    finally:
        run([RIG, "down", NAME])


def cases(scratch: Path) -> dict[str, Words]:
    found = {"LAMMPS melt": MELT}
    for name, steps in (("crack", 1500), ("indent", 5000)):
        text = (LAMMPS / name / f"in.{name}").read_text()
        (scratch / name).write_text(re.sub(r"(?m)^run\s.*", f"run {steps}", text))
        found[f"LAMMPS {name}"] = [*MELT[:-1], scratch / name]
    sizes = {"matmul": (250, 500, 1000), "table": (15, 20, 25), "corner-turn": (1024,)}
    for name, each in sizes.items():
        program = example(name, scratch)
        found |= {f"{name} {size}": [program, str(size)] for size in each}
    return found


def measure(words: Words, mbit: int, machine: Path) -> list[float]:
    """Records over shared memory. Gives the time by flows, by packets, and by bytes over rate."""
    run([*TRACE, "-n", "2", *words], machine.parent)
    flows = predicted("--machine", machine)
    packets = predicted("--machine", machine, "--fidelity", "packet")
    links = predicted("--machine=ethernet-1g", "--set=network.header=0")["links"]
    estimate = span() + links[0]["bytes"] * 8 / (mbit * 1e6 * GOODPUT)
    return [flows["predicted_s"], packets["predicted_s"], estimate]


def study(scratch: Path, mbit: int, rounds: int, target: float) -> Iterator[Row]:
    if not available(f"accuracy.{mbit}", "lmp", "mpicc.openmpi", "tc", root=True):
        return
    programs, machine = cases(scratch), scratch / "link.toml"
    samples: dict[str, list[list[float]]] = {name: [] for name in programs}
    with two_hosts(mbit, scratch) as across:
        print(across("calibrate", ["--mpicc", "mpicc.openmpi", "-o", machine]), file=sys.stderr)
        for name, words in list(programs.items()) * rounds:
            guesses = measure(words, mbit, machine)
            across("run", ["--trace", *words])
            samples[name].append([span(), *guesses])
    judged = []
    for name, rows in samples.items():
        real, *guesses = (statistics.median(column) for column in zip(*rows, strict=True))
        errors = [guess / real - 1 for guess in guesses]
        shown = "{:+.1%}; packets {:+.1%}; bytes/bandwidth {:+.1%}".format(*errors)
        verdict = ("<= 15%", abs(errors[0]) <= 0.15) if real >= SHORTEST_JUDGED_S else ("", None)
        judged += [errors] * (real >= SHORTEST_JUDGED_S)
        ours, peer = figure(guesses[:1]), f"real {figure([real])}"
        yield Row(f"{name} at {mbit} Mb/s", ours, peer, shown, *verdict)
    medians = [statistics.median(map(abs, column)) for column in zip(*judged, strict=True)]
    shown = "{:.1%}; packets {:.1%}; bytes/bandwidth {:.1%}".format(*medians)
    name = f"Median error of {len(judged)} at {mbit} Mb/s"
    yield Row(name, "", "", shown, f"<= {target:.0%}", medians[0] <= target)


def bench_100(scratch: Path) -> Iterator[Row]:
    return study(scratch, 100, rounds=3, target=0.05)


def bench_1000(scratch: Path) -> Iterator[Row]:
    return study(scratch, 1000, rounds=5, target=0.10)


def bench_tcp(scratch: Path) -> Iterator[Row]:
    """Plain sockets against the Reno model, on a machine written from the rig's settings."""
    if not available("accuracy.tcp", "tc", root=True):
        return
    # At 1 Gb/s the usual bucket lasts 24 us. A timer that is later than that loses tokens, and
    # the link falls short of its rate, so a larger bucket is tried as well.
    for mbit, burst in ((10, BURST), (100, BURST), (1000, BURST), (1000, 20 * BURST)):
        link = f"bandwidth={mbit}Mb/s header=66 burst={burst} buffer=8MiB eager_limit=1GB"
        settings = [f"--set=network.{setting}" for setting in link.split()]
        with two_hosts(mbit, scratch, burst):
            for size in (mbit * 2_000, mbit * 20_000):
                end = f'"$0" exec {NAME} $host "$1" -c "$2" {size} $host'
                script = f"for host in 0 1; do {end} & done; wait"
                real = float(run(["sh", "-c", script, RIG, sys.executable, TRANSFER]))
                trace = scratch / "transfer"
                trace.write_text(f"0 send 1 0 {size}\n0 recv 1 0 1\n1 recv 0 0 -1\n1 send 0 0 1\n")
                ours = predicted(trace, "--machine=ethernet-1g", "--fidelity=packet", *settings)
                error = ours["predicted_s"] / real - 1
                name = f"TCP, {size // 1000:,} kB at {mbit} Mb/s, {burst // 1000} kB bucket"
                shown = figure([ours["predicted_s"]]), f"real {figure([real])}", f"{error:+.1%}"
                yield Row(name, *shown, "<= 10%", abs(error) <= 0.1)
