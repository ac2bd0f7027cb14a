#!/usr/bin/env bash
# tools/fuzz.sh [SECONDS [TARGET...]]: fuzzes each parser under sanitizers, a target on each core.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh
install_packages "${BUILD_PACKAGES[@]}" clang-19 libclang-rt-19-dev llvm-19
cmake --preset fuzz --log-level=WARNING
cmake --build build-fuzz --target fuzz

export seconds=${1:-600} OMP_NUM_THREADS=1
targets=("${@:2}")
((${#targets[@]})) || targets=(safetensors llmc idx tokenizer checkpoint rendezvous)
# Each input becomes files, which a crash leaves behind.
TMPDIR=$(mktemp -d -p /dev/shm)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

fuzz() {
  mkdir -p "corpus/$1"
  if ./fuzz --target="$1" -max_total_time="$seconds" -max_len=8192 -timeout=20 -malloc_limit_mb=64 \
    -artifact_prefix="$1-" "corpus/$1" 2>"$1.log"; then
    echo "$1: $(tail -n 1 "$1.log")"
  else
    echo "$1: a fault; see build-fuzz/$1.log"
    return 1
  fi
}
export -f fuzz
cd build-fuzz
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -I {} bash -c 'fuzz {}'
