#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

# Without the references, the tests that compare with them skip and say so; the others still run.
(install_python_packages tools/requirements-oracle.txt && install_python_packages tools/requirements-data.txt --no-deps) ||
  echo "The Python references could not be installed, so the parity tests will skip." >&2
install_packages dataset-fashion-mnist
build

# Tests run side by side, so OpenMP threads must sleep rather than spin when they wait.
OMP_WAIT_POLICY=passive ctest --test-dir build --output-on-failure --parallel "$(nproc)" "$@"
