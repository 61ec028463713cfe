#!/usr/bin/env bash
# Usage: scripts/get-googletest.sh BUILD [--sources]
#
# If this machine has no GoogleTest, puts its sources in BUILD/googletest, where CMake looks for
# them. Nothing is installed, so this needs no root. With --sources, for a cross-compiler, a built
# library does not count.
set -euo pipefail
sources=$1/googletest
needs=${2:-}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

is_present() {
  [[ -d $sources || -d /usr/src/googletest ]] && return
  [[ $needs != --sources ]] &&
    "${CXX:-c++}" -std=c++20 -x c++ - -o "$scratch/probe" -lgtest_main -lgtest -pthread \
      <<<'#include <gtest/gtest.h>' 2>/dev/null
}

from_apt() (
  command -v apt-get >/dev/null && cd "$scratch" || return
  apt-get -qq download googletest || { apt-get -qq update && apt-get -qq download googletest; } ||
    return
  dpkg --extract googletest_*.deb . && mv usr/src/googletest .
)

from_github() {
  git clone --quiet --depth 1 --branch v1.14.0 https://github.com/google/googletest \
    "$scratch/googletest"
}

is_present && exit
echo "GoogleTest is missing; fetching its sources into $sources."
if ! from_apt && ! from_github; then
  echo "Cannot get GoogleTest. Install it (Debian: libgtest-dev), or unpack it as $sources." >&2
  exit 1
fi
mkdir -p "$1"
mv "$scratch/googletest" "$sources"
