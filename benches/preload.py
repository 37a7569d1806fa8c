"""`run --preload` behind a file system that counts its requests, as a user without root.

The hosts are loopback addresses, each with a folder for temporary files, and so a cache, of its
own. They share this machine's processors, so times understate what real nodes would gain.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import REGATTA, ROOT, TOOLS, Row, Words, available, compare, interleave, run, timed

COUNT_FS = ROOT / "tests/rigs/count-fs"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
RANKS = 16
# Files that have changed more recently than this are not cached from one run to the next.
SETTLING_S = 4
REMOTE_SHELL = '#!/bin/sh\nexport TMPDIR="$HOME/$1"\nshift\nmkdir -p "$TMPDIR"\nexec sh -c "$*"\n'


class Site:
    """A folder of software, `local`, which `mounted` shows at `shared` too."""

    def __init__(self, scratch: Path) -> None:
        self.local, self.shared, self.home = (scratch / it for it in ("local", "shared", "home"))
        self.regatta, self.rsh = scratch / "regatta", scratch / "rsh"
        scratch.chmod(0o755)
        self.local.mkdir()
        shutil.copy(REGATTA, self.regatta)
        self.rsh.write_text(REMOTE_SHELL)
        self.rsh.chmod(0o755)
        self.forget()

    def forget(self) -> None:
        """Removes every cache, and all that earlier runs have learnt."""
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir()
        os.chown(self.home, 65534, 65534)

    @contextmanager
    def mounted(self, *flags: str) -> Iterator[None]:
        run([COUNT_FS, "up", self.local, self.shared, *flags])
        try:
            yield
        finally:
            run([COUNT_FS, "down", self.shared])

    def job(self, words: Words, *flags: str, ranks: int = RANKS, hosts: int = 4) -> Words:
        names = ",".join(f"127.0.0.{number + 2}" for number in range(hosts))
        places = [f"{name}={self.home}" for name in ("HOME", "TMPDIR", "REGATTA_HOME")]
        user: Words = [*AS_NOBODY, "env", "-C", self.home, *places, "OMP_NUM_THREADS=1"]
        nodes: Words = ["--rsh", self.rsh, "--hosts", names, "-n", str(ranks), "--bind-to", "none"]
        return [*user, self.regatta, "run", *nodes, *flags, *words]

    def requests(self, words: Words) -> dict[str, int]:
        run([COUNT_FS, "reset", self.shared])
        run(words)
        counts: dict[str, int] = json.loads(run([COUNT_FS, "counts", self.shared]))
        return counts


def request_rows(name: str, site: Site, words: Words) -> Iterator[Row]:
    time.sleep(SETTLING_S)
    with site.mounted():
        one = site.requests([*AS_NOBODY, "env", "-C", site.home, f"HOME={site.home}", *words])
        plain = site.requests(site.job(words))
        # The second run may still learn, so the wide one is compared with the third.
        first, second, third = (site.requests(site.job(words, "--preload")) for _ in range(3))
        wide = site.requests(site.job(words, "--preload", hosts=16))
    for what, ours, peer_name, peer, key, limit in [
        ("first run", first, "16 plain ranks", plain, "opens", 0.5),
        ("first run", first, "16 plain ranks", plain, "total", 0.5),
        ("second run", second, "1 plain rank", one, "opens", 1.5),
        ("second run", second, "1 plain rank", one, "total", 3),
        ("16 hosts", wide, "4 hosts", third, "total", 1.1),
    ]:
        unit = "opens" if key == "opens" else "requests"
        row = f"{name}, {what}: {unit}"
        yield compare(row, [ours[key]], peer_name, [peer[key]], unit=unit, at_most=limit)


def time_rows(name: str, site: Site, words: Words, local_words: Words) -> Iterator[Row]:
    with site.mounted("--delay", "1"):
        preloaded = site.job(words, "--preload")
        site.forget()
        first = timed(preloaded)()
        ours, local = interleave(5, timed(preloaded), timed(site.job(local_words)))
        plain = timed(site.job(words))()
    name = f"{name}, 1 ms a request"
    yield compare(f"{name}: first run", [first], "plain", [plain])
    yield compare(f"{name}: later runs", ours, "plain", [plain] * len(ours), at_most=0.2)
    yield compare(f"{name}: later runs", ours, "local disk", local, at_most=1.3)


def python_rows(name: str, site: Site, python: str, code: str) -> Iterator[Row]:
    words: Words = [site.shared / python, "-c", code]
    yield from request_rows(name, site, words)
    yield from time_rows(name, site, words, [site.local / python, "-c", code])


def conda_pack_row(site: Site, code: str) -> Row:
    """Each node unpacks an archive from the shared file system, and its ranks start from it."""
    run([TOOLS / "conda-pack/bin/conda-pack", "-p", TOOLS / "scipy", "-o", site.local / "env.tgz",
         "--format", "tar.gz", "--quiet"])  # fmt: skip
    (site.local / "env.tgz").chmod(0o644)
    place = f"{site.home}/unpacked$GROUP_RANK"
    unpack = f"mkdir {place} && cd {place} && tar xzf {site.shared}/env.tgz"
    unpack += " && bin/python bin/conda-unpack"
    with site.mounted("--delay", "1"):
        packed = timed(site.job(["sh", "-c", unpack], ranks=4))()
        packed += timed(site.job(["sh", "-c", f"exec {place}/bin/python -c '{code}'"]))()
        ours = timed(site.job([site.shared / "env/bin/python", "-c", code], "--preload"))()
    return compare("numpy and scipy, 1 ms a request: later runs", [ours], "conda-pack", [packed])


def bench_scipy(scratch: Path) -> Iterator[Row]:
    if not available("preload.scipy", TOOLS / "scipy/bin/python", "cc", "setpriv", root=True):
        return
    site = Site(scratch)
    run(["cp", "-a", TOOLS / "scipy", site.local / "env"])
    code = "import numpy, scipy.linalg, scipy.sparse"
    yield from python_rows("numpy and scipy", site, "env/bin/python", code)
    if available("conda-pack", TOOLS / "conda-pack/bin/conda-pack"):
        yield conda_pack_row(site, code)


def bench_torch(scratch: Path) -> Iterator[Row]:
    """A venv on top of conda's PyTorch. The wheel for x86-64 brings gigabytes of CUDA."""
    if not available("preload.torch", TOOLS / "torch/bin/python", "cc", "setpriv", root=True):
        return
    site = Site(scratch)
    run(["cp", "-a", TOOLS / "torch", site.local / "base"])
    make_venv = ["-m", "venv", "--without-pip", "--system-site-packages"]
    run([site.local / "base/bin/python", *make_venv, site.local / "local-venv"])
    with site.mounted():
        run([site.shared / "base/bin/python", *make_venv, site.shared / "venv"])
    words: Words = [site.shared / "venv/bin/python", "-c", "import torch"]
    yield from request_rows("PyTorch", site, words)
    yield from time_rows("PyTorch", site, words, [site.local / "local-venv/bin/python", *words[1:]])


def bench_lammps(scratch: Path) -> Iterator[Row]:
    if not available("preload.lammps", "lmp", "patchelf", "cc", "setpriv", root=True):
        return
    site = Site(scratch)
    make_store: Words = [ROOT / "tests/rigs/make-store", "lmp"]
    local = run([*make_store, site.local / "local-store"]).strip()
    with site.mounted():
        shared = run([*make_store, site.shared / "store"]).strip()
    flags = ["-in", "/dev/null", "-log", "none"]
    yield from request_rows("LAMMPS", site, [shared, *flags])
    yield from time_rows("LAMMPS", site, [shared, *flags], [local, *flags])
