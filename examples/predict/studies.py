"""Reruns the studies of docs/studies.md: `studies.py REGATTA FOLDER`.

Writes a plot of each into FOLDER, and prints its figures.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

from matplotlib import pyplot

HERE = Path(__file__).resolve().parent
REGATTA, FOLDER = (Path(word).resolve() for word in sys.argv[1:])
# Compute is recorded anew, so each point is the median of several recordings.
RECORDINGS = 3

# Named lines, each from x to y.
Series = dict[str, dict[Any, float]]


def regatta(words: str) -> str:
    command = [str(REGATTA), *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"regatta {words}:\n{done.stderr}")
    return done.stdout


def predict(words: str) -> Any:
    return json.loads(regatta(f"predict --json {words}"))


def record(ranks: int, program: str) -> str:
    """Records a program several times, and returns the run with the median compute."""
    runs: list[tuple[float, str]] = []
    for _ in range(RECORDINGS):
        regatta(f"run --trace --oversubscribe -n {ranks} ./{program}")
        report = json.loads(regatta("report --json"))
        runs.append((sum(report["mpi"]["compute_s"]), report["run"]))
    return sorted(runs)[RECORDINGS // 2][1]


def plot(
    name: str, x_label: str, y_label: str, panels: dict[str, Series], y_scale: str = "log"
) -> None:
    """Draws and prints `panels`, side by side."""
    figure, _ = pyplot.subplots(1, len(panels), figsize=(1.5 + 4.5 * len(panels), 3.4))
    for axes, (title, series) in zip(figure.axes, panels.items(), strict=True):
        ticks = list(next(iter(series.values())))
        print(f"\n{title}: {y_label} by {x_label}\n{'':18}" + "".join(f"{x:>15}" for x in ticks))
        for label, points in series.items():
            print(f"{label:18}" + "".join(f"{y:15.4g}" for y in points.values()))
            line = "" if isinstance(ticks[0], str) else "-"
            axes.plot(list(points), list(points.values()), f"o{line}", label=label)
        if isinstance(ticks[0], str):
            axes.tick_params("x", labelrotation=20)
        else:
            axes.set_xscale("log")
            axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
            axes.set_xticks([], minor=True)
        axes.set(title=title, xlabel=x_label, ylabel=y_label, yscale=y_scale)
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.tight_layout()
    figure.savefig(FOLDER / f"{name}.svg", metadata={"Date": None, "Creator": None})


def infiniband_and_other_networks() -> None:
    sizes = {"matmul": (250, 500, 1000), "table": (15, 20, 25)}
    others = ["infiniband-sdr", "sci", "rapidio", "ethernet-10g", "ethernet-1g"]
    scaling, networks = dict[str, Series](), dict[str, Series]()
    for name, each in sizes.items():
        by_nodes = scaling.setdefault(name, {})
        by_network = networks.setdefault(f"{name} on 8 nodes", {})
        for program in (f"{name} {size}" for size in each):
            runs = {nodes: record(nodes, program) for nodes in (2, 4, 8)}
            by_nodes[program] = {n: milliseconds(run, "fase") for n, run in runs.items()}
            by_network[program] = {other: milliseconds(runs[8], other) for other in others}
    plot("infiniband", "nodes", "ms", scaling)
    plot("networks", "network", "ms", networks)


def milliseconds(run: str, machine: str) -> float:
    return 1000 * float(predict(f"{run} --machine {machine} --fidelity packet")["predicted_s"])


def cache_bypass() -> None:
    lines = (HERE / "substitute.c").read_text().splitlines()
    update = next(number for number, line in enumerate(lines, 1) if "^= value" in line)
    series: Series = {}
    for bits in range(13, 21):
        words = f"--machine fase --bypass substitute.c:{update} -- ./substitute {bits}"
        plain, *policies = json.loads(regatta(f"cache --json {words}"))["policies"]
        for policy in policies:
            speed_up = plain["cycles"] / policy["cycles"]
            series.setdefault(policy["name"], {})[8 * 2**bits // 1024] = speed_up
    panel = {"Bypass with a 1,024 KiB L2": series}
    plot("cache", "substitution table, KiB", "speed-up over no bypass", panel, "linear")


def corner_turn() -> None:
    series: Series = {}
    for nodes in (4, 8, 16):
        run = record(nodes, "corner-turn 1024")
        series[f"{nodes} nodes"] = {
            rate: milliseconds(run, f"rapidio --set network.bandwidth={rate}Gb/s")
            for rate in (1, 2.5, 5, 10, 20, 60)
        }
    plot("corner-turn", "link rate, Gb/s", "ms", {"Corner turn on RapidIO": series})


def fpga_offload() -> None:
    host, fpga = {}, {}
    for n in (125, 250, 350, 500, 700, 1000):
        data = f"--set kernel.input={12 * n * n} --set kernel.output={4 * n * n}"
        both = predict(f"{record(2, f'matmul {n}')} --machine fpga.toml {data}")
        host[n], fpga[n] = 1000 * both["without_offload_s"], 1000 * both["predicted_s"]
    plot("fpga", "matrix size", "ms", {"matmul on 2 nodes": {"host": host, "FPGA": fpga}})
    gains = [(n, math.log(host[n] / fpga[n])) for n in host]
    for (small, loss), (large, gain) in pairwise(gains):
        if loss < 0 <= gain:
            print(f"break-even size: {small * (large / small) ** (loss / (loss - gain)):.0f}")


def athena() -> None:
    # Mean times of the Intel MPI Benchmarks, from github.com/hpc-uk/archer-benchmarks.
    print("\nAlltoall of 64 KiB on Athena: nodes, and ms measured, by flows and by packets")
    for nodes, measured in ((2, 5.560), (8, 40.137), (32, 310.428)):
        Path("trace").write_text("".join(f"{r} alltoall 65536\n" for r in range(28 * nodes)))
        flows = 1000 * predict("trace --machine athena")["predicted_s"]
        print(f"{nodes:<18}{measured:15.4g}{flows:15.4g}{milliseconds('trace', 'athena'):15.4g}")


def main() -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "regatta"})
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["REGATTA_HOME"] = f"{scratch}/home"
        Path("fpga.toml").symlink_to(HERE / "fpga.toml")
        for source in HERE.glob("*.c"):
            compiler = "cc" if source.stem == "substitute" else "mpicc"
            subprocess.run([compiler, "-O2", "-g", source, "-o", source.stem], check=True)
        infiniband_and_other_networks()
        cache_bypass()
        corner_turn()
        fpga_offload()
        athena()


if __name__ == "__main__":
    main()
