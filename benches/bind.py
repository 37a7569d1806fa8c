"""`regatta bind` against patchelf and, where it is on PATH, Shrinkwrap."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import REGATTA, ROOT, Row, Words, available, compare, interleave, run, timed

PYTHON = "/usr/bin/python3"


def make_store(store: Path) -> Path:
    """Builds a store of Emacs with GTK, and returns the program."""
    program = Path(run([ROOT / "tests/rigs/make-store", "emacs-gtk", store]).strip())
    for compiled in Path("/usr/lib/emacs").glob("*/native-lisp"):
        (program.parent.parent / "native-lisp").symlink_to(compiled)
    return program


def patchelf_arguments(file: Path) -> Words:
    """What makes a file's needs absolute. patchelf cannot find libraries, so `ldd` does."""
    found = dict(re.findall(r"(\S+) => (/\S+)", run(["ldd", file])))
    needed = [name for name in run(["patchelf", "--print-needed", file]).split() if name in found]
    return [*(word for name in needed for word in ("--replace-needed", name, found[name])), file]


def patchelf_store(store: Path) -> None:
    files = [path for path in store.glob("*/[bl]i[nb]/*") if not path.is_symlink()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        # patchelf writes in place, so every `ldd` must be over before it starts.
        commands = [["patchelf", *words] for words in pool.map(patchelf_arguments, files)]
        list(pool.map(run, commands))


def calls(
    words: Words, scratch: Path, env: Mapping[str, str] | None = None, only: str = "all"
) -> int:
    run(["strace", "-o", scratch / "trace", "-e", f"trace={only}", *words], scratch, env)
    return len((scratch / "trace").read_text().splitlines())


def bench_start(scratch: Path) -> Iterator[Row]:
    if not available("bind.start", "emacs-gtk", "patchelf", "strace"):
        return
    # Folder names of one length, since longer paths cost the loader memory.
    ours, unbound, patched = (make_store(scratch / name) for name in "abc")
    run([REGATTA, "bind", scratch / "a"])
    patchelf_store(scratch / "c")
    peers = {"unbound": unbound, "patchelf": patched}
    if available("Shrinkwrap", "shrinkwrap"):
        peers["Shrinkwrap"] = unbound.with_name("emacs-shr")
        run(["shrinkwrap", "-o", peers["Shrinkwrap"], unbound])
    commands: list[Words] = [[program, "--version"] for program in (ours, *peers.values())]
    times = interleave(30, *map(timed, commands))
    counts = [[calls(command, scratch)] for command in commands]
    for name, count in zip(peers, counts[1:], strict=True):
        yield compare("Emacs starts: system calls", counts[0], name, count, unit="calls", at_most=1)
    for name, samples in zip(peers, times[1:], strict=True):
        yield compare("Emacs starts: time", times[0], name, samples)


def bench_store(scratch: Path) -> Iterator[Row]:
    if not available("bind.store", "emacs-gtk", "patchelf"):
        return
    store, pristine = scratch / "store", scratch / "pristine"
    make_store(store)
    store.rename(pristine)

    def on_fresh_store(bind: Callable[[], object]) -> Callable[[], float]:
        def measure() -> float:
            shutil.rmtree(store, ignore_errors=True)
            shutil.copytree(pristine, store, symlinks=True)
            run(["sync", "--file-system", store])
            start = time.perf_counter()
            bind()
            return time.perf_counter() - start

        return measure

    ours = on_fresh_store(lambda: run([REGATTA, "bind", store]))
    times = interleave(5, ours, on_fresh_store(lambda: patchelf_store(store)))
    yield compare("Bind the Emacs store", times[0], "patchelf", times[1], at_most=0.1)


def bench_python(scratch: Path) -> Iterator[Row]:
    if not available("bind.python", PYTHON, "strace"):
        return
    prefixes = [scratch / f"py-package{number}/site-packages" for number in range(100)]
    for number, prefix in enumerate(prefixes):
        (prefix / f"package{number}").mkdir(parents=True)
    (prefixes[-1] / "numpy").symlink_to("/usr/lib/python3/dist-packages/numpy")
    plain = {"PYTHONPATH": ":".join(map(str, prefixes))}
    _, setting = shlex.split(run([REGATTA, "bind", "--python", PYTHON], env=plain))
    indexed = {"PYTHONPATH": setting.removeprefix("PYTHONPATH=")}
    words = [PYTHON, "-c", "import numpy"]
    times = interleave(10, timed(words, scratch, indexed), timed(words, scratch, plain))
    ours, peer = ([calls(words, scratch, env, "%file,getdents64")] for env in (indexed, plain))
    name = "import numpy, 100 prefixes"
    yield compare(f"{name}: file-system calls", ours, "no index", peer, unit="calls", at_most=0.2)
    yield compare(f"{name}: time", times[0], "no index", times[1])
