#!/usr/bin/env bash
# Usage: scripts/check-cpp-package.sh [BUILD]
#
# Installs the C++ library from a finished build (by default build/dev), then builds and runs
# examples/cpp against it outside the checkout, and compiles each public header on its own.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$(realpath "${VENV:-.venv}")/bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "${1:-build/dev}" --component cpp --prefix "$scratch/prefix" >/dev/null
cp -r examples/cpp "$scratch/example"
cd "$scratch"
cmake -S example -B build -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" --log-level=WARNING
cmake --build build
build/example | diff - <(printf 'all_reduce along a row: 4\nreducer: 24\n')

cd prefix/include/ttnn_ccl
compile=("${CXX:-c++}" -std=c++20 -I. -x c++)
"${compile[@]}" -MM ttnn_ccl.hpp | grep -o '[^ ]*\.hpp' | sort -u |
  xargs -P "$(nproc)" -n 1 "${compile[@]}" -fsyntax-only -Wall -Wextra -Werror /dev/null -include
echo 'The C++ library installs, and works through find_package.'
