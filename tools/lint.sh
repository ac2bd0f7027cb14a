#!/usr/bin/env bash
# Checks the format and runs the linters, with warnings as errors.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh
install_packages "${BUILD_PACKAGES[@]}"
install_python_packages tools/requirements-lint.txt
PATH=$PWD/.venv/bin:$PATH

git ls-files -z '*.h' '*.cc' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
ruff check .
mypy tools

# Unity files let clang-tidy parse the libraries' headers a few times instead of once per source file.
cmake -B build/lint -G Ninja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_UNITY_BUILD_BATCH_SIZE=40 -DINFINI_TRAIN_LINT=ON
tidy=(xargs -P "$(nproc)" -I {} clang-tidy --quiet --config-file .clang-tidy {})
grep -oP '"file": "\K[^"]+\.(cc|cxx)' build/lint/compile_commands.json |
  "${tidy[@]}" -p build/lint --extra-arg=-Wno-unknown-pragmas

# clang does not take nvcc's command lines, so the kernels get one of their own.
cuda=$(dirname "$(command -v nvcc)")/..
git ls-files '*.cu' | "${tidy[@]}" -- -x cuda --cuda-host-only -std=c++20 -I "$PWD" --cuda-path="$cuda" -nocudalib \
  -isystem "$cuda/include/cccl" -Wno-unknown-cuda-version
