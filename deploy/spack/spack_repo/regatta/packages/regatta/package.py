"""regatta's package for Spack 1.0 and later. It builds the checkout that holds this file."""

from pathlib import Path

from spack.package import (
    EnvironmentModifications,
    Executable,
    depends_on,
    license,
    requires,
    run_after,
    variant,
    version,
)
from spack_repo.builtin.build_systems.cargo import CargoPackage


class Regatta(CargoPackage):
    """Launch, compose, watch, bind and predict parallel jobs from one binary."""

    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT OR Apache-2.0")

    version("main", branch="main")

    variant("ebpf", default=False, description="Build the eBPF programs of `regatta watch`")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("rust@1.95:", type="build")
    depends_on("gmake", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("llvm@14: +clang targets=bpf", type="build", when="+ebpf")
    depends_on("elfutils")
    depends_on("zlib-api")

    @property
    def build_args(self) -> "list[str]":
        return ["--locked"]

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        has_ebpf = self.spec.satisfies("+ebpf")
        env.set("CLANG", self.spec["llvm"].prefix.bin.clang if has_ebpf else "none")

    @run_after("install")
    def install_manuals(self) -> None:
        Executable(self.prefix.bin.regatta)("manuals", self.prefix.share)
