# shellcheck shell=bash
# Sourced by the other scripts, from the repository's root.

# Where NVIDIA's installers put the toolkit, without adding it to PATH.
export PATH=$PATH:/usr/local/cuda/bin
# shellcheck disable=SC2034  # The scripts that source this use it.
venv=build/deps/venv

fail() {
  echo "$0: $*" >&2
  exit 1
}

has_nvcc() { command -v nvcc >/dev/null; }

# Configures build/ with the given options. A folder that is already configured keeps its generator.
configure() {
  CMAKE_GENERATOR=Ninja cmake -S . -B build --log-level WARNING "$@"
}

# Ninja's default of two jobs more than there are cores only costs memory.
build() { cmake --build build --parallel "$(nproc)" --target "$@"; }
