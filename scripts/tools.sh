#!/usr/bin/env bash
# What the scripts of this folder share. They source it.
# shellcheck disable=SC2034

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
tools=${REGATTA_TOOLS:-$HOME/.cache/regatta-tools}

say() { echo "$(basename "$0"): $*" >&2; }
die() { say "$@"; exit 1; }

# Prints the path of micromamba, mamba or conda, or nothing. In a shell that one of them has set up,
# its name may be only a function, and a variable names the program.
conda_program() {
    type -P micromamba mamba conda "${MAMBA_EXE-}" "${CONDA_EXE-}" | sed -n 1p || true
}

# Succeeds unless FROM_CONDA asks to pass over the machine's own tools.
may_use_own_tools() { [[ -z ${FROM_CONDA-} ]]; }
