# shellcheck shell=bash
# Sourced by every suite. It moves to the repository's root, and keeps downloads outside of it.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache=${XDG_CACHE_HOME:-$HOME/.cache}/penstock
mkdir -p "$cache"
export PYTHONPATH=$PWD/verification PYTHONDONTWRITEBYTECODE=1
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# Release builds would take a third of CI's time, so a brief run shares the build of the tests.
profile=debug build=(cargo build --quiet --workspace --all-targets)
[ "${1:-}" != --long ] || profile=release build=(cargo build --quiet --release --workspace)

fail() {
  echo "$0: $*" >&2
  exit 1
}

# timed LABEL COMMAND...: runs the command, and prints how long it took.
timed() {
  local TIMEFORMAT="== ${1//%/%%} took %0R s (CPU: %0U s user, %0S s system)"
  time "${@:2}"
}

all_suites() {
  dirname verification/*/run | cut -d/ -f2
}

# need COMMAND PACKAGE...: installs the Debian packages unless the command is there.
need() {
  command -v "$1" > /dev/null || install_packages "${@:2}"
}

install_packages() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "$@" > /dev/null
}

# Lets cargo take `-Zbuild-std` on a stable toolchain. Build scripts watch RUSTC_BOOTSTRAP, so such a
# build needs a directory other than $target, or it makes cargo build the workspace again.
need_rust_source() {
  export RUSTC_BOOTSTRAP=1
  local library=lib/rustlib/src/rust/library version
  [ ! -d "$(rustc --print sysroot)/$library" ] || return 0
  if ! command -v micromamba > /dev/null; then
    rustup component add rust-src
    return
  fi
  version=$(rustc --version | cut -d' ' -f2)
  [ -d "$cache/rust-src-$version/$library" ] ||
    micromamba create -qy -p "$cache/rust-src-$version" -c conda-forge --no-deps "rust-src=$version"
  export __CARGO_TESTS_ONLY_SRC_ROOT=$cache/rust-src-$version/$library
}

# Builds the command, and sets PENSTOCK to it.
need_penstock() {
  "${build[@]}"
  export PENSTOCK=$target/$profile/penstock
}

need_firmware_tools() {
  need qemu-system-arm qemu-system-arm
  need size binutils
}

need_c_tools() {
  need c++ g++
  local tool
  for tool in clang-format clang-tidy openssl pkg-config valgrind; do
    need $tool $tool
  done
}

# Installs what either RDMA binding is built with, and what the guest takes from this host.
need_rdma() {
  local packages=(libibverbs-dev librdmacm-dev libclang-dev pkg-config cmake ibverbs-providers iproute2 perftest strace)
  dpkg -s "${packages[@]}" > /dev/null 2>&1 || install_packages "${packages[@]}"
  # The guest's kernel is found in apt's lists, which installing brings up to date.
  apt-cache show busybox-static > /dev/null 2>&1 || install_packages "${packages[@]}"
}

# Fetches Kafka's jars, compiles our Java peer, and sets KAFKA_CLASSPATH.
need_kafka() {
  need javac default-jdk-headless
  need mvn maven
  local jars
  jars=$cache/kafka-$(sha256sum < verification/kafka/pom.xml | cut -c1-12)
  if [ ! -d "$jars" ]; then
    mvn -q -B -f verification/kafka/pom.xml dependency:copy-dependencies -DoutputDirectory="$jars.part"
    mv "$jars.part" "$jars"
  fi
  javac -Xlint:all,-path,-classfile -Werror -proc:none -encoding UTF-8 -cp "$jars/*" \
    -d "$cache/kafka-peer" verification/kafka/*.java
  export KAFKA_CLASSPATH="$cache/kafka-peer:$jars/*"
}

# Checks and builds our peer for Go's Kafka clients, and sets GO_PEER to it.
need_go_peer() {
  # Debian's Go is too old for these clients.
  if ! command -v go > /dev/null; then
    command -v micromamba > /dev/null || fail "install Go 1.25 or later, or micromamba"
    [ -x "$cache/go/bin/go" ] || micromamba create -qy -p "$cache/go" -c conda-forge 'go-nocgo>=1.25'
    export PATH=$cache/go/bin:$PATH
  fi
  local source=verification/kafka/go unformatted
  unformatted=$(gofmt -l $source)
  [ -z "$unformatted" ] || fail "run gofmt on $unformatted"
  export GO_PEER=$cache/go-peer
  CGO_ENABLED=0 go -C $source vet
  CGO_ENABLED=0 go -C $source build -buildvcs=false -o "$GO_PEER"
}

# Installs the linters, NumPy and Kafka's Python client in $cache/python.
need_python() {
  local packages=(ruff==0.14.10 mypy==1.19.1 confluent-kafka==2.16.2 numpy==2.3.5)
  [ "$(cat "$cache/python/packages" 2> /dev/null)" != "${packages[*]}" ] || return 0
  python3 -c 'import ensurepip' 2> /dev/null || install_packages python3-venv
  python3 -m venv "$cache/python"
  "$cache/python/bin/pip" install --quiet "${packages[@]}"
  echo "${packages[*]}" > "$cache/python/packages"
}

# Sets `scratch` to a directory that is removed on exit.
need_scratch() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
}

# need_tool CRATE VERSION: installs a cargo subcommand in the cache.
need_tool() {
  export PATH=$cache/tools/bin:$PATH
  [ -x "$cache/tools/bin/$1" ] || cargo install --quiet --locked --debug --root "$cache/tools" "$1@$2"
}

# mark_version MANIFEST LABEL: lets a copy of our crates share the dependencies that are built.
# Cargo would file the copy's builds under the same hashes as the tree's, and later take one for the
# other. Another version keeps them apart.
mark_version() {
  sed -i -E "s/^(version = \"[^\"]+)\"/\1+$2\"/" "$1"
  grep -qF "+$2" "$1" || fail "$1 has no version"
}

# readme_program FILE: prints the Rust program in that README.
readme_program() {
  # shellcheck disable=SC2016 # The backticks are Markdown's.
  sed -n '/^```rust/,/^```$/{/^```/!p}' "$1"
}
