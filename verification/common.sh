# shellcheck shell=bash
# Sourced by every suite. It moves to the repository's root, and keeps downloads outside of it.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache=${XDG_CACHE_HOME:-$HOME/.cache}/penstock
mkdir -p "$cache"
export PYTHONPATH=$PWD/verification PYTHONDONTWRITEBYTECODE=1
target=${CARGO_TARGET_DIR:-$PWD/target}
# Release builds would take a third of CI's time, so a brief run shares the build of the tests.
profile=debug build=(cargo build --quiet --workspace --all-targets)
[ "${1:-}" != --long ] || profile=release build=(cargo build --quiet --release --workspace)

fail() {
  echo "$0: $*" >&2
  exit 1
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

# Lets cargo take `-Zbuild-std` on a stable toolchain.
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

# Installs the linters and Kafka's Python client in $cache/python.
need_python() {
  local packages=(ruff==0.14.10 mypy==1.19.1 confluent-kafka==2.16.2)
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
