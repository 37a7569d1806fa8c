"""The recorder's cost, and the simulator against SimGrid and, if on PATH, LogGOPSim and htsim."""

from __future__ import annotations

import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import REGATTA, ROOT, Row, Words, available, compare, figure, interleave, run, timed

LAMMPS = Path("/usr/share/lammps/examples")
MELT: Words = ["lmp", "-log", "none", "-in", LAMMPS / "melt/in.melt"]
TRACE: Words = [REGATTA, "run", "--trace", "--oversubscribe"]


def predicted(*words: str | Path) -> Any:
    return json.loads(run([REGATTA, "predict", "--json", *words]))


def span() -> float:
    """The last traced run's time from MPI_Init to MPI_Finalize."""
    return float(json.loads(run([REGATTA, "report", "--json"]))["mpi"]["span_s"])


def example(name: str, scratch: Path) -> Path:
    run(["mpicc.openmpi", "-O2", "-o", scratch / name, ROOT / f"examples/predict/{name}.c"])
    return scratch / name


def traced_span(words: Words) -> Callable[[], float]:
    def measure() -> float:
        run([*TRACE, *words])
        return span()

    return measure


def halo(scratch: Path, ranks: int) -> Words:
    """Writes a halo exchange, and returns the command that predicts it."""
    folder = scratch / f"halo{ranks}"
    run([ROOT / "tests/rigs/make-trace", "halo3d", folder, "--ranks", str(ranks)])
    return [REGATTA, "predict", folder / "traces.txt", "--machine", folder / "platform.xml"]


def bench_lammps(scratch: Path) -> Iterator[Row]:
    if not available("predict.lammps", "lmp"):
        return
    traced, plain = list[float](), list[float]()

    def whole(flags: Words, loops: list[float]) -> Callable[[], float]:
        def measure() -> float:
            start = time.perf_counter()
            output = run([REGATTA, "run", *flags, "-n", "2", *MELT], scratch)
            loops.append(float(output.split("Loop time of ")[1].split()[0]))
            return time.perf_counter() - start

        return measure

    commands = interleave(60, whole(["--trace"], traced), whole([], plain))
    yield compare("LAMMPS melt, traced: its loop", traced, "untraced", plain, at_most=1.02)
    name = "LAMMPS melt, traced: the whole command"
    yield compare(name, commands[0], "untraced", commands[1], at_most=1.02)
    predict = timed([REGATTA, "predict", "--machine", "infiniband-edr"])
    real, ours = interleave(7, traced_span(["-n", "2", *MELT]), predict)
    yield compare("Predict LAMMPS melt", ours, "Init to Finalize", real, at_most=0.1)


def bench_simgrid(scratch: Path) -> Iterator[Row]:
    if not available("predict.simgrid", "smpirun"):
        return
    ours = timed(halo(scratch, 512))
    words = "smpirun -np 512 -platform platform.xml -hostfile hostfile -replay traces.txt"
    times = interleave(5, ours, timed(words.split(), scratch / "halo512"))
    yield compare("Halo, 512 ranks", times[0], "smpirun -replay", times[1], at_most=0.1)


def as_goal(folder: Path, ranks: int) -> Iterator[str]:
    """The halo in `folder` as a GOAL schedule: each step's messages lie between two computes."""
    yield f"num_ranks {ranks}"
    for rank in range(ranks):
        yield f"rank {rank} {{"
        compute, messages = 0, list[int]()
        for label, line in enumerate((folder / f"ranks/{rank}.txt").read_text().splitlines()):
            match line.split()[1:]:
                case ["compute", nanoseconds]:
                    yield f"l{label}: calc {nanoseconds}"
                    yield from (f"l{label} requires l{message}" for message in messages)
                    compute, messages = label, []
                case ["isend" | "irecv" as action, peer, tag, size, _]:
                    way = "to" if action == "isend" else "from"
                    yield f"l{label}: {action[1:]} {size}b {way} {peer} tag {tag}"
                    yield f"l{label} requires l{compute}"
                    messages.append(label)
        yield "}"


def bench_loggopsim(scratch: Path) -> Iterator[Row]:
    flat = halo(scratch, 4096)
    tree = "network.topology=fat-tree network.shape=16x16x16 network.uplinks=8x8"
    tapered = [*flat, *(f"--set={setting}" for setting in tree.split())]
    names = ["Halo, 4,096 ranks, one switch", "Halo, 4,096 ranks, 4:1 fat tree"]
    if not available("the peer of predict.loggopsim", "LogGOPSim", "txt2bin"):
        times = interleave(5, timed(flat), timed(tapered))
        yield from (Row(name, figure(took)) for name, took in zip(names, times, strict=True))
        return
    (scratch / "goal").write_text("\n".join(as_goal(scratch / "halo4096", 4096)) + "\n")
    run(["txt2bin", "-i", "goal", "-o", "binary"], scratch)
    peer = timed(["LogGOPSim", "-b", "-f", "binary"], scratch)
    *ours, theirs = interleave(7, timed(flat), timed(tapered), peer)
    for name, took in zip(names, ours, strict=True):
        yield compare(name, took, "LogGOPSim", theirs, at_most=1)


def within(name: str, words: Words, megabytes: int, seconds: float | None = None) -> Row:
    """A row with a command's peak memory and processor time."""
    _, status, usage = os.wait4(subprocess.Popen(words, stdout=subprocess.DEVNULL).pid, 0)
    if status != 0:
        raise RuntimeError(f"{words} failed")
    peak, took = usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime
    target = f"<= {megabytes:,} MB" + (f", {seconds:g} s" if seconds else "")
    met = peak <= megabytes and took <= (seconds or took)
    return Row(name, f"{figure([peak], 'MB')} in {figure([took])}", target=target, met=met)


def bench_memory(scratch: Path) -> Iterator[Row]:
    # Deleting so many files from a disk can take minutes.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield within("Halo, 100,000 ranks", halo(Path(folder), 100_000), 2000)


def bench_alltoall(scratch: Path) -> Iterator[Row]:
    (scratch / "trace").write_text("".join(f"{rank} alltoall 1024\n" for rank in range(2560)))
    for machine in ("infiniband-edr", "slingshot-11"):
        words: Words = [REGATTA, "predict", scratch / "trace", "--machine", machine]
        yield within(f"Alltoall of 1 KiB, 2,560 ranks of {machine}", words, 1000, 20)


def recorded(ranks: int, words: Words, scratch: Path) -> str:
    """Records a run, and returns its id."""
    run([*TRACE, "-n", str(ranks), *words], scratch)
    return str(json.loads(run([REGATTA, "report", "--json"]))["run"])


def bench_scaling(scratch: Path) -> Iterator[Row]:
    """Two small recordings extended to 64 ranks, against a real recording of that size."""
    if not available("predict.scaling", "lmp", "mpicc.openmpi"):
        return
    programs: dict[str, tuple[Words, int, int]] = {
        "LAMMPS melt": (MELT, 8, 27),
        "heat": ([example("heat", scratch), "1200", "100"], 4, 16),
        "corner-turn": ([example("corner-turn", scratch), "2048"], 4, 16),
        "farm": ([example("farm", scratch), "1000"], 4, 16),
    }
    machine = ["--machine=slingshot-11", "--set=node.cores=16"]
    for name, (words, *sizes) in programs.items():
        rounds = []
        for _ in range(3):
            small, medium, large = (recorded(ranks, words, scratch) for ranks in (*sizes, 64))
            (extended,) = predicted(small, medium, "--ranks=64", *machine)["scaling"]
            rounds.append((extended, predicted(large, *machine)))
        rounds.sort(key=lambda pair: pair[0]["predicted_s"] / pair[1]["predicted_s"])
        ours, real = rounds[1]
        time_error, bytes_error = (ours[key] / real[key] - 1 for key in ("predicted_s", "bytes"))
        held = sum(e["low_s"] <= r["predicted_s"] <= e["high_s"] for e, r in rounds)
        yield Row(
            f"{name}, extended to 64 ranks",
            figure([ours["predicted_s"]]),
            f"recorded {figure([real['predicted_s']])}",
            f"{time_error:+.1%}; bytes {bytes_error:+.1%}; {held} of 3 in range",
            "<= 10%; <= 5%",
            abs(time_error) <= 0.1 and abs(bytes_error) <= 0.05,
        )
        command: Words = [REGATTA, "predict", small, medium, "--ranks=16384", machine[0]]
        yield within(f"{name}, extended to 16,384 ranks", command, 2000, 60)


def bench_packets(scratch: Path) -> Iterator[Row]:
    ring = random.Random(1).sample(range(1024), 1024)
    pairs = list(zip(ring, ring[1:] + ring[:1], strict=True))
    sends = [f"{a} isend {b} 0 2000000\n" for a, b in pairs]
    receives = [f"{b} recv {a} 0 2000000\n{b} waitall\n" for a, b in pairs]
    (scratch / "trace").write_text("".join(sends + receives))
    words = [str(scratch / "trace"), "--machine=infiniband-edr", "--fidelity=packet"]
    words += ["--set=network.topology=fat-tree", "--set=network.shape=8x8x16"]
    packets = predicted(*words)["packets"]["delivered"]
    rates = [packets / took for took in interleave(3, timed([REGATTA, "predict", *words]))[0]]
    name, unit = "Permutation, 1,024-host fat tree", "packets/s"
    yield Row(name, figure(rates, unit), target=">= 200,000", met=sorted(rates)[1] >= 200_000)
    if available("the peer of predict.packets", "htsim_roce"):
        flows = [f"{a}->{b} id {a + 1} start 0 size 2000000\n" for a, b in pairs]
        (scratch / "flows").write_text("Nodes 1024\nConnections 1024\n" + "".join(flows))
        peer = "htsim_roce -nodes 1024 -tm flows -strat ecmp_host -paths 1 -mtu 4096 -end 5000"
        took = timed(["sh", "-c", f"{peer} -q 1000 -queue_type lossless_input > log"], scratch)()
        if (scratch / "log").read_text().count(" finished at ") != len(pairs):
            raise RuntimeError("htsim did not finish every flow")
        yield compare(name, rates, "htsim", [packets / took] * len(rates), unit=unit)


def bench_matmul(scratch: Path) -> Iterator[Row]:
    if not available("predict.matmul", "mpicc.openmpi"):
        return
    matmul = example("matmul", scratch)
    predict = timed([REGATTA, "predict", "--machine=fase", "--fidelity=packet"])
    for size in (250, 500, 1000):
        real, ours = interleave(7, traced_span(["-n", "2", matmul, str(size)]), predict)
        name = f"Matrix multiply {size}, InfiniBand packets"
        yield compare(name, ours, "Init to Finalize", real, at_most=1)
