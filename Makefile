# Each target first installs what it needs: see scripts/setup. `build` and `demo` need no root.
REGATTA_TOOLS ?= $(HOME)/.cache/regatta-tools
PYTHON_BIN := $(REGATTA_TOOLS)/python/bin
export REGATTA_TOOLS
export PATH := $(PATH):/usr/sbin:/sbin

CARGO := scripts/with-build-tools cargo
PREFIX ?= $(HOME)/.local

.PHONY: build install demo test test-long lint bench second-kernel fuzz dist test-install studies

build:
	scripts/setup --if-admin build
	$(CARGO) build --release --locked

install: build
	install -D target/release/regatta "$(PREFIX)/bin/regatta"
	"$(PREFIX)/bin/regatta" manuals "$(PREFIX)/share"

demo: build
	scripts/setup --if-admin demo
	scripts/demo target/release/regatta target/demo

test:
	scripts/setup build demo test
	scripts/with-build-tools $(MAKE) lint
	$(CARGO) test --workspace --locked --no-fail-fast

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	scripts/import-circles
	scripts/unused-dependencies
	$(PYTHON_BIN)/ruff check .
	$(PYTHON_BIN)/ruff format --check .
	$(PYTHON_BIN)/mypy --strict benches examples crates/bind/src/python
	$(PYTHON_BIN)/mypy --strict --scripts-are-modules scripts/import-circles scripts/unused-dependencies
	grep -rlE --exclude-dir=target --exclude-dir=.git --exclude='*.rs' --exclude='*.md' \
		'^#!.*\b(ba)?sh$$' . | xargs shellcheck --external-sources

# The counting tests of `watch`, with both hook sets, on Debian's 5.10 and 6.1 under qemu.
second-kernel:
	scripts/setup build kernel
	tests/rigs/second-kernel

# ONLY=launch or ONLY=launch.true picks benchmarks.
bench:
	scripts/setup build demo test bench
	$(CARGO) build --release --locked
	$(PYTHON_BIN)/python benches/run.py $(ONLY)

# Checks that take minutes: the tests marked `ignore`.
test-long:
	scripts/setup build demo test bench
	$(CARGO) test --workspace --locked --no-fail-fast -- --ignored

# Each parser for FUZZ_SECONDS. ONLY=swift picks one.
FUZZ_SECONDS ?= 600
fuzz:
	scripts/setup build fuzz
	fuzz/run $(FUZZ_SECONDS) $(ONLY)

# A tarball, a wheel and a .deb in target/dist.
dist:
	scripts/setup --if-admin build dist
	scripts/with-build-tools scripts/dist

# Installs in each way of docs/install.md, and uses each result with no checkout in sight.
test-install: dist
	scripts/setup demo test-install
	tests/rigs/install-each-way

# Redraws the plots of docs/studies.md.
studies:
	scripts/setup build test bench
	$(CARGO) build --release --locked
	$(PYTHON_BIN)/python examples/predict/studies.py target/release/regatta docs/plots
