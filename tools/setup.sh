# shellcheck shell=bash
# Installs what is missing and builds. Sourced by quickstart.sh, test.sh and .ci/run, from the repository root.

readonly BUILD_PACKAGES=(
  g++ cmake ninja-build pkg-config libdnnl-dev libfmt-dev libgflags-dev libgoogle-glog-dev
  nlohmann-json3-dev libpcre2-dev libutf8proc-dev zlib1g-dev libgtest-dev libgmock-dev libbenchmark-dev
  libgloo-dev libopenmpi-dev openmpi-bin libdlpack-dev
)

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. The build needs your system's equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs a requirements file into .venv, unless that very file was installed there before.
install_python_packages() {
  local requirements=$1 installed=.venv/${1##*/}
  shift
  cmp -s "$requirements" "$installed" && return
  install_packages python3-venv
  echo "Installing $requirements into .venv" >&2
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --requirement "$requirements" "$@" &&
    cp "$requirements" "$installed"
}

# Builds the given targets, or everything, in build/. CMAKE_FLAGS adds to the configuration.
# Compiling files in batches saves most of the time, which goes into parsing headers.
build() {
  install_packages "${BUILD_PACKAGES[@]}"
  # shellcheck disable=SC2086
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -B build --log-level=WARNING -DCMAKE_UNITY_BUILD=ON \
    -DCMAKE_UNITY_BUILD_BATCH_SIZE=12 ${CMAKE_FLAGS:-} >&2
  cmake --build build --parallel "$(nproc)" ${1:+--target "$@"} >&2
}
