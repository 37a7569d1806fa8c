"""What the benchmarks share: interleaved timing, and one table of ratios to peers."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REGATTA = os.environ.get("REGATTA", str(ROOT / "target/release/regatta"))
TOOLS = Path(os.environ.get("REGATTA_TOOLS", Path.home() / ".cache/regatta-tools"))

Words = Sequence[str | Path]


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None where the line has no target."""

    name: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


def run(words: Words, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Runs a command that must succeed, with `env` added, and returns its output."""
    done = subprocess.run(
        words,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{words} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def timed(
    words: Words, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> Callable[[], float]:
    """A measurement of a command's wall time in seconds."""

    def measure() -> float:
        start = time.perf_counter()
        run(words, cwd, env)
        return time.perf_counter() - start

    return measure


def interleave(rounds: int, *contenders: Callable[[], float]) -> list[list[float]]:
    """Measures each contender once a round, in alternating order so that drift hits all alike."""
    samples: list[list[float]] = [[] for _ in contenders]
    order = list(range(len(contenders)))
    for _ in range(rounds):
        for index in order:
            samples[index].append(contenders[index]())
        order.reverse()
    return samples


def figure(samples: Sequence[float], unit: str = "s") -> str:
    """The median, with seconds below one shown as milliseconds."""
    median = statistics.median(samples)
    if unit == "s" and abs(median) < 1:
        median, unit = median * 1000, "ms"
    return f"{median:,.0f} {unit}" if median >= 100 else f"{median:.3g} {unit}"


def compare(
    name: str,
    ours: Sequence[float],
    peer_name: str,
    peer: Sequence[float],
    *,
    unit: str = "s",
    at_most: float | None = None,
    at_least: float | None = None,
) -> Row:
    """A row with the median and range of the round-by-round ratios of ours to the peer's."""
    ratios = [a / b for a, b in zip(ours, peer, strict=True)]
    ratio = statistics.median(ratios)
    target, met = "", None
    if at_most is not None:
        target, met = f"<= {at_most:g}", ratio <= at_most
    if at_least is not None:
        target, met = f">= {at_least:g}", ratio >= at_least
    spread = f"{ratio:.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
    return Row(name, figure(ours, unit), f"{peer_name} {figure(peer, unit)}", spread, target, met)


def page_rows(name: str, page: Path) -> list[Row]:
    """How long a report takes to be drawn by a browser that has yet to start, and its size."""
    flags = "headless disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags += " no-sandbox" * (os.geteuid() == 0)
    browser = ["chromium", *(f"--{flag}" for flag in flags.split())]
    browser += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={page.parent}/browser"]
    (seconds,) = interleave(3, timed([*browser, "--screenshot", page.as_uri()], page.parent))
    size, quick = page.stat().st_size / 1e6, statistics.median(seconds) < 2
    spread = f"{min(seconds):.2f} to {max(seconds):.2f} s"
    return [
        Row(f"{name}, from starting Chromium", figure(seconds), "", spread, "< 2 s", quick),
        Row(f"{name}, size", f"{size:.2f} MB", "", "", "< 5 MB", size < 5),
    ]


def available(what: str, *programs: str | Path, root: bool = False) -> bool:
    """Whether a benchmark can run here. If not, says what it lacks."""
    lacking = [str(program) for program in programs if shutil.which(program) is None]
    if root and os.geteuid() != 0:
        lacking.append("root")
    if lacking:
        print(f"skipped {what}: needs {', '.join(lacking)}", file=sys.stderr)
    return not lacking
